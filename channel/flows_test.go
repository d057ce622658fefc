package channel

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

func TestMessagesOfEverySizeCrossBothWays(t *testing.T) {
	for _, keys := range []string{"transport: quic", "transport: tcp, compression: s2", "chunk_size: 512B, compression: none"} {
		t.Run(keys, func(t *testing.T) {
			t.Parallel()
			shop, hq := pair(t, keys)
			bodies := slices.Concat(numbered(2000), [][]byte{
				{}, random(1, message.MaxInline), random(2, message.MaxInline+1), []byte("between"),
				bytes.Repeat([]byte("shrinks "), 100_000), random(2, message.MaxInline+1),
			})
			shop.put("hq", "orders", normal, bodies...)
			hq.put("shop", "replies", message.Header{Priority: 9, Transient: true}, bodies...)
			hq.expect("orders", bodies...)
			shop.expect("replies", bodies...)
			shop.waitSent("hq")
			hq.waitSent("shop")
		})
	}
}

func TestReconnectingNeitherLosesNorRepeats(t *testing.T) {
	t.Parallel()
	shop, hq := pair(t, "")
	bodies := numbered(10_000)
	for part := range slices.Chunk(bodies, 1000) {
		shop.put("hq", "orders", normal, part...)
		before := hq.stats(queue.Name{Queue: "orders"}).In
		eventually(t, func() string {
			return unless(hq.stats(queue.Name{Queue: "orders"}).In > before || len(shop.Flows("hq")) == 0, "stalled")
		})
		shop.m().Reconnect("hq")
	}
	hq.expect("orders", bodies...)
	shop.waitSent("hq")
	if in := hq.stats(queue.Name{Queue: "orders"}).In; in != int64(len(bodies)) {
		t.Errorf("%d messages arrived, of %d", in, len(bodies))
	}
}

// oneStripe is for tests that count bytes: where there are several, a piece that is late is sent twice.
const oneStripe = "max_stripes: 1, "

func TestBytesOnTheWire(t *testing.T) {
	t.Parallel()
	shop, hq := pair(t, oneStripe+"compression: zstd") // auto turns to a cheaper codec on a busy machine
	text := bytes.Join(numbered(20_000), []byte("\n"))
	for _, c := range []struct {
		name   string
		bodies [][]byte
		limit  float64
	}{
		{"JSON", slices.Collect(slices.Chunk(text, 200)), 1.0 / 3},
		{"a JSON file", [][]byte{text}, 0.2},
		{"random", slices.Collect(slices.Chunk(random(1, 2<<20), 1<<10)), 1.08},
		{"one file three times", slices.Repeat([][]byte{random(2, 1<<20)}, 3), 0.35},
	} {
		before := shop.row().SentBytes
		shop.put("hq", "orders", normal, c.bodies...)
		shop.waitSent("hq") // a file that hq has consumed would have to be sent again
		hq.expect("orders", c.bodies...)
		if ratio := float64(shop.row().SentBytes-before) / float64(len(bytes.Join(c.bodies, nil))); ratio > c.limit {
			t.Errorf("%s takes %.3f of its size, and may take %.3f", c.name, ratio, c.limit)
		}
	}
}

func TestAChannelCompressesByDefault(t *testing.T) {
	t.Parallel()
	shop, hq := pair(t, oneStripe)
	text := bytes.Join(numbered(2000), []byte("\n"))
	shop.put("hq", "orders", normal, text)
	hq.expect("orders", text)
	if sent := shop.row().SentBytes; sent > int64(len(text)/5) {
		t.Errorf("%d bytes of JSON took %d", len(text), sent)
	}
}

func TestAStuckDestinationStopsNothingElse(t *testing.T) {
	t.Parallel()
	shop, hq := pair(t, "")
	urgent, bodies := message.Header{Priority: 9}, append(numbered(300), random(1, 1<<20))
	shop.put("hq", "capped", urgent, bodies...)
	shop.put("hq", "nowhere", urgent, bodies[0])
	shop.waitBlocked("hq", "capped", "is full")
	shop.waitBlocked("hq", "nowhere", "no such unit")
	shop.put("hq", "orders", message.Header{Priority: 0}, bodies...)
	hq.expect("orders", bodies...)
	hq.expect("capped", bodies...)
}

func TestRefusedMessagesAreDeadLetteredOnce(t *testing.T) {
	t.Parallel()
	shop, hq := pair(t, "")
	bad, good := normal, numbered(3)
	bad.Type = "bad"
	shop.put("hq", "orders", normal, good[0])
	shop.put("hq", "orders", bad, numbered(20)...)
	shop.put("hq", "orders", normal, good[1])
	shop.put("hq", "orders", bad, random(1, 1<<20))
	shop.put("hq", "orders", normal, good[2])
	hq.expect("orders", good...)
	shop.waitSent("hq")
	if dead := shop.stats(sendQueue("hq", "orders")).Dead; dead != 21 {
		t.Errorf("%d dead letters, want 21", dead)
	}
	shop.expectDead(21, "refused by hq: bad type")
}

