package channel

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/test/rig"
	"github.com/postroad-mq/postroad/transfer"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // these tests mostly wait
	goleak.VerifyTestMain(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// eventually waits until state returns "".
func eventually(t testing.TB, state func() string) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		if last := state(); last == "" {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %s", last)
		}
	}
}

func unless(ok bool, format string, args ...any) string {
	if ok {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// A world is a network of hq, which listens, and shop, which dials it.
type world struct {
	t       testing.TB
	dir, hq string
}

func newWorld(t testing.TB) *world { return &world{t, t.TempDir(), rig.Address()} }

// network returns the network with these channel keys and further top-level lines.
func (w *world) network(keys string, lines ...string) *plan.Network {
	return w.load(fmt.Sprintf("nodes:\n  hq: {listen: %q}\n  shop: {}\nchannels:\n  - {from: shop, to: hq, %s}\n%s\n",
		w.hq, keys, strings.Join(lines, "\n")))
}

func (w *world) load(text string) *plan.Network {
	path := filepath.Join(w.dir, "network.yaml")
	if err := os.WriteFile(path, []byte("network: test\n"+text), 0o600); err != nil {
		w.t.Fatal(err)
	}
	network := plan.Open(must(config.Load(path)))
	must(pki.Init(network, 0))
	return network
}

// pair starts both nodes.
func pair(t testing.TB, keys string) (shop, hq *site) {
	w := newWorld(t)
	network := w.network(keys)
	hq = newSite(t, "hq").start(network)
	return newSite(t, "shop").start(network), hq
}

// A site is a real unit and a real manager, with the least of a node around them.
// A queue named capped holds 10 messages, and a message with the type "bad" is refused.
type site struct {
	t       testing.TB
	name    string
	unit    *queue.Unit
	manager atomic.Pointer[Manager]
	ids     *message.IDs

	announced atomic.Int32 // bodies whose part was open by then

	mu     sync.Mutex
	events []event.Event
}

func newSite(t testing.TB, name string) *site {
	s := &site{t: t, name: name, ids: message.NewIDs()}
	s.unit = must(queue.Open(queue.Options{
		Node: name, Name: "default", Dir: t.TempDir(), DeadQueue: plan.SysDead, Host: s, Memory: &queue.Memory{},
		Log: slog.New(slog.DiscardHandler),
	}))
	t.Cleanup(func() {
		s.stop()
		if err := s.unit.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func (s *site) open(network *plan.Network) *Manager {
	m := must(Open(Options{Network: network, Self: s.name, Identity: must(pki.Load(network, s.name)), Host: s, Expect: s.announce,
		VersionsDir: filepath.Join(s.t.TempDir(), "versions")}))
	s.manager.Store(m)
	return m
}

func (s *site) announce(_ string, e transfer.Expected) {
	if f := e.Spool.Follow(e.Peer, e.Header.Hash.String()); f != nil {
		f.Close()
		s.announced.Add(1)
	}
}

func (s *site) start(network *plan.Network) *site {
	s.open(network).Start()
	return s
}

func (s *site) stop() {
	if m := s.m(); m != nil {
		m.Close()
	}
}

func (s *site) m() *Manager { return s.manager.Load() }

func (s *site) Limits(string) queue.Limits           { return queue.Limits{MaxTransientBytes: 64 << 20} }
func (s *site) Route(*queue.Tx, string) *queue.Queue { return nil }
func (s *site) Greeted(string, Hello)                {}
func (s *site) Changed(string)                       {}

func (s *site) Policy(name queue.Name) queue.Policy {
	policy := queue.Policy{AckTimeout: time.Minute}
	if name.Kind == queue.Local && name.Queue == "capped" {
		policy.MaxMessages = 10
	}
	return policy
}

func (s *site) Sendable(f *queue.Flow) {
	if m := s.m(); m != nil {
		m.Sendable(f)
	}
}

func (s *site) Event(e event.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, e)
}

func (s *site) Flows(peer string) []*queue.Flow {
	return slices.DeleteFunc(s.unit.Flows(), func(f *queue.Flow) bool { return f.Via() != peer })
}

func (s *site) Intake(peer string, id queue.FlowID) (*queue.Intake, error) {
	if id.To == "nowhere" {
		return nil, fault.New(fault.NotFound, "no such unit")
	}
	return s.unit.Intake(peer, id, sink(id.To)), nil
}

func (s *site) Answer(ctx context.Context, _, name string, request []byte) ([]byte, error) {
	switch name {
	case "echo":
		return request, nil
	case "hang":
		<-ctx.Done()
	}
	return nil, fault.New(fault.Denied, "%s says no", s.name)
}

type sink string

func (name sink) Choose(tx *queue.Tx, m *queue.Incoming) (*queue.Queue, queue.Step, error) {
	if m.Header.Type == "bad" {
		return nil, 0, fault.New(fault.Denied, "bad type")
	}
	return tx.Queue(queue.Name{Queue: string(name)}), queue.StepDelivery, nil
}

func (sink) Store(tx *queue.Tx, q *queue.Queue, m *queue.Incoming) { tx.Append(q, &m.Entry, &m.Header) }

func sendQueue(via, to string) queue.Name { return queue.Name{Kind: queue.Send, Queue: to, Via: via} }

// put appends a message for each body to a send queue, and returns the header of the last.
func (s *site) put(via, to string, h message.Header, bodies ...[]byte) message.Header {
	for _, body := range bodies {
		h.ID, h.Origin, h.Size = s.ids.Next(), s.name, int64(len(body))
		var pin *spool.Pin
		h.Spooled = len(body) > message.MaxInline
		if h.Spooled {
			part := must(s.unit.Spool().Part(spool.Client, h.ID))
			must(part.WriteAt(body, 0))
			pin = must(part.Finish(h.Size, message.Hash{}))
			h.Hash, body = pin.Hash, nil
		}
		entry := message.Entry{Record: must(message.Encode(&h, body))}
		if err := s.unit.Update(func(tx *queue.Tx) error {
			tx.Append(tx.Queue(sendQueue(via, to)), &entry, &h)
			return nil
		}, nil); err != nil {
			s.t.Error(err)
		}
		pin.Release()
	}
	return h
}

// take consumes n messages, and passes each to see with its body.
func (s *site) take(from string, n int, see func(e *message.Entry, body []byte)) {
	s.t.Helper()
	c := must(must(s.unit.Queue(queue.Name{Queue: from})).Consume(message.Selector{}))
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for granted := 0; n > 0; {
		more := min(n, 1000) - granted
		c.Grant(more)
		batch, err := c.Next(ctx)
		if err != nil {
			s.t.Fatalf("%d messages did not come to %s@%s: %v; channels: %+v", n, from, s.name, err, s.m().Status())
		}
		granted += more - len(batch.Deliveries)
		var tags []uint64
		for _, d := range batch.Deliveries {
			body := d.Record.Body()
			if h := new(message.Header); len(body) == 0 && d.Record.Decode(h) == nil && h.Spooled {
				file := must(c.Open(d.Tag))
				body = must(io.ReadAll(file))
				file.Close()
			}
			see(&d.Entry, body)
			tags, n = append(tags, d.Tag), n-1
		}
		c.Settle(tags, message.Ack, "", nil)
	}
}

// expect consumes exactly these bodies, in order.
func (s *site) expect(from string, bodies ...[]byte) {
	s.t.Helper()
	i := 0
	s.take(from, len(bodies), func(_ *message.Entry, body []byte) {
		if !bytes.Equal(body, bodies[i]) {
			s.t.Fatalf("message %d of %s is %.20q (%d bytes), not %.20q (%d)", i, from, body, len(body), bodies[i], len(bodies[i]))
		}
		i++
	})
}

func (s *site) expectDead(n int, reason string) {
	s.t.Helper()
	for n > 0 {
		s.take(plan.SysDead, 1, func(e *message.Entry, _ []byte) {
			if e.For != "" { // a notice to the origin, which this site cannot route
				return
			}
			n--
			if !strings.Contains(e.Dead, reason) {
				s.t.Errorf("dead because %q, want %q", e.Dead, reason)
			}
		})
	}
}

func (s *site) stats(name queue.Name) (stats queue.Stats) {
	s.unit.ViewIfOpen(func(tx *queue.ReadTx) { stats = tx.Stats(tx.Queue(name)) })
	return stats
}

func (s *site) waitSent(via string) {
	s.t.Helper()
	eventually(s.t, func() string { return unless(len(s.Flows(via)) == 0, "%s still holds messages", s.name) })
}

func (s *site) waitBlocked(via, to, reason string) {
	s.t.Helper()
	eventually(s.t, func() string {
		got := s.stats(sendQueue(via, to)).Blocked
		return unless(strings.Contains(got, reason), "%s is blocked by %q, not %q", to, got, reason)
	})
}

func (s *site) row() admin.Channel { return s.m().Status()[0] }

// waitFor waits until the site's first channel has this state, with text in its last error.
func (s *site) waitFor(state State, text string) {
	s.t.Helper()
	eventually(s.t, func() string {
		row := s.row()
		return unless(s.m().State(row.Peer) == state && strings.Contains(row.LastError, text),
			"%s wants %s and %q, and has %+v", s.name, state, text, row)
	})
}

func (s *site) count(kind event.Kind, text string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.events {
		if e.Kind == kind && strings.Contains(e.Text, text) {
			n++
		}
	}
	return n
}

func (s *site) session() *session { return s.m().neighbours()[0].session.Load() }

var normal = message.Header{Priority: message.DefaultPriority}

func random(seed byte, size int) []byte {
	b := make([]byte, size)
	must(rand.NewChaCha8([32]byte{seed}).Read(b))
	return b
}

func numbered(n int) (bodies [][]byte) {
	for i := range n {
		bodies = append(bodies, fmt.Appendf(nil, `{"order":%d,"customer":"c-%d","state":"paid","note":"deliver to the back door"}`, i, i%97))
	}
	return bodies
}
