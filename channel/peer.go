package channel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/link"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

const (
	// firstAttempt is how long a channel counts as Connecting, when nothing fails outright.
	firstAttempt = 3 * time.Second
	// steadySession is the age from which a lost session is dialled again without a pause.
	steadySession = 2 * time.Second
	// maxDigestsAtOnce is the most neighbours that a node tells of a reload at once. More hear of it within a second.
	maxDigestsAtOnce = 20
)

// A peer is the channel to one neighbour. One goroutine makes all its decisions; others post to it.
type peer struct {
	*mailbox
	manager *Manager
	name    string
	meter   link.Meter
	history peerHistory

	channel       atomic.Pointer[plan.Channel] // nil if the network no longer has it
	paused        atomic.Bool
	woken         atomic.Bool
	pendingHellos atomic.Int32
	session       atomic.Pointer[session]
	snapshot      atomic.Pointer[snapshot]
	refusal       atomic.Pointer[string] // the last since a session began

	// The rest belongs to the goroutine.
	cancelDial context.CancelFunc // set while it is dialling
	dialAt     time.Time          // when to dial, poll or try a better line
	failures   int
	settingsAt time.Time // when the schedule changes next
	hangUpAt   time.Time // when the session may have been idle for long enough
}

// A snapshot is what other goroutines see of a peer. It is replaced, never changed.
type snapshot struct {
	interrupted []admin.Transfer // of the last session that ended in the middle of sending bodies

	state          State
	since          time.Time
	lastError      string
	sent, received int64    // by sessions that have ended
	current        *session // its bytes are not yet in those counts
}

func (m *Manager) newPeer(name string, channel *plan.Channel) *peer {
	p := &peer{mailbox: newMailbox(), manager: m, name: name}
	p.channel.Store(channel)
	v := &snapshot{state: Connecting, since: time.Now()}
	if channel.OnDemand {
		v.state = Idle
	}
	p.snapshot.Store(v)
	return p
}

func (p *peer) run() {
	p.update(func(v *snapshot) { v.since = time.Now() })
	p.resetState(true)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var ended <-chan struct{}
		next := p.step(time.Now())
		if s := p.session.Load(); s != nil {
			ended = s.link.Done()
		}
		timer.Stop()
		if !next.IsZero() {
			timer.Reset(time.Until(next))
		}
		select {
		case <-p.manager.ctx.Done():
			p.endSession(reasonStopping)
			return
		case <-p.wake:
			p.runPosted()
		case <-ended:
			p.onSessionLost()
		case <-timer.C:
		}
	}
}

// step does what is due, and returns when something next is, or the zero time.
func (p *peer) step(now time.Time) (next time.Time) {
	due := func(t time.Time) bool {
		if !t.IsZero() && t.After(now) && (next.IsZero() || t.Before(next)) {
			next = t
		}
		return !t.IsZero() && !t.After(now)
	}
	channel, s, v := p.channel.Load(), p.session.Load(), p.snapshot.Load()
	if channel == nil || p.paused.Load() {
		return next
	}
	if p.woken.Swap(false) && v.state == Idle && len(p.lines()) > 0 {
		p.connect()
		return now
	}
	if v.state == Connecting && due(v.since.Add(firstAttempt)) {
		text := fmt.Sprintf("%s has not dialled this node; check that it runs, and see its log", p.name)
		if len(p.lines()) > 0 {
			text = fmt.Sprintf("%s has not answered yet", p.lines()[0].Address)
		}
		p.setDown(text)
	}
	if p.cancelDial == nil && due(p.dialAt) {
		p.startDial(channel, s)
	}
	if s != nil && !s.ending() && (due(p.settingsAt) || due(p.hangUpAt)) {
		p.applySettings(s, channel, now)
		return now
	}
	return next
}

// lines returns what this node may dial.
func (p *peer) lines() []plan.Line {
	if channel := p.channel.Load(); channel != nil {
		return channel.LinesFrom(p.manager.opts.Self)
	}
	return nil
}

func (p *peer) update(change func(*snapshot)) {
	v := *p.snapshot.Load()
	change(&v)
	p.snapshot.Store(&v)
}

