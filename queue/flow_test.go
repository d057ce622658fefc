package queue

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
)

var toShop = Name{Kind: Send, Queue: "orders@shop", Via: "shop"}

type ordersSink struct{}

func (ordersSink) Choose(tx *Tx, _ *Incoming) (*Queue, Step, error) {
	return tx.Queue(orders), StepDelivery, nil
}
func (ordersSink) Store(tx *Tx, q *Queue, m *Incoming) { tx.Append(q, &m.Entry, &m.Header) }

// A hop carries the one flow of a sender to a receiver, as a channel would.
type hop struct {
	from, to *rig
	flow     *Flow
	intake   *Intake
	stored   uint64 // the last number that the receiver has synced in this session
}

// connect starts a session, and reports whether there is anything to send.
func (h *hop) connect() bool {
	if h.flow != nil {
		h.flow.Detach()
	}
	h.flow, h.stored = nil, 0
	flows := h.from.Flows()
	if len(flows) == 0 {
		return false
	}
	h.flow, h.intake = flows[0], h.to.Intake("hq", flows[0].ID(), ordersSink{})
	answer := make(chan []Mark, 1)
	h.intake.Marks(h.flow.Epochs(), func(marks []Mark, _ error) { answer <- marks })
	h.flow.Resume(<-answer)
	return true
}

// offered takes what the flow offers now: records of up to maxBytes together, or else the first.
func (h *hop) offered(maxBytes int) (out []Outgoing) {
	h.flow.ReadWhile(func(m Outgoing) bool {
		maxBytes -= len(m.Record)
		if maxBytes < 0 && len(out) > 0 {
			return false
		}
		m.Record = slices.Clone(m.Record)
		out = append(out, m)
		return true
	})
	return out
}

// read waits, as a channel does, for Sendable whenever the flow offers nothing yet.
func (h *hop) read(maxBytes int) []Outgoing {
	for h.flow.Unread() > 0 {
		if out := h.offered(maxBytes); len(out) > 0 || h.flow.Unread() == 0 {
			return out
		}
		select {
		case <-h.from.sendable:
		case <-time.After(20 * time.Second):
			h.from.t.Fatal("the flow has more to send, and never says so")
		}
	}
	return nil
}

// send hands over a batch. Unless it waits, the receiver may not have synced it yet.
func (h *hop) send(maxBytes int, wait bool) bool {
	var in []Incoming
	for _, m := range h.read(maxBytes) {
		in = append(in, Incoming{Position: m.Position, Entry: m.Entry, Header: headerOf(m.Entry)})
	}
	if len(in) == 0 {
		return false
	}
	done := make(chan error, 1)
	_, err := h.intake.Accept(in, func(err error) { done <- err })
	h.to.must(err)
	if wait {
		h.to.must(<-done)
		h.stored = in[len(in)-1].Seq
	}
	return true
}

func (h *hop) flush() {
	if h.connect() {
		for h.send(1<<20, true) {
			h.flow.Ack(h.stored)
		}
	}
	h.from.quiesce()
	equal(h.from.t, "messages left to send", h.from.stats(toShop).Messages, 0)
}

func TestFlowDeliversOnceInOrder(t *testing.T) {
	for seed := range uint64(*seeds+1) / 2 {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			h := &hop{from: newRig(t, func(r *rig) { r.maxCached = 0 }), to: newRig(t)}
			var want, got []string
			for range 150 {
				switch n := random.IntN(40); {
				case n < 10:
					headers := make([]message.Header, 1+random.IntN(8))
					for i := range headers {
						headers[i].ID = fmt.Sprint("m", len(want))
						want = append(want, headers[i].ID)
					}
					h.from.put(toShop, headers...)
				case n < 14 || h.flow == nil:
					h.connect()
				case n < 28:
					h.send(random.IntN(200), n < 25)
				case n < 35:
					h.flow.Ack(h.stored)
				case n < 38:
					got = append(got, h.to.drain(orders)...)
				default:
					pick(random, []*rig{h.from, h.to}).crash()
					h.connect()
				}
			}
			h.flush()
			equal(t, "delivered", strings.Join(append(got, h.to.drain(orders)...), " "), strings.Join(want, " "))
			equal(t, "resets", strings.Join(h.from.said(event.PeerReset), "\n"), "")
		})
	}
}

