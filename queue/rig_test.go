package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const deadQueue = "sys.dead"

var orders = Name{Queue: "orders"}

// A rig is a unit on disk, with a host and a clock that the test controls.
type rig struct {
	*Unit
	t         testing.TB
	dir       string
	limits    Limits
	policy    Policy
	maxCached int
	ids       *message.IDs
	wall      atomic.Int64 // the wall clock's distance from the real one
	sendable  chan struct{}

	eventsMu sync.Mutex
	events   []event.Event
}

// newRig opens a unit. Its durations are long, so that only advance makes them pass.
func newRig(t testing.TB, setup ...func(*rig)) *rig {
	r := &rig{
		t: t, dir: t.TempDir(), limits: Limits{MaxTransientBytes: 64 << 20}, maxCached: maxCacheBytes,
		policy: Policy{Retries: 16, RetryDelay: 14 * time.Minute, MaxRetryDelay: 28 * time.Minute, AckTimeout: 25 * time.Minute},
		ids:    message.NewIDs(), sendable: make(chan struct{}, 1),
	}
	for _, f := range setup {
		f(r)
	}
	r.start()
	t.Cleanup(func() { _ = r.Close() }) // some tests break the unit
	return r
}

func (r *rig) Limits(string) Limits { return r.limits }

func (r *rig) Policy(name Name) Policy {
	if name.Queue == deadQueue {
		return Policy{AckTimeout: r.policy.AckTimeout}
	}
	p := r.policy
	p.Address = name.Queue + "@hq"
	return p
}

func (r *rig) Route(tx *Tx, address string) *Queue {
	if name, ok := strings.CutSuffix(address, "@hq"); ok {
		return tx.Queue(Name{Queue: name})
	}
	return nil
}

func (r *rig) Sendable(*Flow) {
	select {
	case r.sendable <- struct{}{}:
	default:
	}
}

func (r *rig) Event(e event.Event) {
	r.eventsMu.Lock()
	defer r.eventsMu.Unlock()
	r.events = append(r.events, e)
}

func (r *rig) said(kind event.Kind) (texts []string) {
	r.eventsMu.Lock()
	defer r.eventsMu.Unlock()
	for _, e := range r.events {
		if e.Kind == kind {
			texts = append(texts, e.Text)
		}
	}
	return texts
}

func (r *rig) must(err error) {
	if err != nil {
		r.t.Helper()
		r.t.Fatal(err)
	}
}

func (r *rig) tryStart() error {
	u, err := Open(Options{
		Node: "hq", Name: "default", Dir: r.dir, DeadQueue: deadQueue, Host: r, Memory: new(Memory),
		Log: slog.New(slog.DiscardHandler), Wall: func() time.Time { return time.Now().Add(time.Duration(r.wall.Load())) },
	})
	if err != nil {
		return err
	}
	r.Unit = u
	return u.View(func(*ReadTx) { u.cache.maxBytes = r.maxCached })
}

func (r *rig) start() { r.t.Helper(); r.must(r.tryStart()) }

// restart closes the unit, lets time pass, and opens it again.
func (r *rig) restart(down time.Duration) {
	r.t.Helper()
	r.must(r.Close())
	r.wall.Add(int64(down))
	r.start()
	r.quiesce()
}

// crash restarts the unit without what it has not committed.
func (r *rig) crash() {
	killed := errors.New("killed")
	r.lock()
	r.failure = killed
	r.mu.Unlock()
	if err := r.Close(); !errors.Is(err, killed) {
		r.t.Fatalf("Close = %v", err)
	}
	r.start()
}

// skip moves the clocks without giving the committer a turn.
func (r *rig) skip(d time.Duration) {
	r.wall.Add(int64(d))
	r.clock.base = r.clock.base.add(d)
	r.clock.tick()
}

func (r *rig) advance(d time.Duration) {
	r.t.Helper()
	r.must(r.View(func(*ReadTx) { r.skip(d) }))
	r.quiesce()
}

// quiesce waits until all that is due has been done and committed.
func (r *rig) quiesce() {
	r.t.Helper()
	for range 10_000 {
		r.must(r.Sync(r.t.Context()))
		idle := false
		r.must(r.View(func(*ReadTx) {
			next := r.nextDue()
			idle = (next == 0 || next > r.clock.now) && len(r.toDispatch)+len(r.toRepair) == 0 && !r.committer.pending()
		}))
		if idle {
			r.must(r.Sync(r.t.Context()))
			return
		}
	}
	r.t.Fatal("the committer never comes to rest")
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("timed out waiting until %s; status %+v", what, r.Status())
		}
	}
}

// A draft is a message that is ready to be appended.
type draft struct {
	message.Entry
	header message.Header
}