func (p *peer) setState(state State) {
	if p.snapshot.Load().state != state {
		p.update(func(v *snapshot) { v.state, v.since = state, time.Now() })
		p.manager.opts.Host.Changed(p.name)
	}
}

func (p *peer) event(kind event.Kind, format string, args ...any) {
	p.manager.opts.Host.Event(event.Event{Kind: kind, Peer: p.name, Text: fmt.Sprintf(format, args...)})
}

// resetState puts a channel without a session into the state that it starts in. With poll, an on-demand channel that
// cannot be dialled calls at once.
func (p *peer) resetState(poll bool) {
	channel := p.channel.Load()
	p.dialAt, p.failures = time.Time{}, 0
	switch {
	case channel == nil:
		p.setState(Down)
	case p.paused.Load():
		p.setState(Paused)
	case !channel.OnDemand:
		p.connect()
	default:
		p.setState(Idle) // before looking, so that a flow which grows meanwhile wakes it
		if len(p.lines()) == 0 {
			return
		}
		// After a session, only unread messages call for a new one: any others are paused. At a start, any message does.
		if slices.ContainsFunc(p.manager.opts.Host.Flows(p.name), func(f *queue.Flow) bool { return poll || f.Unread() > 0 }) {
			p.connect()
		} else if len(channel.LinesFrom(p.name)) == 0 && channel.Poll > 0 {
			p.dialAt = time.Now()
			if !poll {
				p.dialAt = p.dialAt.Add(channel.Poll)
			}
		}
	}
}

func (p *peer) connect() {
	p.dialAt = time.Now()
	p.setState(Connecting)
}

// wakeUp may be called from any goroutine, under any lock.
func (p *peer) wakeUp() {
	if p.snapshot.Load().state == Idle && !p.woken.Swap(true) {
		p.wake.Notify()
	}
}

func (p *peer) setDown(text string) {
	text = frame.Line(text)
	was := p.snapshot.Load().state
	p.update(func(v *snapshot) { v.lastError = text })
	p.setState(Down)
	if was != Down {
		p.event(event.ChannelDown, "the channel to %s is down: %s", p.name, text)
	}
}

// startDial dials every line, or beside a session those that are better than its own.
func (p *peer) startDial(channel *plan.Channel, s *session) {
	lines := channel.LinesFrom(p.manager.opts.Self)
	if s != nil {
		lines = lines[:max(lineIndex(lines, s.ours.Line), 0)]
	}
	p.dialAt = time.Time{}
	if len(lines) == 0 || s != nil && (!s.dialled || p.manager.leadToReplicas(p.name, lines)) {
		return
	}
	ctx, cancel := context.WithCancel(p.manager.ctx)
	p.cancelDial = cancel
	p.manager.running.Go(func() {
		h, err := p.manager.dial(ctx, channel, lines)
		p.Post(func() {
			defer cancel()
			if ctx.Err() == nil {
				p.cancelDial = nil
				p.onDialled(h, err, s != nil)
			} else if h != nil {
				h.link.Close(reasonReconnect)
			}
		})
	})
}

func lineIndex(lines []plan.Line, address string) int {
	return slices.IndexFunc(lines, func(line plan.Line) bool { return line.Address == address })
}

func (p *peer) stopDial() {
	if p.cancelDial != nil {
		p.cancelDial()
		p.cancelDial = nil
	}
}

func (p *peer) onDialled(h *handshake, err error, probe bool) {
	if err == nil {
		err = p.startSession(h)
		if err == nil {
			return
		}
		h.link.Close(err.Error())
	}
	_, refused := errors.AsType[refusal](err)
	switch {
	case p.session.Load() != nil:
		p.dialAt = time.Now().Add(probeEvery)
		return
	case p.channel.Load() == nil || p.paused.Load():
		return
	case probe:
		p.dialAt = time.Now()
		return
	case refused:
		p.manager.reportRefusal(p.name, err)
	default:
		p.refusal.Store(nil)
	}
	p.setDown(err.Error())
	p.retryLater()
}