func TestRestoredSenderRepeatsNothing(t *testing.T) {
	h := &hop{from: newRig(t), to: newRig(t)}
	h.from.put(toShop, message.Header{ID: "old"})
	h.from.must(h.from.Close())
	backup := t.TempDir()
	h.from.must(os.CopyFS(backup, os.DirFS(h.from.dir)))
	h.from.start()
	h.from.put(toShop, message.Header{ID: "later"})
	h.flush()

	h.from.dir = backup
	h.from.restart(0)
	h.from.put(toShop, message.Header{ID: "new"})
	h.flush()
	equal(t, "delivered", strings.Join(h.to.drain(orders), " "), "old later new")
}

func TestWipedReceiverIsReported(t *testing.T) {
	h := &hop{from: newRig(t), to: newRig(t)}
	h.from.put(toShop, message.Header{ID: "old"})
	h.flush()
	h.to = newRig(t)
	h.from.put(toShop, message.Header{ID: "new"})
	h.flush()
	equal(t, "delivered", strings.Join(h.to.drain(orders), " "), "new")
	equal(t, "resets", len(h.from.said(event.PeerReset)), 1)
}

func TestMessageThatExpiresUnsentIsCounted(t *testing.T) {
	h := &hop{from: newRig(t), to: newRig(t)}
	h.from.put(toShop, message.Header{ID: "short", TTL: time.Minute}, message.Header{ID: "long"})
	h.connect()
	h.from.quiesce()
	h.from.must(h.from.View(func(*ReadTx) { h.from.skip(time.Hour) }))
	h.send(1<<20, true)
	h.flow.Ack(h.stored)
	equal(t, "delivered", strings.Join(h.to.drain(orders), " "), "long")
	equal(t, "counts", h.from.stats(toShop).Counts, Counts{In: 2, Out: 1, Expired: 1})
}

func TestSentMessagesStayBoundAfterCrash(t *testing.T) {
	h := &hop{from: newRig(t), to: newRig(t)}
	for range 3 {
		h.from.must(h.from.fill(toShop, sendAhead, message.Header{}, nil))
	}
	h.connect()
	sent := 0
	for sent <= sendAhead {
		sent += len(h.read(50_000))
	}
	h.from.crash()
	var cursor Cursor
	bound := 0
	for finished := false; !finished; {
		h.from.must(h.from.View(func(tx *ReadTx) {
			finished = tx.Browse(tx.Queue(toShop), &cursor, message.Selector{}, func(m *Stored) bool {
				if m.Bound {
					bound++
				}
				return true
			})
		}))
	}
	if bound < sent || bound > sent+sendAhead {
		t.Fatalf("%d messages are bound after %d were sent", bound, sent)
	}
}

// holdCommitter keeps the committer from its next turn until release is called.
func (r *rig) holdCommitter() (release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	r.must(r.Update(func(*Tx) error { return nil }, func(error) {
		close(held)
		<-released
	}))
	<-held
	return func() { close(released) }
}

func TestExpiryDuringAReadSkipsNoOtherMessage(t *testing.T) {
	h := &hop{from: newRig(t), to: newRig(t)}
	h.from.put(toShop, message.Header{ID: "brief", TTL: time.Hour})
	h.from.put(toShop, message.Header{ID: "first"}, message.Header{ID: "second"})
	h.connect()
	h.from.quiesce()
	release := h.from.holdCommitter() // so that the flow comes to the message before its timer does
	h.from.must(h.from.View(func(*ReadTx) { h.from.skip(2 * time.Hour) }))
	var ids []string
	for _, m := range h.offered(1 << 20) {
		ids = append(ids, headerOf(m.Entry).ID)
	}
	release()
	equal(t, "read", strings.Join(ids, " "), "first second")
}

func TestFlowPassesAMovedMessageOnlyOnceTheMoveIsSynced(t *testing.T) {
	h := &hop{from: newRig(t), to: newRig(t)}
	h.from.put(toShop, message.Header{ID: "moved"}, message.Header{ID: "stays"})
	h.connect()
	h.from.quiesce()
	release := h.from.holdCommitter()
	h.from.must(h.from.Update(func(tx *Tx) error {
		tx.Browse(tx.Queue(toShop), &Cursor{}, message.Selector{ID: "moved"}, func(m *Stored) bool {
			tx.Append(tx.Queue(orders), &m.Entry, &m.Header)
			tx.Remove(m)
			return true
		})
		return nil
	}, nil))
	early := len(h.offered(1 << 20))
	release()
	equal(t, "messages read before the commit", early, 0)
	equal(t, "messages read after it", len(h.read(1<<20)), 1)
}
