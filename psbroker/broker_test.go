package psbroker

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // these tests mostly wait
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent())
}

const patience = 30 * time.Second

// A site is one broker, hq, on a real unit. Its channels start down.
type site struct {
	*Broker
	t      testing.TB
	dir    string
	plan   *plan.Network
	unit   *queue.Unit
	calls  *call.Exchange
	up     sync.Map                                                // the neighbours whose channels are up
	answer func(peer, name string, request []byte) ([]byte, error) // for them, if set
	ids    *message.IDs
	mu     sync.Mutex
	events []event.Event
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newSite starts hq. The network file is a star around it, with more after its line under `nodes`.
func newSite(t testing.TB, more string) *site {
	s := &site{t: t, dir: t.TempDir(), ids: message.NewIDs()}
	s.plan = s.load(more)
	s.open()
	t.Cleanup(s.close)
	return s
}

func (s *site) load(more string) *plan.Network {
	t := s.t
	file := filepath.Join(s.dir, "network.yaml")
	must(t, os.WriteFile(file, []byte("network: t\ntopology: star\nhub: hq\nnodes:\n  hq: {listen: 127.0.0.1:1}\n"+more), 0o600))
	loaded, err := config.Load(file)
	must(t, err)
	return plan.Open(loaded)
}

func (s *site) open() {
	h := host{s}
	s.calls = call.NewExchange("hq", h, h)
	s.Broker = New(Options{
		Network: s.plan, Self: "hq", Units: h, Channels: h, Calls: s.calls, Router: h, Record: h.Event,
		CheckArrival: func(*queue.Incoming) error { return nil },
	})
	var err error
	s.unit, err = queue.Open(queue.Options{
		Node: "hq", Name: plan.DefaultUnit, Dir: s.dir, DeadQueue: plan.SysDead, Host: host{s}, Memory: &queue.Memory{},
		Log: slog.New(slog.DiscardHandler),
	})
	must(s.t, err)
	must(s.t, s.Start())
}

func (s *site) close() {
	s.Close()
	must(s.t, s.unit.Close())
}

func (s *site) restart() {
	s.close()
	s.open()
}

type host struct{ *site }

func (h host) Limits(unit string) queue.Limits {
	return queue.Limits{MaxBytes: h.plan.Unit(unit).MaxBytes, MaxTransientBytes: 1 << 20}
}
func (host) Route(*queue.Tx, string) *queue.Queue { return nil }
func (host) Sendable(*queue.Flow)                 {}
func (h host) Get(string) (*queue.Unit, error)    { return h.unit, nil }
func (h host) All() []*queue.Unit                 { return []*queue.Unit{h.unit} }
func (host) Wake(string)                          {}
func (host) Connect(context.Context, string)      {}
func (host) NextHop(node string) (string, bool)   { return node, true }
func (host) Behind(node, peer string) bool        { return node == peer }

func (h host) State(peer string) channel.State {
	if _, up := h.up.Load(peer); up {
		return channel.Up
	}
	return channel.Down
}

func (h host) Call(_ context.Context, peer, name string, request []byte) ([]byte, error) {
	if h.answer == nil {
		return nil, fault.Closed
	}
	return h.answer(peer, name, request)
}

// connect brings the channel to a neighbour up or down.
func (s *site) connect(peer string, up bool) {
	s.up.Delete(peer)
	if up {
		s.up.Store(peer, true)
	}
	s.Changed(peer)
}

// owed returns the messages that wait for a neighbour, in its send queue and in the log.
func (s *site) owed(peer string) (messages int64) {
	for { // until no publication has moved to the queue between the two looks
		queued := s.held(shareOf(peer)).Messages
		messages = queued
		s.Unsent().EachBacklog(func(q *queue.Queue, b Backlog) {
			if q.Name() == shareOf(peer) {
				messages += b.Messages
			}
		})
		if s.held(shareOf(peer)).Messages == queued {
			return messages
		}
	}
}

func (s *site) consumers() []admin.Consumer { return s.groups.List() }

func (host) Place(tx *queue.Tx, to *plan.Destination, _ *message.Header) *queue.Queue {
	return tx.Queue(queue.Name{Queue: to.Address.Queue})
}

func (h host) Forward(tx *queue.Tx, to *plan.Destination, e message.Entry, header message.Header) error {
	tx.Append(h.Place(tx, to, &header), &e, &header)
	return nil
}

func (h host) Event(e event.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, e)
}

