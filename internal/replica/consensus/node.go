// Package consensus runs Raft for one member: it stores entries, applies those that are committed, and tells its owner
// when it leads.
//
// Raft sits behind one lock, and whoever steps it passes on what it produced. Two goroutines do the disk's work, so a
// leader syncs an entry while its followers do.
package consensus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/raftlog"
)

const (
	tickEvery      = 50 * time.Millisecond
	heartbeatTicks = 2
	// A leader that has not heard a majority for leaseTime stops. No follower stands for election sooner.
	leaseTime     = time.Second
	electionTicks = int(leaseTime/tickEvery) + 2

	// maxStall is how long the disk may take over one piece of work before the member stops leading.
	maxStall = 5 * time.Second
)

var errStopped = errors.New("the replica is stopping")

// Options describe a Node. Its functions, except Apply, are called under its lock and must not block.
type Options struct {
	File    *member.File
	Log     *raftlog.Log
	Applied uint64 // everything up to this entry is committed and applied, the roster's changes included
	Send    func(*pb.Message)
	// Hold hears of each entry before it is stored, and Apply once it is committed.
	Hold   func(*pb.Entry)
	Apply  func(*pb.Entry) error
	Logger *slog.Logger
}

// A Node is a member at work. It is safe for concurrent use.
type Node struct {
	opts             Options
	id               uint64
	appends, applies *worker
	elected          chan *Lead
	failed           chan error

	mu         sync.Mutex    // guards this group, and the fields of lead
	raw        *raft.RawNode // nil once the node has failed or stopped
	roster     member.Roster
	term       uint64
	leading    bool
	lead       *Lead // while Raft leads, even after it has ended
	quietUntil time.Time
}

// New returns a node that is ready for Run.
func New(opts Options) (n *Node, err error) {
	defer catch(&err)
	state := opts.File.State()
	n = &Node{
		opts: opts, id: state.ID, roster: state.Roster, term: state.Term,
		appends: newWorker(), applies: newWorker(), elected: make(chan *Lead, 1), failed: make(chan error, 1),
	}
	n.raw, err = raft.NewRawNode(&raft.Config{
		ID: state.ID, Storage: storage{opts.Log, state, opts.Applied}, Applied: opts.Applied, Logger: logger{opts.Logger},
		ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks,
		AsyncStorageWrites: true, PreVote: true, CheckQuorum: true, DisableProposalForwarding: true, StepDownOnRemoval: true,
		MaxSizePerMsg: 1 << 20, MaxInflightMsgs: 512, MaxInflightBytes: 16 << 20, MaxCommittedSizePerReady: 8 << 20,
	})
	return n, err
}

// Run works until ctx ends or the disk fails. Any Lead has ended when it returns.
func (n *Node) Run(ctx context.Context) (err error) {
	var working sync.WaitGroup
	defer working.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	working.Go(func() { n.fail(n.appends.run(ctx, n.store, n.opts.Log.Checkpoint)) })
	working.Go(func() { n.fail(n.applies.run(ctx, n.apply, func() error { return nil })) })
	tick := time.NewTicker(tickEvery)
	defer tick.Stop()
	for {
		n.do(n.tick)
		select {
		case <-ctx.Done():
			n.fail(errStopped)
			return nil
		case err := <-n.failed:
			if errors.Is(err, errStopped) {
				return nil
			}
			return err
		case <-tick.C:
		}
	}
}

// Elected gives each Lead, once the member has applied all that earlier leaders committed. It may have ended since.
func (n *Node) Elected() <-chan *Lead { return n.elected }

// Stalled reports whether the disk has been busy with one piece of work for too long.
func (n *Node) Stalled() bool { return max(n.appends.busyFor(), n.applies.busyFor()) > maxStall }

// Step takes a message from another member.
func (n *Node) Step(m *pb.Message) {
	if m.GetTo() != n.id || raft.IsLocalMsg(m.GetType()) || m.GetType() == pb.MsgSnap {
		return
	}
	n.do(func() {
		// A leader names only an entry that this member has acknowledged.
		if last := n.opts.Log.Last(); m.GetType() == pb.MsgHeartbeat && m.GetCommit() > last {
			n.failLocked(fmt.Errorf("%w: its log ends at entry %d, and it once had entry %d, so its folder was put back from a copy",
				member.ErrDamaged, last, m.GetCommit()))
			return
		}
		if n.lead != nil && m.GetTerm() == n.lead.Term && raft.IsResponseMsg(m.GetType()) {
			n.lead.heard[m.GetFrom()] = time.Now()
		}
		n.step(m)
	})
}

func (n *Node) step(m *pb.Message) {
	if err := n.raw.Step(m); err != nil {
		n.opts.Logger.Debug("raft passed over a message", "type", m.GetType(), "cause", err)
	}
}

// do runs f under the lock, unless the node has stopped, and passes on what Raft has then produced.
func (n *Node) do(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.raw == nil {
		return
	}
	var err error
	defer func() {
		if err != nil {
			n.failLocked(err)
		}
	}()
	defer catch(&err)
	f()
	for n.raw != nil && n.raw.HasReady() {
		n.pass(n.raw.Ready())
	}
}

func (n *Node) pass(ready raft.Ready) {
	if ready.SoftState != nil {
		n.leading = ready.RaftState == raft.StateLeader
	}
	if ready.HardState != nil {
		n.term = ready.GetTerm()
	}
	// First, so that no entry of another leader is applied while a Lead lasts.
	if n.lead != nil && (!n.leading || n.term != n.lead.Term) {
		n.lead.End(errors.New("another replica has been elected, or a majority was not heard"))
		close(n.lead.left)
		n.lead = nil
	}
	if n.lead == nil && n.leading {
		n.lead = newLead(n)
	}
	for _, read := range ready.ReadStates {
		if n.lead != nil {
			n.lead.confirmed(read.RequestCtx)
		}
	}
	for _, m := range ready.Messages {
		switch m.GetTo() {
		case raft.LocalAppendThread:
			for _, e := range m.GetEntries() {
				n.opts.Hold(e)
			}
			n.appends.add(m)
		case raft.LocalApplyThread:
			n.applies.add(m)
		default:
			n.opts.Send(m)
		}
	}
}

func (n *Node) tick() {
	stalled := n.Stalled()
	switch {
	case n.lead != nil:
		n.raw.Tick()
		n.lead.tick(stalled)
	case stalled || time.Now().Before(n.quietUntil):
		n.raw.TickQuiesced() //nolint:staticcheck // it is the one way to go on voting without standing
	case n.isSoleVoter() && n.raw.BasicStatus().RaftState == raft.StateFollower:
		if err := n.raw.Campaign(); err != nil {
			n.failLocked(err)
		}
	default:
		n.raw.Tick()
	}
}

func (n *Node) isSoleVoter() bool {
	voters := n.roster.Voters()
	return len(voters) == 1 && voters[0].ID == n.id
}

func (n *Node) fail(err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.raw != nil {
		n.failLocked(err)
	}
}

func (n *Node) failLocked(err error) {
	if n.raw == nil {
		return
	}
	n.raw = nil
	if n.lead != nil {
		n.lead.End(err)
		close(n.lead.left)
		n.lead = nil
	}
	n.failed <- err
}
