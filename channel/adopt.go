package channel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/plan"
)

// Reasons for closing a link that the peer acts on. They are part of the protocol.
const (
	reasonIdle      = "idle"
	reasonReplaced  = "replaced by a newer session"
	reasonCrossed   = "both sides dialled, and the other session stays"
	reasonReconnect = "reconnecting"
	reasonStopping  = "the node is stopping"
)

func reasonPaused(node string) string {
	return fmt.Sprintf("the channel is paused at %s; `postroad channel resume` there opens it", node)
}

var errCrossed = errors.New(reasonCrossed)

// recheckEvery bounds how long a step of the wall clock can hide an expiry or the edge of a schedule's window.
const recheckEvery = time.Minute

// admit answers the hello of a link that the peer has dialled.
func (p *peer) admit(c *candidate) {
	m := p.manager
	c.channel = p.channel.Load()
	if c.channel == nil || c.link.Err() != nil {
		c.link.Close(reasonReconnect)
		return
	}
	c.ours = m.greeting(c.channel, c.theirs.Line)
	err := m.agree(c)
	if err == nil {
		err = p.adopt(c)
	}
	switch {
	case err == nil:
	case errors.Is(err, errCrossed) || p.paused.Load():
		c.link.Close(err.Error())
	default:
		m.turnAway(p.name, c.link, err)
	}
}

// adopt makes c the session, in the place of any other, or says why not.
func (p *peer) adopt(c *candidate) error {
	m, channel := p.manager, p.channel.Load()
	if channel == nil || p.paused.Load() {
		return errors.New(reasonPaused(m.opts.Self))
	}
	if err := p.contest(c); err != nil {
		return err
	}
	old := p.endSession(reasonReplaced)
	if !c.dialled {
		c.ours.Digest, c.ours.Clock = m.network.Load().Digest, time.Now().UnixMilli()
		c.ours.send(c.link)
	}
	s := m.newSession(p.name, c)
	p.dialAt = time.Now().Add(probeEvery)
	p.review(s, channel, s.began)
	p.refusal.Store(nil)
	p.update(func(v *view) { v.lastError, v.counting = "", s })
	p.session.Store(s) // before the flows are listed, so that none which grows is missed
	m.opts.Host.Greeted(p.name, Hello{Store: c.theirs.Store, Starts: c.theirs.Starts, Process: c.theirs.Process})
	was := p.view.Load().state
	p.setState(Up)
	m.running.Go(func() { s.run(m.opts.Host.Flows(p.name)) })
	// The routine calls of an on-demand channel are no news.
	if was == Down || !channel.OnDemand && (old == nil || old.ours.Line != c.ours.Line) {
		p.event(event.ChannelUp, "the channel to %s is up, over %s on the line %s", p.name, c.link.Transport(), c.ours.Line)
	}
	return nil
}

// contest decides between the session and a newcomer. The same process replaces its own session at once, since it
// would not dial if that still worked. The exceptions are another process, and two dials that crossed, of which the
// lower name's wins. There the session stays if it answers a ping.
func (p *peer) contest(c *candidate) error {
	s := p.session.Load()
	if s == nil {
		return nil
	}
	twin := s.theirs.Process != c.theirs.Process
	crossed := s.dialled != c.dialled && s.dialled == (p.manager.opts.Self < p.name)
	if !twin && !crossed {
		return nil
	}
	ctx, cancel := context.WithTimeout(p.manager.ctx, min(500*time.Millisecond+4*s.link.Stats().RTT, helloTimeout/2))
	defer cancel()
	switch {
	case s.link.Ping(ctx) != nil:
		return nil
	case !twin:
		return errCrossed
	}
	err := fmt.Errorf("two processes run as %s: one at %s, which has the channel to %s, and one at %s; stop the copy",
		p.name, s.link.RemoteAddr(), p.manager.opts.Self, c.link.RemoteAddr())
	if p.manager.refusals.isNew(p.name, err.Error(), time.Now()) {
		p.event(event.PeerReset, "%v", err)
	}
	return err
}

// endSession closes the session, if there is one, and returns it once its flows are detached.
func (p *peer) endSession(reason string) *session {
	s := p.session.Swap(nil)
	if s == nil {
		return nil
	}
	s.link.Close(reason)
	<-s.ended
	stats := s.link.Stats()
	p.update(func(v *view) {
		v.sent, v.received, v.counting = v.sent+stats.SentBytes, v.received+stats.ReceivedBytes, nil
	})
	return s
}

// review applies what depends on the time: certificates, the schedule and hanging up.
func (p *peer) review(s *session, channel *plan.Channel, now time.Time) {
	m := p.manager
	_, err := m.opts.Identity.Verify(s.link.TLS().PeerCertificates, now)
	if err == nil {
		err = m.opts.Identity.Check(now)
	}
	if err != nil {
		s.link.Close(err.Error())
	}
	dialler := p.name
	if s.dialled {
		dialler = m.opts.Self
	}
	limit, lines := plan.NoCap, channel.LinesFrom(dialler)
	if i := lineIndex(lines, s.ours.Line); i >= 0 {
		limit = lines[i].Bandwidth
	}
	p.settingsAt = now.Add(recheckEvery)
	for _, t := range []time.Time{s.configure(channel, limit, now), s.link.PeerCertificate().NotAfter.Add(time.Millisecond)} {
		if t.After(now) && t.Before(p.settingsAt) {
			p.settingsAt = t
		}
	}
	// The side that dialled hangs up, so that the two never disagree about it.
	p.quietAt = (time.Time{})
	if !channel.OnDemand || !s.dialled {
		return
	}
	idle := max(channel.Idle, 4*s.link.Stats().RTT, 100*time.Millisecond) // the peer must have time to open its flows
	p.quietAt = s.began.Add(idle)
	if p.quietAt.After(now) {
		return
	}
	p.quietAt = s.quietSince().Add(idle)
	if !p.quietAt.After(now) && !s.ending() {
		p.stopDial()
		p.endSession(reasonIdle)
		p.rest(false)
	}
}

// suits reports whether the session can go on under new settings.
func (s *session) suits(channel *plan.Channel, self string) bool {
	was := s.channel
	return channel.Compression == was.Compression && channel.ExtraCipher == was.ExtraCipher &&
		(!s.dialled || channel.Transport == was.Transport && channel.MaxStripes == was.MaxStripes &&
			lineIndex(channel.LinesFrom(self), s.ours.Line) >= 0)
}