// said reports whether an event has mentioned text.
func (s *site) said(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.events, func(e event.Event) bool { return strings.Contains(e.Text, text) })
}

// publish does what a session does, and does not wait for the commit unless done does.
func (s *site) publish(h message.Header, body []byte, done func(error)) error {
	l, err := s.Log(h.Topic)
	if err != nil {
		return err
	}
	h.ID, h.Origin, h.PutAt, h.Size = s.ids.Next(), "hq", time.Now(), int64(len(body))
	record, err := message.Encode(&h, body)
	if err != nil {
		return err
	}
	return l.Unit().Update(func(tx *queue.Tx) error {
		load := queue.LoadOf(&h, len(record))
		q, err := l.Choose(tx, &h, load)
		if err == nil {
			err = tx.Admit(q, load, queue.StepPut)
		}
		if err == nil {
			l.Publish(tx, &message.Entry{Record: record}, &h)
		}
		return err
	}, done)
}

func (s *site) try(h message.Header, body string) error {
	return errors.Join(s.publish(h, []byte(body), nil), s.unit.Sync(context.Background()))
}

// pub publishes and waits for the confirmation.
func (s *site) pub(topic string, bodies ...string) {
	s.t.Helper()
	for _, body := range bodies {
		must(s.t, s.publish(message.Header{Topic: topic}, []byte(body), nil))
	}
	must(s.t, s.unit.Sync(context.Background()))
}

type consumer interface {
	Grant(int)
	Probe()
	Next(context.Context) (message.Batch, error)
	Settle([]uint64, message.Outcome, string, func(error))
	Close()
}

func (s *site) sub(from message.From, patterns ...string) *Subscriber {
	s.t.Helper()
	sub, err := s.Subscribe(patterns, message.Start{From: from})
	must(s.t, err)
	s.t.Cleanup(sub.Close)
	return sub
}

func (s *site) join(group string, from message.From, patterns ...string) *Member {
	s.t.Helper()
	m, err := s.Join(JoinRequest{Name: group, Patterns: patterns, Start: message.Start{From: from}})
	must(s.t, err)
	s.t.Cleanup(m.Close)
	return m
}

func next(t testing.TB, c consumer) message.Batch {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	batch, err := c.Next(ctx)
	must(t, err)
	return batch
}

// drain acknowledges all that c can get now, and returns the bodies and how many it was told it missed.
func drain(t testing.TB, c consumer) (bodies []string, missed int64) {
	t.Helper()
	for before := -1; before < len(bodies); {
		before = len(bodies)
		c.Grant(queue.MaxPrefetch)
		c.Probe()
		for drained := false; !drained; {
			batch := next(t, c)
			for _, d := range batch.Deliveries {
				bodies = append(bodies, string(d.Record.Body()))
				c.Settle([]uint64{d.Tag}, message.Ack, "", nil)
			}
			drained, missed = batch.Drained, missed+batch.Missed
		}
	}
	return bodies, missed
}

func expect(t testing.TB, c consumer, want ...string) {
	t.Helper()
	if got, missed := drain(t, c); !slices.Equal(got, want) || missed != 0 {
		t.Fatalf("got %d: %.20q and missed %d, want %d: %.20q", len(got), got[:min(len(got), 20)], missed, len(want), want[:min(len(want), 20)])
	}
}

func until(t testing.TB, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !met(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (s *site) held(name queue.Name) (load queue.Load) {
	must(s.t, s.unit.View(func(tx *queue.ReadTx) { load = tx.Held(tx.Queue(name)) }))
	return load
}

func logOf(match string) queue.Name { return queue.Name{Kind: queue.Topic, Queue: match} }

// numbered returns n bodies of 1 KiB.
func numbered(n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprintf("%-1024d", i))
	}
	return bodies
}

func (h host) Policy(name queue.Name) queue.Policy { return h.site.Policy(name) }
