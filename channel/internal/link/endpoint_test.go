package link

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestBothSidesSayWhyACertificateIsRefused(t *testing.T) {
	foreign := newAuthority(2).issue("shop", time.Hour)
	foreign.RootCAs = testCA.issue("shop", time.Hour).RootCAs
	each(t, []Transport{QUIC, TCP, Auto}, func(t *testing.T, transport Transport) {
		for _, c := range []struct {
			shop, hq         *tls.Config
			shopSays, hqSays string
		}{
			{shop: newAuthority(2).issue("shop", time.Hour), shopSays: "unknown authority", hqSays: "another CA"},
			{shop: foreign, shopSays: "another CA", hqSays: "unknown authority"},
			{shop: testCA.issue("shop", -time.Hour), shopSays: "this node's certificate expired", hqSays: "expired"},
			{hq: testCA.issue("hq", -time.Hour), shopSays: "expired", hqSays: "this node's certificate expired"},
			{hq: testCA.issue("depot", time.Hour), shopSays: "valid for depot, not hq", hqSays: "another name"},
		} {
			shop, hq := newNodes(t)
			if c.shop != nil {
				shop.tls.Store(c.shop)
			} else {
				hq.tls.Store(c.hq)
			}
			_, err := shop.Dial(t.Context(), Target{Peer: "hq", Address: hq.Addr(), Transport: transport})
			if !errors.Is(err, ErrCertificate) || !strings.Contains(err.Error(), c.shopSays) {
				t.Errorf("the dialler says %q, want %q", err, c.shopSays)
			}
			err = await(t, hq.failures, "report")
			if transport == Auto && !errors.Is(err, ErrCertificate) { // of the other transport, which the dialler gave up
				err = await(t, hq.failures, "report of the certificate")
			}
			if !errors.Is(err, ErrCertificate) || !strings.Contains(err.Error(), c.hqSays) {
				t.Errorf("the listener says %q, want %q", err, c.hqSays)
			}

			shop.tls.Store(testCA.issue("shop", time.Hour))
			hq.tls.Store(testCA.issue("hq", time.Hour))
			connect(t, shop, hq, hq.Addr(), transport) // renewed, with no restart
		}
	})
}

