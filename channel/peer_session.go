package channel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/link"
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
func (p *peer) admit(l *link.Link, theirs peerHello) {
	m, channel := p.manager, p.channel.Load()
	if channel == nil || l.Err() != nil {
		l.Close(reasonReconnect)
		return
	}
	h, err := m.negotiate(exchange{link: l, channel: channel, ours: m.newHello(channel, theirs.Line), theirs: theirs})
	if err == nil {
		err = p.startSession(h)
	}
	switch {
	case err == nil:
	case errors.Is(err, errCrossed) || p.paused.Load():
		l.Close(err.Error())
	default:
		m.refuseLink(p.name, l, err)
	}
}

// startSession makes h the session, in the place of any other, or says why not.
func (p *peer) startSession(h *handshake) error {
	m, channel := p.manager, p.channel.Load()
	if channel == nil || p.paused.Load() {
		return errors.New(reasonPaused(m.opts.Self))
	}
	if err := p.resolveDuplicateSession(h); err != nil {
		return err
	}
	old := p.endSession(reasonReplaced)
	if !h.dialled {
		answer := h.ours // the wait for the old session may have outdated it
		answer.Digest, answer.Clock = m.network.Load().Digest, time.Now().UnixMilli()
		answer.send(h.link)
	}
	h.link.SlowHeartbeat(h.heartbeat())
	s := m.newSession(p.name, &p.history, h)
	p.dialAt = time.Now().Add(probeEvery)
	p.applySettings(s, channel, s.began)
	p.refusal.Store(nil)
	p.update(func(v *snapshot) {
		v.lastError, v.current = "", s
		if old != nil && old.theirs.Process != h.theirs.Process {
			v.since = s.began // the peer has restarted between two heartbeats
		}
	})
	p.session.Store(s) // before the flows are listed, so that none which grows is missed
	m.opts.Host.Greeted(p.name, Hello{Store: h.theirs.Store, Starts: h.theirs.Starts, Process: h.theirs.Process})
	was := p.snapshot.Load().state
	p.setState(Up)
	m.running.Go(func() { s.run(m.opts.Host.Flows(p.name)) })
	// The routine calls of an on-demand channel raise no event.
	if was == Down || !channel.OnDemand && (old == nil || old.ours.Line != h.ours.Line) {
		p.event(event.ChannelUp, "the channel to %s is up, over %s on the line %s", p.name, h.link.Transport(), h.ours.Line)
	}
	return nil
}

// resolveDuplicateSession returns an error if the running session stays and h has to go.
//
// Normally the new one wins, since the peer would not dial if the old one still worked. There are two exceptions, in
// which the old one stays if it answers a ping: h comes from another process, or both ends dialled at once and the old
// one was dialled by the lower name.
func (p *peer) resolveDuplicateSession(h *handshake) error {
	s := p.session.Load()
	if s == nil {
		return nil
	}
	otherProcess := s.theirs.Process != h.theirs.Process
	crossed := s.dialled != h.dialled && s.dialled == (p.manager.opts.Self < p.name)
	if !otherProcess && !crossed {
		return nil
	}
	ctx, cancel := context.WithTimeout(p.manager.ctx, min(500*time.Millisecond+4*s.link.Stats().RTT, helloTimeout/2))
	defer cancel()
	switch {
	case s.link.Ping(ctx) != nil:
		return nil
	case !otherProcess:
		return errCrossed
	}
	err := fmt.Errorf("two processes run as %s: one at %s, which has the channel to %s, and one at %s; stop the copy",
		p.name, s.link.RemoteAddr(), p.manager.opts.Self, h.link.RemoteAddr())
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
	p.update(func(v *snapshot) {
		v.sent, v.received, v.current = v.sent+stats.SentBytes, v.received+stats.ReceivedBytes, nil
		if len(s.interrupted) > 0 {
			v.interrupted = s.interrupted
		}
	})
	return s
}

// applySettings applies what depends on the time: certificates, the schedule and hanging up.
func (p *peer) applySettings(s *session, channel *plan.Channel, now time.Time) {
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
	p.hangUpAt = time.Time{}
	if !channel.OnDemand || !s.dialled {
		return
	}
	idle := max(channel.Idle, 4*s.link.Stats().RTT, 100*time.Millisecond) // the peer must have time to open its flows
	p.hangUpAt = s.began.Add(idle)
	if p.hangUpAt.After(now) {
		return
	}
	p.hangUpAt = s.idleSince().Add(idle)
	if !p.hangUpAt.After(now) && !s.ending() {
		p.stopDial()
		p.endSession(reasonIdle)
		p.resetState(false)
	}
}

// canContinueUnder reports whether the session can go on under new settings.
func (s *session) canContinueUnder(channel *plan.Channel, self string) bool {
	was := s.channel
	return channel.Compression == was.Compression && channel.ExtraCipher == was.ExtraCipher &&
		channel.Metered == was.Metered && channel.IdleHeartbeat() == was.IdleHeartbeat() &&
		(!s.dialled || channel.Transport == was.Transport && channel.MaxStripes == was.MaxStripes &&
			lineIndex(channel.LinesFrom(self), s.ours.Line) >= 0)
}
