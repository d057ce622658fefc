package replica

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/replica/consensus"
	"github.com/postroad-mq/postroad/internal/replica/copying"
	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/peers"
	"github.com/postroad-mq/postroad/internal/replica/raftlog"
)

const (
	checkpointEvery = 30 * time.Second
	trimEvery       = 100 * time.Millisecond
	// The log keeps what an absent member lacks, up to a tenth of the disk and maxLogBytes. A start reads all of it.
	maxLogBytes = 2 << 30
)

// A run is a member at work, from the opening of its data to the first failure.
type run struct {
	replica *Replica
	ctx     context.Context
	fail    context.CancelCauseFunc
	file    *member.File
	log     *raftlog.Log
	data    *data.Data
	copier  *copying.Copier
	node    *consensus.Node
	users   users // of data, from outside work

	clock   groupClock
	free    atomic.Int64
	wanted  atomic.Uint64        // the oldest entry that some member may lack
	serving atomic.Pointer[Term] // the latest in which the node has started

	lacksBodies atomic.Bool // the last entries could not be admitted, and that has been logged
}

// work returns why the run has ended.
func (r *run) work() error {
	var working sync.WaitGroup
	for _, job := range []func(context.Context) error{r.node.Run, r.copier.CatchUp, r.keepUp, r.trimLog, r.watchOthers} {
		working.Go(func() {
			if err := job(r.ctx); err != nil {
				r.fail(err)
			}
		})
	}
	working.Go(func() { r.copier.Scrub(r.ctx) })
	working.Go(r.offerTerms)
	working.Wait()
	return context.Cause(r.ctx)
}

func (r *run) close() error {
	r.fail(nil)
	r.users.close()
	return errors.Join(r.data.Close(), r.log.Close())
}

func (r *run) receive(ctx context.Context, from string, m *pb.Message) {
	if len(m.GetEntries()) > 0 {
		if m.GetTo() != r.file.State().ID || !r.users.enter() {
			return
		}
		err := r.copier.Admit(ctx, from, m.GetEntries())
		r.users.leave()
		if err != nil {
			if ctx.Err() == nil && !r.lacksBodies.Swap(true) {
				r.replica.opts.Log.Warn("entries have to wait for their bodies", "cause", err)
			}
			return // the leader sends them again
		}
		r.lacksBodies.Store(false)
	}
	r.node.Step(m)
}

func (r *run) report() peers.Report {
	state := r.file.State()
	report := peers.Report{
		ID: state.ID, Roster: state.Roster, Phase: peers.Copying, Free: r.free.Load(), Mended: r.copier.Mended(),
		Clock: r.clock.now(),
	}
	if r.copier.Whole() {
		report.Phase = peers.Ready
	}
	report.LastIndex = r.log.Last()
	report.LastTerm, _ = r.log.Term(report.LastIndex) // 0 while the entry is being replaced
	if r.node.Stalled() {
		report.Trouble = "its disk has stalled"
	}
	if t := r.serving.Load(); t != nil && t.lead.Err() == nil {
		report.Serving, report.Wanted = t.lead.Term, r.wanted.Load()
	}
	return report
}

func (r *run) offerTerms() {
	for {
		select {
		case <-r.ctx.Done():
			return
		case lead := <-r.node.Elected():
			if !r.users.enter() {
				return
			}
			t := newTerm(r, lead)
			select {
			case r.replica.terms <- t:
			case <-lead.Done():
				t.Close(nil)
			}
		}
	}
}

// keepUp does the stores' upkeep, and the checkpoints that let the log be trimmed.
func (r *run) keepUp(ctx context.Context) (err error) {
	upkeep, checkpoint := time.NewTicker(time.Second), time.NewTicker(checkpointEvery)
	defer upkeep.Stop()
	defer checkpoint.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			return nil
		case <-upkeep.C:
			err = r.maintain()
		case <-checkpoint.C:
			err = r.checkpoint()
		case <-r.data.CheckpointDue:
			err = r.checkpoint()
		}
	}
	return err
}

func (r *run) maintain() error {
	free, err := r.data.Maintain()
	if err != nil {
		return err
	}
	r.free.Store(free)
	if offset := time.Duration(r.clock.offset.Load()); offset != r.file.State().ClockOffset {
		return r.file.Update(func(s *member.State) { s.ClockOffset = offset })
	}
	return nil
}

func (r *run) checkpoint() error {
	if r.data.Applied() == r.file.State().Flushed {
		return nil
	}
	flushed, units, err := r.data.Checkpoint()
	if err != nil {
		return err
	}
	return r.file.Update(func(s *member.State) { s.Checkpointed(flushed, units) })
}

func (r *run) trimLog(ctx context.Context) error {
	size, err := durable.DiskSize(r.replica.opts.Dir.Path)
	for err == nil && sleep(ctx, trimEvery) {
		err = r.log.Trim(r.file.State().Flushed, r.wanted.Load(), min(size/10, maxLogBytes))
	}
	return err
}

// watchOthers acts on what the other replicas report.
func (r *run) watchOthers(ctx context.Context) error {
	for sleep(ctx, watchEvery) {
		state := r.file.State()
		if r.replica.isRemoved(state) {
			return errRemoved
		}
		for name, p := range r.replica.mesh.Peers() {
			if p.Roster.Replaces == state.Roster.Group {
				return storedDamage(fmt.Sprintf("`postroad replica recover` at replica %s has replaced its group; stop it, "+
					"move %s aside, and start it empty", name, r.replica.opts.Dir.Path))
			}
		}
		if t := r.serving.Load(); t != nil && t.lead.Err() == nil {
			r.wanted.Store(t.keeper.tend())
		} else if _, leader := r.replica.mesh.Leader(); leader.Roster.Group == state.Roster.Group && leader.Serving >= state.Term {
			r.wanted.Store(leader.Wanted)
			r.clock.follow(leader.Clock, leader.Received)
		}
	}
	return nil
}

// A groupClock is the first leader's wall clock, which each leader passes on. With each machine's own, a failover would
// turn the difference between two clocks into time that has passed, and end lifetimes early.
type groupClock struct{ offset atomic.Int64 }

// clockTolerance is more than a report is usually late by.
const clockTolerance = 500 * time.Millisecond

func (c *groupClock) now() time.Time {
	return time.Now().Round(0).Add(time.Duration(c.offset.Load()))
}

func (c *groupClock) follow(leader, received time.Time) {
	if offset := leader.Sub(received); (offset - time.Duration(c.offset.Load())).Abs() > clockTolerance {
		c.offset.Store(int64(offset))
	}
}

// holdBack makes a new leader's clock the earliest among the members that it hears. Its machine's clock may have jumped
// since it last heard a leader. Too early a clock only fails to count the time in which none led.
func (c *groupClock) holdBack(roster member.Roster, others map[string]peers.Peer) {
	for _, p := range others {
		if roster.Has(p.ID) && !p.Clock.IsZero() && p.Clock.Sub(p.Received) < time.Duration(c.offset.Load()) {
			c.follow(p.Clock, p.Received)
		}
	}
}

// users keeps something open while it is in use. Nothing may enter once close has been called.
type users struct {
	mu     sync.Mutex
	closed bool
	inside sync.WaitGroup
}

func (u *users) enter() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.closed {
		u.inside.Add(1)
	}
	return !u.closed
}

func (u *users) leave() { u.inside.Done() }

func (u *users) close() {
	u.mu.Lock()
	u.closed = true
	u.mu.Unlock()
	u.inside.Wait()
}
