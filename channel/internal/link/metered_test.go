package link

import (
	"crypto/tls"
	"errors"
	"testing"
	"time"
)

// A beat steps one side's liveness through ticks of a second, as Link.tick does.
type beat struct {
	liveness
	now   time.Time
	pings int
}

func newBeat(dialled bool, heartbeat time.Duration) *beat {
	b := &beat{now: time.Unix(1e9, 0)}
	b.liveness = newLiveness(b.now, dialled)
	b.idleHeartbeat = heartbeat
	return b
}

// run returns how many ticks passed without a failure. If answered is set, each ping gets its pong.
func (b *beat) run(ticks int, answered, inFlight bool) (int, error) {
	for i := range ticks {
		b.now = b.now.Add(heartbeatEvery)
		b.onTick(b.now, inFlight)
		if _, err := b.checkSilence(b.now, time.Millisecond); err != nil {
			return i, err
		}
		if b.controlStalled(b.now, b.stallLimit(time.Millisecond)) {
			return i, ErrStalled
		}
		if b.pingDue(b.now) {
			b.pings++
			b.onPingSent(b.now)
			if later := b.now.Add(time.Millisecond); answered {
				b.onHeard(later)
				b.onPong(b.pingNumber(b.now), later)
			}
		}
	}
	return ticks, nil
}

func TestASlowHeartbeatAppliesOnlyWhileIdle(t *testing.T) {
	const slow = 25 * time.Second
	for _, c := range []struct {
		name      string
		heartbeat time.Duration
		inFlight  bool
		pings     int
	}{{"default", heartbeatEvery, false, 500}, {"idle", slow, false, 20}, {"unacknowledged", slow, true, 500}} {
		b := newBeat(true, c.heartbeat)
		if c.inFlight {
			b.expectAnswer(b.now)
		}
		if _, err := b.run(500, true, c.inFlight); err != nil || b.pings != c.pings {
			t.Errorf("%s: %d pings, and %v", c.name, b.pings, err)
		}
	}
	for _, dialled := range []bool{true, false} {
		if ticks, err := newBeat(dialled, slow).run(100, false, false); !errors.Is(err, ErrSilent) || ticks < 25 || ticks > 29 {
			t.Errorf("an idle link that is cut: %v after %d ticks", err, ticks)
		}
		b := newBeat(dialled, slow)
		if _, err := b.run(10, false, false); err != nil || b.pings > 0 {
			t.Errorf("%d pings between heartbeats, and %v", b.pings, err)
		}
		b.onControlSent(b.now)
		if ticks, err := b.run(100, false, false); !errors.Is(err, ErrSilent) || ticks != 3 {
			t.Errorf("a frame sent into a cut line: %v after %d ticks", err, ticks)
		}
	}
}

func TestMeteredLinksResumeUntilACertificateChanges(t *testing.T) {
	each(t, networks, func(t *testing.T, transport Transport) {
		shop, hq := newNodes(t)
		hq.metered.Store(true)
		var firstCurve tls.CurveID
		resumes := func(metered bool) bool {
			a := must(shop.Dial(t.Context(), Target{Peer: "hq", Address: hq.Addr(), Transport: transport, Metered: metered}))
			b := must(hq.Accept(t.Context()))
			defer a.Close("done")
			go pump(b, 10, 1000)
			collect(t, a, 10, nil)
			for peer, l := range map[*node]*Link{hq: a, shop: b} {
				if string(l.PeerCertificate().Raw) != string(ownLeaf(peer.tls.Load())) {
					t.Error("a link has a certificate that its peer no longer has")
				}
			}
			if !a.TLS().DidResume {
				firstCurve = a.TLS().CurveID
			}
			return a.TLS().DidResume
		}
		for _, renewed := range []*node{nil, shop, hq} {
			if renewed != nil {
				renewed.tls.Store(testCA.issue(renewed.tls.Load().Certificates[0].Leaf.Subject.CommonName, time.Hour))
			}
			if resumes(true) {
				t.Error("a first link was resumed")
			}
			until(t, "a link is resumed", func() bool { return resumes(true) })
			if firstCurve != tls.X25519MLKEM768 {
				t.Errorf("the resumed session goes back to a handshake with %v", firstCurve)
			}
		}
		if resumes(false) {
			t.Error("a link that is not metered was resumed")
		}
	})
}