func TestPortInUse(t *testing.T) {
	tcp, udp, err := listenBoth("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := tcp.Addr().String()
	for _, holder := range []io.Closer{tcp, udp} {
		_, err := Open(Config{Listen: address})
		if err == nil || !strings.Contains(err.Error(), address) || !strings.Contains(err.Error(), "choose another listen address") {
			t.Errorf("got %v", err)
		}
		holder.Close()
	}
}

func TestAClosedPortIsReportedAsRefused(t *testing.T) {
	each(t, []Transport{QUIC, TCP, Auto}, func(t *testing.T, transport Transport) {
		shop, hq := newNode(t, "shop", ""), newNode(t, "hq", rig.Address()) // no other test takes the port once it is free
		hq.Close()
		if _, err := shop.Dial(t.Context(), Target{Peer: "hq", Address: hq.Addr(), Transport: transport}); !errors.Is(err, errNoListener) {
			t.Errorf("got %v", err)
		}
	})
}

func TestClosingAnEndpointTellsItsPeers(t *testing.T) {
	each(t, networks, func(t *testing.T, transport Transport) {
		shop, hq := newNodes(t)
		a, _ := connect(t, shop, hq, hq.Addr(), transport)
		hq.Close()
		await(t, a.Done(), "end")
		if !strings.Contains(a.Err().Error(), stoppingReason) {
			t.Errorf("got %v", a.Err())
		}
		_, acceptErr := hq.Accept(t.Context())
		_, dialErr := hq.Dial(t.Context(), Target{Address: hq.Addr()})
		if !errors.Is(acceptErr, ErrClosed) || !errors.Is(dialErr, ErrClosed) {
			t.Errorf("after Close: %v; %v", acceptErr, dialErr)
		}
	})
}

func TestGarbageClosesOnlyItsConnection(t *testing.T) {
	each(t, networks, func(t *testing.T, transport Transport) {
		shop, hq := newNodes(t)
		a, b := connect(t, shop, hq, hq.Addr(), transport)

		udp, tcp := must(net.Dial("udp", hq.Addr())), must(net.Dial("tcp", hq.Addr()))
		for i := range 50 {
			must(udp.Write(pattern[i:][:i*27]))
		}
		must(tcp.Write([]byte("GET / HTTP/1.1\r\n\r\n")))
		_, _ = io.Copy(io.Discard, tcp) // returns once the endpoint hangs up
		udp.Close()
		tcp.Close()
		if err := await(t, hq.failures, "report"); errors.Is(err, ErrCertificate) {
			t.Errorf("noise is reported as %v", err)
		}

		target := Target{Address: hq.Addr(), Transport: transport}
		c := must(shop.connect(t.Context(), target, dial{tls: forLink(shop.config.ClientTLS("hq"))}))
		defer c.close("")
		must(c.Write([]byte("a valid certificate, then nonsense")))
		if err := await(t, hq.failures, "report"); !errors.Is(err, ErrProtocol) {
			t.Errorf("got %v", err)
		}

		go pump(a, 10, 1000)
		collect(t, b, 10, nil)
		connect(t, shop, hq, hq.Addr(), transport)
	})
}

func TestPendingQUICHandshakesAreBounded(t *testing.T) {
	t.Parallel()
	shop, hq := newNodes(t)
	pending := &hq.pendingQUIC
	pending.Add(maxPendingHandshakes)
	if _, err := shop.Dial(t.Context(), Target{Peer: "hq", Address: hq.Addr(), Transport: QUIC}); err == nil {
		t.Error("a handshake past the limit was taken")
	}
	until(t, "the refused handshake is not counted", func() bool { return pending.Load() == maxPendingHandshakes })
	pending.Add(-10)
	connect(t, shop, hq, hq.Addr(), QUIC)
	until(t, "the finished handshakes are not counted", func() bool { return pending.Load() == maxPendingHandshakes-10 })
}

func TestSilentCallersHoldFewDescriptorsAndKeepNoPeerOut(t *testing.T) {
	t.Parallel()
	shop, hq := newNodes(t)
	const limit, callers = 4, 20
	pending := hq.pendingTCP
	count := func() int {
		pending.mu.Lock()
		defer pending.mu.Unlock()
		return len(pending.sockets)
	}
	pending.mu.Lock()
	pending.limit = limit
	pending.mu.Unlock()
	closed := make(chan struct{}, callers)
	for range callers {
		caller := must(net.Dial("tcp", hq.Addr()))
		defer caller.Close()
		go func() {
			_, _ = io.Copy(io.Discard, caller) // returns once either end hangs up
			closed <- struct{}{}
		}()
	}
	for range callers - limit {
		await(t, closed, "refusal")
	}
	if n := count(); n != limit {
		t.Fatalf("%d handshakes are pending, want %d", n, limit)
	}
	pending.mu.Lock()
	for i := range pending.sockets {
		pending.sockets[i].since = time.Now().Add(-handshakeGrace)
	}
	pending.mu.Unlock()
	connect(t, shop, hq, hq.Addr(), TCP)
	until(t, "the finished handshakes are not counted", func() bool { return count() < limit })
}

func TestEveryAddressOfANameIsTried(t *testing.T) {
	each(t, []Transport{QUIC, TCP, Auto}, func(t *testing.T, transport Transport) {
		shop, hq := newNodes(t)
		tcp, udp, err := listenBoth("127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer tcp.Close()
		defer udp.Close()
		silent, refusing, otherNode := tcp.Addr().String(), rig.Address(), newNode(t, "depot", "127.0.0.1:0").Addr()
		config := dial{tls: forLink(shop.config.ClientTLS("hq"))}
		c, err := shop.connectToAny(t.Context(), []string{silent, refusing, otherNode, hq.Addr()}, transport, config)
		if err != nil || c.remote.String() != hq.Addr() {
			t.Fatalf("got %v", err)
		}
		c.close("")
		_, err = shop.connectToAny(t.Context(), []string{refusing, otherNode}, transport, config)
		if !errors.Is(err, errNoListener) || !errors.Is(err, ErrCertificate) || !strings.Contains(err.Error(), otherNode) {
			t.Errorf("with no good address: %v", err)
		}
		_, port, _ := net.SplitHostPort(hq.Addr())
		connect(t, shop, hq, "localhost:"+port, transport)
	})
}

func TestARestartedPeerResetsItsOldLinks(t *testing.T) {
	t.Parallel()
	shop, hq := newNode(t, "shop", ""), newNode(t, "hq", rig.Address())
	a, _ := connect(t, shop, hq, hq.Addr(), QUIC)
	// Taking the sockets away first leaves the peer untold, as a kill does.
	hq.listening.Conn.Close()
	hq.tcp.Close()
	hq.Close()
	newNode(t, "hq", hq.Addr())
	if err := a.Ping(t.Context()); err == nil || !strings.Contains(err.Error(), "restarted") {
		t.Errorf("got %v", err)
	}
}

func TestADialThatGetsNoAnswerIsCounted(t *testing.T) {
	t.Parallel()
	silent := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer silent.Close()
	ctx, giveUp := context.WithCancel(t.Context())
	go func() {
		defer giveUp()
		for buf, n := make([]byte, 2000), 0; n < 1200; { // the first packet of the handshake
			n, _, _ = silent.ReadFrom(buf)
		}
	}()
	var meter Meter
	_, err := newNode(t, "shop", "").Dial(ctx, Target{Peer: "hq", Address: silent.LocalAddr().String(), Transport: QUIC, Meter: &meter})
	if got := meter.Total(); err == nil || got.Sent < 1200+ipv4HeaderBytes+udpHeaderBytes || got.Received != 0 {
		t.Errorf("got %+v and %v", got, err)
	}
}