func TestADamagedBodyIsDeadLetteredAtItsSender(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	shop := newSite(t, "shop")
	for i, damage := range []func(path string) error{
		os.Remove,
		func(path string) error { return os.Truncate(path, 300_000) },
		func(path string) error { return os.WriteFile(path, random(9, 400_000), 0o600) },
	} {
		if err := damage(shop.unit.Spool().Path(shop.put("hq", "files", normal, random(byte(i), 400_000)).Hash)); err != nil {
			t.Fatal(err)
		}
	}
	whole := random(7, 400_000)
	shop.put("hq", "files", normal, whole)
	hq := newSite(t, "hq").start(w.network(""))
	shop.start(w.network(""))
	hq.expect("files", whole)
	shop.waitSent("hq")
	if dead := shop.stats(sendQueue("hq", "files")).Dead; dead != 3 {
		t.Errorf("%d dead letters, want 3", dead)
	}
}

func (s *site) waitParts(want bool) {
	s.t.Helper()
	dir := filepath.Join(s.unit.Spool().Path(message.Hash{}), "../../parts")
	eventually(s.t, func() string {
		parts := must(os.ReadDir(dir))
		return unless(len(parts) > 0 == want, "%s has the parts %v", s.name, parts)
	})
}

func (s *site) waitArrived(bytes int64) {
	s.t.Helper()
	eventually(s.t, func() string {
		rows := s.m().Transfers()
		return unless(len(rows) == 1 && rows[0].Direction == "in" && rows[0].Done >= bytes, "transfers: %+v", rows)
	})
}

func (s *site) purge(name queue.Name) {
	must(must(s.unit.Queue(name)).Sweep(context.Background(), message.Selector{}, func(*queue.Tx, *queue.Stored) (bool, error) {
		return true, nil
	}))
}

func TestABodyResumesAndIsOvertaken(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	slow := w.network(oneStripe + "bandwidth: 8Mbit")
	hq, shop := newSite(t, "hq").start(slow), newSite(t, "shop").start(slow)
	body := random(1, 16<<20)
	h := shop.put("hq", "files", message.Header{Kind: message.File, Path: "a.bin", Priority: 4}, body)
	hq.waitArrived(512 << 10)
	if rows := shop.m().Transfers(); len(rows) != 1 || rows[0].ID != h.ID || rows[0].Name != "a.bin" || rows[0].Peer != "hq" ||
		rows[0].Size != 16<<20 || rows[0].Done < 512<<10 || rows[0].BytesPerSecond <= 0 {
		t.Errorf("transfers: %+v", rows)
	}
	shop.put("hq", "files", message.Header{Priority: 9}, []byte("urgent"))
	hq.expect("files", []byte("urgent"))

	hq.stop()
	shop.waitFor(Down, "")
	// What was in flight at the stop is lost, however much that was. What had arrived is not.
	kept, before := hq.unit.Spool().PartBytes("shop", h.Hash.String()), shop.row().SentBytes
	fast := w.network(oneStripe + "chunk_size: 20KiB")
	shop.m().Reload(fast)
	hq.start(fast)
	hq.expect("files", body)
	if sent, rest := shop.row().SentBytes-before, h.Size-kept; kept < 512<<10 || sent < rest || sent > rest+400<<10 {
		t.Errorf("%d bytes were kept, and the other %d took %d", kept, rest, sent)
	}
	if n := hq.announced.Load(); n != 1 {
		t.Errorf("the body was announced %d times, want once: at its start", n)
	}
	hq.waitParts(false)
}

func TestACancelledBodyFreesItsPart(t *testing.T) {
	for _, connected := range []bool{true, false} {
		t.Run(map[bool]string{true: "up", false: "down"}[connected], func(t *testing.T) {
			t.Parallel()
			shop, hq := pair(t, "bandwidth: 2Mbit")
			shop.put("hq", "files", normal, random(1, 16<<20))
			hq.waitArrived(1)
			if !connected {
				shop.m().SetPaused("hq", true)
				shop.waitFor(Paused, "")
				hq.waitFor(Down, "paused at shop")
			}
			hq.waitParts(true)
			shop.purge(sendQueue("hq", "files"))
			if !connected {
				hq.stop()
				hq.start(hq.m().opts.Network)
				shop.m().SetPaused("hq", false)
			}
			hq.waitParts(false)
			shop.put("hq", "files", normal, []byte("next"))
			hq.expect("files", []byte("next"))
		})
	}
}

