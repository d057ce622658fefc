package consensus

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/wake"
)

// A worker does what Raft asks of the disk, in order. It takes all that has gathered at once.
type worker struct {
	wake      wake.Signal
	busySince atomic.Pointer[time.Time] // nil while it is idle

	mu     sync.Mutex
	queued []*pb.Message
}

func newWorker() *worker { return &worker{wake: wake.New()} }

func (w *worker) add(m *pb.Message) {
	w.mu.Lock()
	w.queued = append(w.queued, m)
	w.mu.Unlock()
	w.wake.Notify()
}

func (w *worker) take() []*pb.Message {
	w.mu.Lock()
	defer w.mu.Unlock()
	queued := w.queued
	w.queued = nil
	return queued
}

func (w *worker) busyFor() time.Duration {
	if since := w.busySince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// run also calls upkeep, once a second.
func (w *worker) run(ctx context.Context, work func([]*pb.Message) error, upkeep func() error) (err error) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			return errStopped
		case <-tick.C:
			w.busySince.Store(new(time.Now()))
			err = upkeep()
		case <-w.wake:
			w.busySince.Store(new(time.Now()))
			err = work(w.take())
		}
		w.busySince.Store(nil)
	}
	return err
}

// store syncs a vote and entries, and only then gives the answers that depend on them.
func (n *Node) store(messages []*pb.Message) error {
	state := n.opts.File.State()
	term, vote := state.Term, state.Vote
	var entries []*pb.Entry
	for _, m := range messages {
		if m.Term != nil {
			term, vote = m.GetTerm(), m.GetVote()
		}
		if more := m.GetEntries(); len(more) > 0 {
			replaced := func(e *pb.Entry) bool { return e.GetIndex() >= more[0].GetIndex() }
			entries = append(slices.DeleteFunc(entries, replaced), more...)
		}
	}
	if term != state.Term || vote != state.Vote {
		if err := n.opts.File.Update(func(s *member.State) { s.Term, s.Vote = term, vote }); err != nil {
			return err
		}
	}
	if len(entries) > 0 {
		if err := n.opts.Log.Append(entries); err != nil {
			return err
		}
	}
	n.do(func() {
		for _, m := range messages {
			n.respond(m)
		}
	})
	return nil
}

func (n *Node) respond(m *pb.Message) {
	for _, response := range m.GetResponses() {
		if response.GetTo() == n.id {
			n.step(response)
		} else {
			n.opts.Send(response)
		}
	}
}

func (n *Node) apply(messages []*pb.Message) error {
	for _, m := range messages {
		for _, e := range m.GetEntries() {
			if e.GetType() == pb.EntryConfChange {
				if err := n.changeMembers(e); err != nil {
					return err
				}
			}
			if err := n.opts.Apply(e); err != nil {
				return err
			}
			n.do(func() {
				if n.lead != nil && e.GetTerm() == n.lead.Term {
					n.lead.applied(e)
				}
			})
		}
		n.do(func() { n.respond(m) })
	}
	return nil
}

// changeMembers stores the roster before any later entry is applied, so a start finds the two in step.
func (n *Node) changeMembers(e *pb.Entry) error {
	roster, change, err := n.opts.File.State().Roster.After(e)
	if err != nil {
		return err
	}
	if err := n.opts.File.Update(func(s *member.State) { s.Roster = roster }); err != nil {
		return err
	}
	n.do(func() {
		n.roster = roster
		n.raw.ApplyConfChange(change)
	})
	return nil
}