func (p *peer) retryLater() {
	channel := p.channel.Load()
	p.dialAt = time.Now().Add(backoff(p.failures, time.Since(p.snapshot.Load().since), channel != nil && channel.Metered))
	p.failures++
}

// onSessionLost handles the end of the session's link.
func (p *peer) onSessionLost() {
	s := p.endSession("")
	p.refusal.Store(nil)
	err, reason := s.link.Err(), ""
	if closed, ok := errors.AsType[*link.PeerClosedError](err); ok {
		reason = closed.Reason
	}
	channel := p.channel.Load()
	if channel == nil || p.paused.Load() || reason == reasonIdle && channel.OnDemand {
		p.stopDial()
		p.resetState(false)
		return
	}
	// In both cases another session is on its way, which may be this node's own dial.
	superseded := reason == reasonReplaced || reason == reasonCrossed
	if !superseded {
		p.stopDial() // it was only looking for a better line
	}
	if time.Since(s.began) >= steadySession {
		p.failures = 0
	}
	if superseded || reason == reasonReconnect {
		p.setState(Connecting)
	} else {
		p.setDown(err.Error())
	}
	p.retryLater()
}

// reload applies a new network, new certificates, or a pause.
func (p *peer) reload() {
	channel, s, state := p.channel.Load(), p.session.Load(), p.snapshot.Load().state
	p.stopDial()
	switch {
	case channel == nil:
		p.endSession(fmt.Sprintf("the network file of %s no longer has this channel", p.manager.opts.Self))
		p.resetState(true)
	case p.paused.Load():
		p.endSession(reasonPaused(p.manager.opts.Self))
		p.resetState(true)
	case s == nil && state == Down && !channel.OnDemand:
		p.dialAt, p.failures = time.Now(), 0
	case s == nil:
		p.resetState(true)
	case s.ending() || !s.canContinueUnder(channel, p.manager.opts.Self):
		p.reconnect()
	default:
		p.dialAt = time.Now() // a better line may have been added
		p.applySettings(s, channel, time.Now())
		p.sendDigest(s)
	}
}

// sendDigest tells the neighbour which network file this node runs now.
func (p *peer) sendDigest(s *session) {
	digest := (&frame.Frame{Kind: frame.Digest, Text: p.manager.network.Load().Digest}).AppendHead(nil)
	if len(*p.manager.peers.Load()) > maxDigestsAtOnce {
		s.link.SendControlWithNext(digest)
	} else {
		s.link.SendControl(digest)
	}
}

func (p *peer) reconnect() {
	p.stopDial()
	switch had := p.endSession(reasonReconnect) != nil; {
	case p.channel.Load() == nil || p.paused.Load():
		p.resetState(true)
	case had || p.snapshot.Load().state == Idle && len(p.lines()) > 0:
		p.connect()
	default:
		p.dialAt, p.failures = time.Now(), 0
	}
}

func (p *peer) status() admin.Channel {
	v, wire := p.snapshot.Load(), p.meter.Total()
	row := admin.Channel{
		Peer: p.name, State: v.state.String(), LastError: v.lastError, SinceSeconds: time.Since(v.since).Seconds(),
		SentBytes: v.sent, ReceivedBytes: v.received, WireSentBytes: wire.Sent, WireReceivedBytes: wire.Received,
		SavedBytes: p.history.savedBytes.Load(),
	}
	if p.paused.Load() {
		row.State = Paused.String()
	} else if v.state == Connecting || v.state == Paused {
		row.State = Down.String()
	}
	if refusal := p.refusal.Load(); refusal != nil {
		row.LastError = *refusal
	}
	row.PausedByPeer = row.State == Down.String() && strings.Contains(row.LastError, reasonPaused(p.name))
	if s := v.current; s != nil {
		stats := s.link.Stats()
		row.SentBytes += stats.SentBytes
		row.ReceivedBytes += stats.ReceivedBytes
		row.Line, row.Transport, row.RTTSeconds = s.ours.Line, string(s.link.Transport()), stats.RTT.Seconds()
		row.ConfigDigest, row.ClockSeconds = *s.digest.Load(), s.theirs.skew.Seconds()
	}
	return row
}