func TestBandwidthZeroHoldsAllButPriority9(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	held := w.network(`schedule: [{start: "00:00", end: "12:00", bandwidth: 0}, {start: "12:00", end: "00:00", bandwidth: 0}]`)
	hq, shop := newSite(t, "hq").start(held), newSite(t, "shop").start(held)
	shop.put("hq", "orders", message.Header{Priority: 8}, []byte("held"))
	shop.waitBlocked("hq", "orders", "below priority 9")
	shop.put("hq", "alarms", message.Header{Priority: 9}, random(1, 1<<20))
	hq.expect("alarms", random(1, 1<<20))
	if in := hq.stats(queue.Name{Queue: "orders"}).In; in != 0 {
		t.Errorf("%d held messages arrived", in)
	}
	session, free := shop.session(), w.network("")
	shop.m().Reload(free)
	hq.expect("orders", []byte("held"))
	eventually(t, func() string { return unless(hq.row().ConfigDigest == free.Digest, "hq has the old digest") })
	if shop.session() != session {
		t.Error("a new bandwidth ended the session")
	}
}

func TestTimeSpentWaitingAtTheReceiverCountsAsAge(t *testing.T) {
	t.Parallel()
	shop, hq := pair(t, "")
	shop.put("hq", "capped", normal, numbered(11)...)
	shop.waitBlocked("hq", "capped", "is full")
	since := time.Now()
	shop.put("hq", "orders", normal, random(1, 8<<20)) // to pass the time
	hq.expect("orders", random(1, 8<<20))
	waited := time.Since(since) - 2*time.Millisecond
	hq.take("capped", 11, func(e *message.Entry, _ []byte) {
		if e.Age < waited {
			t.Errorf("age %s after waiting for %s", e.Age, waited)
		}
	})
}

func TestAFlowToTheNodeItself(t *testing.T) {
	t.Parallel()
	hq := newSite(t, "hq")
	hq.put("hq", "orders", normal, []byte("from before"))
	hq.start(newWorld(t).network(""))
	hq.put("hq", "orders", normal, random(1, 1<<20), []byte("last"))
	hq.expect("orders", []byte("from before"), random(1, 1<<20), []byte("last"))
	hq.waitSent("hq")
	if rows := hq.m().Status(); len(rows) != 1 || rows[0].Peer != "shop" {
		t.Errorf("status: %+v", rows)
	}
}

func TestCalls(t *testing.T) {
	t.Parallel()
	shop, hq := pair(t, "")
	shop.waitFor(Up, "")
	hq.waitFor(Up, "")
	ctx := t.Context()
	var calling sync.WaitGroup
	for i := range 3 * maxCalls {
		calling.Go(func() {
			request := random(byte(i), i)
			if i%maxCalls == 0 {
				request = random(byte(i), maxCallBytes)
			}
			if reply, err := shop.m().Call(ctx, "hq", "echo", request); err != nil || !bytes.Equal(reply, request) {
				t.Errorf("an echo of %d bytes has %d: %v", len(request), len(reply), err)
			}
		})
	}
	for range 2 * maxCalls { // cancelled calls give their slots back
		calling.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
			defer cancel()
			if _, err := hq.m().Call(ctx, "shop", "hang", nil); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("a call that hangs: %v", err)
			}
		})
	}
	calling.Wait()
	if _, err := hq.m().Call(ctx, "shop", "other", nil); !errors.Is(err, fault.Denied) || err.Error() != "shop says no" {
		t.Errorf("a refused call: %v", err)
	}
	if _, err := shop.m().Call(ctx, "hq", "echo", make([]byte, maxCallBytes+1)); !errors.Is(err, fault.TooLarge) {
		t.Errorf("too large a call: %v", err)
	}
	hq.stop()
	if _, err := shop.m().Call(ctx, "hq", "echo", nil); !errors.Is(err, fault.Closed) {
		t.Errorf("a call to a stopped node: %v", err)
	}
}

func TestACallCancelledBeforeItIsSentGivesItsPlaceBack(t *testing.T) {
	t.Parallel()
	shop, _ := pair(t, "")
	shop.waitFor(Up, "")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 32 { // about half of them take a place first
		if _, err := shop.m().Call(ctx, "hq", "hang", make([]byte, 100<<10)); !errors.Is(err, context.Canceled) {
			t.Fatalf("a cancelled call: %v", err)
		}
	}
	slots := shop.session().calls.slots
	eventually(t, func() string { return unless(len(slots) == 0, "%d slots are still held", len(slots)) })
}
