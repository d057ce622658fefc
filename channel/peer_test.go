package channel

import (
	"bytes"
	"compress/flate"
	"crypto/aes"
	"crypto/cipher"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/plugins"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestAPortInUseIsNamed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	network := w.network("")
	hq := newSite(t, "hq").start(network)
	_, err := Open(Options{Network: network, Self: "hq", Identity: must(pki.Load(network, "hq")), Host: hq})
	if err == nil || !strings.Contains(err.Error(), w.hq) {
		t.Errorf("got %v", err)
	}
}

func (s *site) waitEvent(kind event.Kind, text string) {
	s.t.Helper()
	eventually(s.t, func() string { return unless(s.count(kind, text) > 0, "%s has no %s with %q", s.name, kind, text) })
}

// waitRetries waits until the site has failed a few more dials.
func (s *site) waitRetries() {
	p, last := s.m().neighbours()[0], (*snapshot)(nil)
	for range 4 {
		eventually(s.t, func() string { return unless(p.snapshot.Load() != last, "no further dial") })
		last = p.snapshot.Load()
	}
}

func TestBothSidesSayWhyAStrangerIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	known := w.network("")
	hq := newSite(t, "hq").start(w.load(fmt.Sprintf("nodes:\n  hq: {listen: %q}\n", w.hq)))
	shop := newSite(t, "shop").start(known)
	shop.waitFor(Down, "not a neighbour")
	shop.waitRetries()
	if a, b := shop.count(event.PeerRefused, "not a neighbour"), hq.count(event.PeerRefused, "not a neighbour"); a != 1 || b != 1 {
		t.Errorf("%d and %d events, want one each", a, b)
	}
	hq.m().Reload(known)
	shop.waitFor(Up, "")
}

func TestBothSidesSayWhyAnotherCAIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	hq := newSite(t, "hq").start(w.network(""))
	shop := newSite(t, "shop").start((&world{t, t.TempDir(), w.hq}).network(""))
	shop.waitFor(Down, "CA")
	shop.waitEvent(event.PeerRefused, "CA")
	hq.waitEvent(event.PeerRefused, "CA")
}

func TestARevokedCertificateEndsItsSession(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	network := w.network("")
	hq, shop := newSite(t, "hq").start(network), newSite(t, "shop").start(network)
	hq.waitFor(Up, "")
	revoked := w.network("", fmt.Sprintf("revoked: [%q]", pki.Serial(shop.m().opts.Identity.Certificate())))
	hq.m().opts.Identity.Adopt(must(pki.Load(revoked, "hq")))
	hq.m().Reload(revoked)
	hq.waitFor(Down, "is revoked")
	shop.waitFor(Down, "revoked")
	hq.waitEvent(event.PeerRefused, "is revoked")
}

func TestAnExpiredCertificateEndsItsSessionUntilItIsRenewed(t *testing.T) {
	t.Parallel()
	network := newWorld(t).network("")
	hq, shop := newSite(t, "hq").start(network), newSite(t, "shop")
	must(pki.Renew(network, "shop", 2*time.Second))
	shop.start(network)
	shop.waitFor(Down, "expired")
	hq.waitFor(Down, "expired")
	shop.put("hq", "orders", normal, []byte("waits"))
	must(pki.Renew(network, "shop", 0))
	shop.m().opts.Identity.Adopt(must(pki.Load(network, "shop")))
	shop.m().Reload(network)
	hq.expect("orders", []byte("waits"))
}

func TestACloneIsRefusedWhileTheOriginalLives(t *testing.T) {
	t.Parallel()
	network := newWorld(t).network("transport: quic") // so that the original keeps its address if it dials again
	hq, shop := newSite(t, "hq").start(network), newSite(t, "shop").start(network)
	hq.waitFor(Up, "")
	shop.waitFor(Up, "")
	original, clone := hq.session().link.RemoteAddr().String(), newSite(t, "shop")
	// The original has half a second to show that it lives, which a busy machine may take from it.
	for tries := 1; ; tries++ {
		clone.start(network)
		refused := false
		eventually(t, func() string {
			refused = clone.m().State("hq") == Down && strings.Contains(clone.row().LastError, "two processes run as shop")
			return unless(refused || clone.m().State("hq") == Up, "the clone has %+v", clone.row())
		})
		if refused {
			break
		} else if tries == 3 {
			t.Fatal("the clone takes the channel every time")
		}
		clone.stop()
		eventually(t, func() string {
			s := hq.session()
			return unless(s != nil && s.theirs.Process == shop.m().process, "the original is not back")
		})
	}
	hq.waitEvent(event.PeerReset, original)
	shop.stop()
	clone.put("hq", "orders", normal, []byte("alone now"))
	hq.expect("orders", []byte("alone now"))
}

