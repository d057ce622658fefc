package consensus

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/store"
)

// maxHandover is how long a successor may take to be elected. After that the leader steps down without one.
const maxHandover = time.Second

// A Lead is one term in which this member leads. Once it has ended, nothing more is proposed in its name, and the
// member gives way to another. It is safe for concurrent use.
type Lead struct {
	Term uint64

	node *Node
	done chan struct{}
	left chan struct{} // closed when Raft no longer leads in this term

	// The node's lock guards these.
	began       time.Time
	lease       *time.Timer          // ends the lead, even if the node is stuck or the process was frozen
	heard       map[uint64]time.Time // when each member last answered
	established bool
	commits     []chan struct{} // of the proposals that are not applied yet, in order
	reads       map[uint64]chan struct{}
	lastRead    uint64
	successor   uint64
	handedOver  time.Time

	ending    sync.Mutex // guards this group
	cause     error
	beforeEnd []func()
}

func newLead(n *Node) *Lead {
	l := &Lead{
		Term: n.term, node: n, done: make(chan struct{}), left: make(chan struct{}), began: time.Now(),
		heard: map[uint64]time.Time{}, reads: map[uint64]chan struct{}{},
	}
	l.lease = time.AfterFunc(leaseTime, func() { l.End(errors.New("a majority of the replicas has not answered for a second")) })
	return l
}

// Done is closed when the lead has ended.
func (l *Lead) Done() <-chan struct{} { return l.done }

// Err returns nil while the lead lasts, and after that store.ErrDeposed with the cause.
func (l *Lead) Err() error {
	select {
	case <-l.done:
		return l.cause
	default:
		return nil
	}
}

// BeforeEnd has f called just before the lead ends and its commits fail, or now if it has. f must not block.
func (l *Lead) BeforeEnd(f func()) {
	l.ending.Lock()
	defer l.ending.Unlock()
	if l.cause != nil {
		f()
		return
	}
	l.beforeEnd = append(l.beforeEnd, f)
}

// End ends the lead, unless it has ended. It does not block.
func (l *Lead) End(cause error) {
	l.ending.Lock()
	defer l.ending.Unlock()
	if l.cause != nil {
		return
	}
	l.cause = fmt.Errorf("%w: %s", store.ErrDeposed, cause.Error())
	for _, f := range l.beforeEnd {
		f()
	}
	close(l.done)
}

// Leave ends the lead, and returns once another member has taken over or none would. successor may be 0 for whichever
// is least behind. This member does not stand for election during rest.
func (l *Lead) Leave(cause error, successor uint64, rest time.Duration) {
	n := l.node
	n.do(func() {
		l.successor, n.quietUntil = successor, time.Now().Add(rest)
		l.End(cause)
		if n.lead == l {
			l.giveWay()
		}
	})
	<-l.left
}

// whileLeading runs f under the node's lock, unless the lead has ended.
func (l *Lead) whileLeading(f func(*raft.RawNode)) {
	l.node.do(func() {
		if l.Err() == nil {
			f(l.node.raw)
		}
	})
}

func (l *Lead) await(answer <-chan struct{}) error {
	select {
	case <-answer:
		return nil
	case <-l.done:
		return l.Err()
	}
}

// Commit returns when an entry is synced on a majority and applied here. After an error it may still be, later.
func (l *Lead) Commit(data []byte) error {
	applied := make(chan struct{})
	l.whileLeading(func(raw *raft.RawNode) {
		if err := raw.Propose(data); err != nil {
			l.End(err)
			return
		}
		l.commits = append(l.commits, applied)
	})
	return l.await(applied)
}

// applied takes each entry of the term. Only this lead has proposed any, so they come in the order of its commits.
func (l *Lead) applied(e *pb.Entry) {
	if !l.established {
		l.established = true
		select {
		case <-l.node.elected: // an earlier one, which has ended
		default:
		}
		l.node.elected <- l
	}
	if e.GetType() == pb.EntryNormal && len(e.GetData()) > 0 {
		close(l.commits[0])
		l.commits = l.commits[1:]
	}
}

