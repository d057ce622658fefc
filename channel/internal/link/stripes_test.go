package link

import (
	"errors"
	"testing"
	"time"
)

// widen makes the dialler open stripes, whatever the path calls for.
func widen(l *Link, stripes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dialer.retryAt = time.Time{}
	l.openStripes(stripes)
}

// widenTo has a dial until b has that many stripes. Asking once is not enough, since idle ones close again.
func widenTo(t *testing.T, a, b *Link, stripes int) {
	t.Helper()
	until(t, "the stripes are open", func() bool {
		widen(a, stripes)
		return b.Stats().Stripes >= stripes
	})
}

// breakStripe closes the busiest stripe that does not carry control frames too.
func breakStripe(l *Link) (hadPieces bool) {
	l.mu.Lock()
	var victim *pipe
	for _, p := range l.stripes.open {
		if !p.withControl && (victim == nil || len(p.unacked) > len(victim.unacked)) {
			victim, hadPieces = p, len(p.unacked) > 0
		}
	}
	l.mu.Unlock()
	if victim != nil {
		victim.close("broken")
	}
	return hadPieces
}

func TestAFailingStripeLosesNothing(t *testing.T) {
	each(t, networks, func(t *testing.T, transport Transport) {
		for _, reverse := range []bool{false, true} {
			a, b, _ := proxied(t, transport, path{delay: 2 * time.Millisecond}, nil)
			stripes := min(8, a.stripes.most)
			widenTo(t, a, b, stripes)
			from, to := a, b
			if reverse {
				from, to = b, a
			}
			const count = 600
			hits := 0
			go pump(from, count, 4<<10)
			collect(t, to, count, func(n int) {
				if n%60 == 0 && breakStripe(from) {
					hits++
				}
				widen(a, stripes)
			})
			if hits == 0 {
				t.Error("no stripe broke with pieces in flight")
			}
		}
	})
}

func TestStripesAreCappedAndCloseWhenIdle(t *testing.T) {
	t.Parallel()
	shop, hq := newNodes(t)
	a := must(shop.Dial(t.Context(), Target{Peer: "hq", Address: hq.Addr(), MaxStripes: 3}))
	b := must(hq.Accept(t.Context()))
	until(t, "three stripes are open", func() bool {
		widen(a, 50)
		return b.Stats().Stripes == 3
	})
	until(t, "one is left", func() bool {
		if n := a.Stats().Stripes; n > 3 {
			t.Fatalf("%d stripes", n)
		}
		return b.Stats().Stripes == 1
	})
	go pump(a, 10, 1000)
	collect(t, b, 10, nil)
}

func stripesOverTCP(l *Link) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stripes.tcpCount()
}

func TestAQuarterOfManyStripesUseTCPWhereTheyMay(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name      string
		transport Transport
		closed    bool
		want      int
	}{
		{"auto", Auto, false, 3},
		{"quic", QUIC, false, 0},
		{"auto with the TCP port closed", Auto, true, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			shop, hq := newNodes(t)
			p := newProxy(t, hq.Addr(), path{})
			p.noTCP.Store(true) // so that QUIC wins the first dial
			a, b := connect(t, shop, hq, p.addr, c.transport)
			p.noTCP.Store(c.closed)
			until(t, "the stripes are open", func() bool {
				widen(a, 16)
				return b.Stats().Stripes == 16 && stripesOverTCP(b) == c.want
			})
			for _, ends := range [][2]*Link{{a, b}, {b, a}} {
				go pump(ends[0], 300, 16<<10)
				collect(t, ends[1], 300, nil)
			}
		})
	}
}

func TestAStripeNeedsItsLinksCertificate(t *testing.T) {
	each(t, networks, func(t *testing.T, transport Transport) {
		shop, hq := newNodes(t)
		a, b := connect(t, shop, hq, hq.Addr(), transport)
		until(t, "the first stripe is open", func() bool { return b.Stats().Stripes == 1 })

		other := newNode(t, "depot", "")
		secret := must(a.ExportKey("EXPORTER-postroad-stripe", nil, len(token{})))
		s := must(other.dialStripe(t.Context(), &connection{state: a.state, remote: a.remote}, transport, token(secret), dial{tls: forLink(other.config.ClientTLS("hq"))}))
		defer s.close("")
		if err := await(t, hq.failures, "report"); !errors.Is(err, ErrCertificate) || b.Stats().Stripes != 1 || b.Err() != nil {
			t.Errorf("got %v, and %+v", err, b.Stats())
		}

		shop.tls.Store(testCA.issue("shop", time.Hour))
		widenTo(t, a, b, 2) // this side's renewal is no obstacle

		hq.tls.Store(testCA.issue("hq", time.Hour))
		widen(a, 3)
		await(t, a.Done(), "end")
		if !errors.Is(a.Err(), ErrCertificate) {
			t.Errorf("after the peer's certificate changed: %v", a.Err())
		}
	})
}

func TestTheWatchdogActsOnPiecesThatMakeNoProgress(t *testing.T) {
	each(t, networks, func(t *testing.T, transport Transport) {
		a, _, p := proxied(t, transport, path{}, nil)
		until(t, "there is room", func() bool { return a.Room() > 0 })
		p.cut.Store(true)
		a.SendPiece(pattern[:2000])

		a.mu.Lock()
		defer a.mu.Unlock()
		// The peer is heard all along. Over TCP, the first check gives up the
		// stripe, and the second finds that none has taken its place.
		var err error
		for later, i := time.Now(), 0; i < 2 && err == nil; i++ {
			later = later.Add(time.Hour)
			a.liveness.heardAt, a.liveness.pongAt = later, later
			_, err = a.checkPeer(later)
		}
		if !errors.Is(err, ErrStalled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestABusyNearLinkMovesItsPiecesToTCP(t *testing.T) {
	t.Parallel()
	for _, direction := range []string{"from the dialler", "to the dialler"} {
		t.Run(direction, func(t *testing.T) {
			shop, hq := newNodes(t)
			p := newProxy(t, hq.Addr(), path{})
			p.noTCP.Store(true) // so that QUIC wins the first dial
			from, to := connect(t, shop, hq, p.addr, Auto)
			p.noTCP.Store(false)
			markNear(from, to)
			if direction == "to the dialler" {
				from, to = to, from
			}
			send := func() {
				go pump(from, 100, 16<<10)
				collect(t, to, 100, nil)
			}
			until(t, "pieces arrive over TCP", func() bool {
				send()
				to.mu.Lock()
				defer to.mu.Unlock()
				return to.stripes.near != nil && to.stripes.near.receivedCount >= 100
			})
			breakStripe(from)
			send()
		})
	}
}