func TestCrossingDialsLeaveOneSession(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	network := w.load(fmt.Sprintf("topology: mesh\nnodes:\n  hq: {listen: %q}\n  shop: {listen: %q}\n", w.hq, rig.Address()))
	hq, shop := newSite(t, "hq"), newSite(t, "shop")
	for i := range 10 {
		a, b := hq.open(network), shop.open(network)
		a.Start()
		b.Start()
		body := random(byte(i), 100)
		hq.put("shop", "orders", normal, body)
		shop.put("hq", "orders", normal, body)
		hq.expect("orders", body)
		shop.expect("orders", body)
		eventually(t, func() string {
			x, y := hq.session(), shop.session()
			return unless(x != nil && y != nil && x.dialled != y.dialled, "no common session")
		})
		hq.stop()
		shop.stop()
	}
}

func TestPauseHoldsBothDirections(t *testing.T) {
	t.Parallel()
	shop, hq := pair(t, "")
	shop.waitFor(Up, "")
	hq.m().SetPaused("shop", true)
	if state := hq.row().State; state != "paused" {
		t.Errorf("state %s", state)
	}
	shop.waitFor(Down, "paused at hq")
	shop.put("hq", "orders", normal, []byte("waits"))
	shop.waitRetries()
	if len(shop.Flows("hq")) != 1 {
		t.Error("a message crossed a paused channel")
	}
	hq.m().SetPaused("shop", false)
	hq.expect("orders", []byte("waits"))
}

func TestOnDemandDialsHangsUpAndPolls(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	rarely := w.network("mode: on_demand, idle: 100ms, poll: 1h")
	hq, shop := newSite(t, "hq").start(rarely), newSite(t, "shop").start(rarely)
	idle := func() {
		t.Helper()
		shop.waitFor(Idle, "")
		hq.waitFor(Idle, "")
	}
	shop.put("hq", "orders", normal, []byte("out"))
	hq.expect("orders", []byte("out"))
	idle()
	hq.put("shop", "orders", normal, []byte("fetched by a wake"))
	eventually(t, func() string { // on a busy machine, shop may hang up before hq has opened the flow
		// A wake after the arrival would leave a dial for the reload to cut short, which hq reports.
		wasIdle := shop.m().State("hq") == Idle
		fetched := shop.stats(queue.Name{Queue: "orders"}).In > 0
		if wasIdle && !fetched {
			shop.m().Wake("hq")
		}
		return unless(fetched, "no wake has fetched it")
	})
	shop.expect("orders", []byte("fetched by a wake"))
	idle()

	shop.m().Reload(w.network("mode: on_demand, idle: 100ms, poll: 100ms"))
	for _, body := range numbered(2) {
		hq.put("shop", "orders", normal, body)
		shop.expect("orders", body)
		idle()
	}
	if n := hq.count(event.ChannelDown, "") + shop.count(event.ChannelDown, ""); n > 0 {
		t.Errorf("%d channel_down events for hanging up", n)
	}
	hq.stop()
	shop.waitFor(Down, "")
}

// forward passes TCP connections from one loopback address to another, until cut is called.
func forward(t *testing.T, from, to string) (cut func()) {
	listener := must(net.Listen("tcp", from))
	var copying sync.WaitGroup
	var conns []net.Conn
	accepted := make(chan struct{})
	go func() {
		defer close(accepted)
		for {
			a, err := listener.Accept()
			if err != nil {
				return
			}
			b := must(net.Dial("tcp", to))
			conns = append(conns, a, b)
			for _, way := range [][2]net.Conn{{a, b}, {b, a}} {
				copying.Go(func() {
					_, _ = io.Copy(way[0], way[1])
					way[0].Close()
				})
			}
		}
	}()
	cut = func() {
		listener.Close()
		<-accepted
		for _, c := range conns {
			c.Close()
		}
		copying.Wait()
	}
	t.Cleanup(cut)
	return cut
}