// Confirm returns nil if a majority still follows this lead after the call began. It writes nothing.
func (l *Lead) Confirm() error {
	confirmed := make(chan struct{})
	l.whileLeading(func(raw *raft.RawNode) {
		l.lastRead++
		l.reads[l.lastRead] = confirmed
		raw.ReadIndex(binary.BigEndian.AppendUint64(nil, l.lastRead))
	})
	return l.await(confirmed)
}

func (l *Lead) confirmed(request []byte) {
	number := binary.BigEndian.Uint64(request)
	if waiting := l.reads[number]; waiting != nil {
		close(waiting)
		delete(l.reads, number)
	}
}

// A Standing is how far the members have come, as their leader knows it.
type Standing struct {
	Roster    member.Roster
	Committed uint64
	Stored    map[uint64]uint64 // the last entry that each member is known to have
	Stranded  map[uint64]bool   // the members whose next entry has been trimmed
	Silent    map[uint64]bool   // the others that do not answer
}

// Standing is empty once the lead has ended.
func (l *Lead) Standing() (s Standing) {
	l.whileLeading(func(raw *raft.RawNode) {
		s = Standing{l.node.roster, raw.BasicStatus().GetCommit(), map[uint64]uint64{}, map[uint64]bool{}, map[uint64]bool{}}
		first := l.node.opts.Log.First()
		raw.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
			s.Stored[id], s.Stranded[id] = p.Match, p.Next < first
			s.Silent[id] = id != l.node.id && l.silence(id) > 2*leaseTime
		})
	})
	return s
}

// ChangeMembers proposes a change to a roster. It comes to nothing if that is not the latest, or another is under way.
func (l *Lead) ChangeMembers(roster member.Roster, change *pb.ConfChange) {
	l.whileLeading(func(raw *raft.RawNode) {
		if roster.Index != l.node.roster.Index {
			return
		}
		if err := raw.ProposeConfChange(change); err != nil {
			l.End(err)
		}
	})
}

func (l *Lead) tick(stalled bool) {
	if stalled {
		l.End(fmt.Errorf("its disk has stalled for %s", maxStall))
	}
	if l.Err() != nil {
		l.giveWay()
	} else if l.lease.Stop() {
		l.lease.Reset(l.leaseLeft())
	}
}

func (l *Lead) leaseLeft() time.Duration {
	var silences []time.Duration
	for _, m := range l.node.roster.Voters() {
		if m.ID != l.node.id {
			silences = append(silences, l.silence(m.ID))
		}
	}
	needed := l.node.roster.Majority() - 1
	if needed == 0 {
		return time.Hour // no other member can be elected
	}
	slices.Sort(silences)
	return leaseTime - silences[needed-1]
}

func (l *Lead) silence(id uint64) time.Duration {
	if at, ok := l.heard[id]; ok {
		return time.Since(at)
	}
	return time.Since(l.began)
}

// giveWay has a successor elected, or else steps down. A term runs one node, so even a sole voter needs a new one.
func (l *Lead) giveWay() {
	n := l.node
	if l.handedOver.IsZero() {
		l.handedOver = time.Now()
		if successor := l.chooseSuccessor(); successor != 0 {
			n.raw.TransferLeader(successor)
			return
		}
	} else if time.Since(l.handedOver) < maxHandover {
		return
	}
	// Raft has no call for this. Any member may go on to a later term at any time.
	n.step(&pb.Message{Type: pb.MsgAppResp.Enum(), From: new(n.id), To: new(n.id), Term: new(l.Term + 1)})
}

func (l *Lead) chooseSuccessor() (best uint64) {
	if l.successor != 0 {
		return l.successor
	}
	var furthest uint64
	l.node.raw.WithProgress(func(id uint64, kind raft.ProgressType, p tracker.Progress) {
		if id != l.node.id && kind == raft.ProgressTypePeer && l.silence(id) < leaseTime/2 && p.Match > furthest {
			best, furthest = id, p.Match
		}
	})
	return best
}