func (r *rig) draft(h message.Header, body []byte) *draft {
	if h.ID == "" {
		h.ID = r.ids.Next()
	}
	h.Origin = "hq"
	if !h.Spooled {
		h.Size = int64(len(body))
	}
	record, err := message.Encode(&h, body)
	r.must(err)
	return &draft{message.Entry{Record: record}, h}
}

// spooled puts body into the spool, and returns a message that refers to it.
func (r *rig) spooled(h message.Header, body []byte) (d *draft, release func()) {
	part, err := r.Spool().Part("", r.ids.Next())
	r.must(err)
	_, err = part.WriteAt(body, 0)
	r.must(err)
	pin, err := part.Finish(int64(len(body)), message.Hash{})
	r.must(err)
	h.Spooled, h.Hash, h.Size = true, pin.Hash, pin.Size
	return r.draft(h, nil), pin.Release
}

// offer admits and appends messages in one commit.
func (r *rig) offer(name Name, step Step, drafts ...*draft) error {
	return r.UpdateWait(context.Background(), func(tx *Tx) error {
		for _, d := range drafts {
			if err := tx.Admit(tx.Queue(name), LoadOf(&d.header, len(d.Record)), step); err != nil {
				return err
			}
			tx.Append(tx.Queue(name), &d.Entry, &d.header)
		}
		return nil
	})
}

// put commits one message for each header, with its id as the body.
func (r *rig) put(name Name, headers ...message.Header) {
	r.t.Helper()
	var drafts []*draft
	for _, h := range headers {
		drafts = append(drafts, r.draft(h, []byte(h.ID)))
	}
	r.must(r.offer(name, StepPut, drafts...))
}

// fill commits n messages with the same header and body.
func (r *rig) fill(name Name, n int, h message.Header, body []byte) error {
	drafts := make([]*draft, n)
	for i := range drafts {
		drafts[i] = r.draft(h, body)
	}
	return r.offer(name, StepPut, drafts...)
}

func (r *rig) queue(name Name) *Queue {
	q, err := r.Queue(name)
	r.must(err)
	return q
}

func (r *rig) stats(name Name) (s Stats) {
	r.t.Helper()
	r.must(r.View(func(tx *ReadTx) { s = tx.Stats(tx.Queue(name)) }))
	return s
}

func (r *rig) consume(name Name, selector message.Selector) *Consumer {
	c, err := r.queue(name).Consume(selector)
	r.must(err)
	return c
}

// take leases what is deliverable now, up to n messages, and leaves c without credit.
func (r *rig) take(c *Consumer, n int) (got []message.Delivery) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	c.Grant(n)
	c.Probe()
	for {
		batch, err := c.Next(ctx)
		r.must(err)
		got = append(got, batch.Deliveries...)
		if batch.Drained {
			c.Grant(-MaxPrefetch)
			return got
		}
	}
}

func (r *rig) settle(c *Consumer, outcome message.Outcome, deliveries ...message.Delivery) error {
	tags := make([]uint64, len(deliveries))
	for i, d := range deliveries {
		tags[i] = d.Tag
	}
	done := make(chan error, 1)
	c.Settle(tags, outcome, "", func(err error) { done <- err })
	return <-done
}

// drain acknowledges all that can be delivered now, and returns the ids.
func (r *rig) drain(name Name) (ids []string) {
	r.t.Helper()
	c := r.consume(name, message.Selector{})
	defer c.Close()
	for got := r.take(c, 2000); len(got) > 0; got = r.take(c, 2000) {
		for _, d := range got {
			ids = append(ids, headerOf(d.Entry).ID)
		}
		r.must(r.settle(c, message.Ack, got...))
	}
	return ids
}

// list returns the ids in a queue, by priority.
func (r *rig) list(name Name) (ids []string) {
	var cursor Cursor
	for finished := false; !finished; {
		r.must(r.View(func(tx *ReadTx) {
			finished = tx.Browse(tx.Queue(name), &cursor, message.Selector{}, func(m *Stored) bool {
				ids = append(ids, m.Header.ID)
				return true
			})
		}))
	}
	return ids
}

func headerOf(e message.Entry) (h message.Header) {
	if err := e.Record.Decode(&h); err != nil {
		panic(err)
	}
	return h
}

// expect takes all that is deliverable, and checks it against ids, each followed by # and its attempt.
func (r *rig) expect(c *Consumer, want string) []message.Delivery {
	r.t.Helper()
	got := r.take(c, 100)
	var words []string
	for _, d := range got {
		words = append(words, fmt.Sprintf("%s#%d", headerOf(d.Entry).ID, d.Attempts))
	}
	if text := strings.Join(words, " "); text != want {
		r.t.Fatalf("delivered %q, want %q", text, want)
	}
	return got
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}