func TestTheNextLineTakesOverAndHandsBack(t *testing.T) {
	t.Parallel()
	w, best := newWorld(t), rig.Address()
	network := w.network(fmt.Sprintf("transport: tcp, lines: [%q, {address: %q, bandwidth: 1Mbit}]", best, w.hq))
	hq := newSite(t, "hq").start(network)
	cut := forward(t, best, w.hq)
	shop := newSite(t, "shop").start(network)
	waitLine := func(line string) {
		t.Helper()
		eventually(t, func() string { return unless(shop.row().Line == line && hq.row().Line == line, "%+v", shop.row()) })
	}
	waitLine(best)
	before := shop.count(event.ChannelDown, "") // a slow first dial counts as one
	cut()
	waitLine(w.hq)
	body := random(1, 8<<20) // a minute on the backup line
	hq.put("shop", "files", normal, body)
	shop.waitArrived(1)
	forward(t, best, w.hq)
	waitLine(best)
	shop.expect("files", body)
	if n := shop.count(event.ChannelDown, "") - before; n != 1 {
		t.Errorf("the channel was down %d times, want once", n)
	}
}

type testCodec struct{ decompressed atomic.Int64 }

func (*testCodec) Compress(dst, src []byte) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	w := must(flate.NewWriter(out, flate.HuffmanOnly))
	must(w.Write(src))
	err := w.Close()
	return out.Bytes(), err
}

func (c *testCodec) Decompress(dst, src []byte) error {
	c.decompressed.Add(1)
	_, err := io.ReadFull(flate.NewReader(bytes.NewReader(src)), dst)
	return err
}

type testCipher struct{ keys sync.Map }

func (*testCipher) KeySize() int { return 16 }

func (c *testCipher) New(key []byte) (cipher.AEAD, error) {
	c.keys.Store(string(key), nil)
	return cipher.NewGCM(must(aes.NewCipher(key)))
}

func TestPlugins(t *testing.T) {
	const keys = "compression: huffman, extra_cipher: aes-gcm"
	start := func(t *testing.T, w *world, name, keys string, codec plugins.Codec, cipher plugins.Cipher) *site {
		s := newSite(t, name)
		m := s.open(w.network(keys))
		if codec != nil {
			m.codecs["huffman"] = codec
		}
		if cipher != nil {
			m.ciphers["aes-gcm"] = cipher
		}
		m.Start()
		return s
	}
	bodies := append(numbered(100), random(1, 1<<20))
	t.Run("at both ends", func(t *testing.T) {
		t.Parallel()
		w, codec, cipher := newWorld(t), &testCodec{}, &testCipher{}
		hq, shop := start(t, w, "hq", keys, codec, cipher), start(t, w, "shop", keys, codec, cipher)
		shop.put("hq", "orders", normal, bodies...)
		hq.expect("orders", bodies...)
		distinct := 0
		for range cipher.keys.Range {
			distinct++
		}
		if codec.decompressed.Load() == 0 || distinct != 2 {
			t.Errorf("%d blocks went through the codec, and there are %d keys", codec.decompressed.Load(), distinct)
		}
	})
	t.Run("a missing codec is done without", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t)
		hq, shop := start(t, w, "hq", keys, nil, &testCipher{}), start(t, w, "shop", keys, &testCodec{}, &testCipher{})
		shop.put("hq", "orders", normal, bodies...)
		hq.expect("orders", bodies...)
		if err := hq.m().Check(w.network("compression: brotli")); err == nil || !strings.Contains(err.Error(), `no codec plug-in "brotli"`) {
			t.Errorf("check: %v", err)
		}
	})
	for _, c := range []struct {
		name, hqKeys string
		hq, shop     plugins.Cipher
		want         string
	}{
		{"hq lacks the cipher", keys, nil, &testCipher{}, `hq has no cipher plug-in "aes-gcm"`},
		{"shop lacks the cipher", keys, &testCipher{}, nil, `shop has no cipher plug-in "aes-gcm"`},
		{"hq does not require it", "", &testCipher{}, &testCipher{}, `extra_cipher is "" at hq and "aes-gcm" at shop`},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			hq, shop := start(t, w, "hq", c.hqKeys, nil, c.hq), start(t, w, "shop", keys, nil, c.shop)
			shop.waitFor(Down, c.want)
			hq.waitEvent(event.PeerRefused, c.want)
			if row := hq.row(); row.State != "down" || !strings.Contains(row.LastError, c.want) {
				t.Errorf("hq has %+v", row)
			}
		})
	}
}
