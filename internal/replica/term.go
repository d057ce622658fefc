package replica

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/replica/consensus"
	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/internal/store"
)

// restAfterFailure is how long a replica that could not run the node leaves elections to the others.
const restAfterFailure = 3 * time.Second

// A Term is one replica's turn to run the node. It lends the node its stores, as queue.Replicas.
type Term struct {
	// Identity and Starts are what the node's peers see of its data folder. Each term counts as a start.
	Identity, Starts uint64

	run       *run
	lead      *consensus.Lead
	keeper    *keeper
	successor atomic.Uint64
	resigning chan struct{}
}

func newTerm(r *run, lead *consensus.Lead) *Term {
	roster := r.file.State().Roster
	r.clock.holdBack(roster, r.replica.mesh.Peers())
	return &Term{
		Identity: roster.Store, Starts: roster.Starts + lead.Term - firstTerm,
		run: r, lead: lead, keeper: newKeeper(r.replica, lead), resigning: make(chan struct{}, 1),
	}
}

// Serve says that the node has started. The other replicas then relay to it, and empty ones are added.
func (t *Term) Serve() { t.run.serving.Store(t) }

// Done is closed when nothing more can be committed in this term. The node must then be discarded.
func (t *Term) Done() <-chan struct{} { return t.lead.Done() }

// Err returns why the term is done, or nil.
func (t *Term) Err() error { return t.lead.Err() }

// BeforeDone has f called just before the term is done and its commits fail. f must not block.
func (t *Term) BeforeDone(f func()) { t.lead.BeforeEnd(f) }

// Resigning is notified when an operator has asked for a handover. The node should stop cleanly, and close the term.
func (t *Term) Resigning() <-chan struct{} { return t.resigning }

// Close gives the stores back, and the lead to another replica. failure is why the node could not run here, or nil.
func (t *Term) Close(failure error) {
	defer t.run.users.leave()
	if failure != nil {
		t.lead.Leave(failure, 0, restAfterFailure)
	} else {
		t.lead.Leave(errors.New("it has handed over"), t.successor.Load(), 0)
	}
}

// Now returns the time by the group's clock.
func (t *Term) Now() time.Time { return t.run.clock.now() }

func (t *Term) unit(name string) (*data.Unit, error) {
	u, err := t.run.data.Unit(name)
	if err != nil {
		t.fail(err)
		return nil, t.Err()
	}
	return u, nil
}

// fail ends the term, and has the replica open its data again while another leads.
func (t *Term) fail(err error) {
	t.lead.End(err)
	t.run.fail(err)
}

// Store returns the store of a unit, whose commits go through the group.
func (t *Term) Store(unit string) (*store.Store, error) {
	u, err := t.unit(unit)
	if err != nil {
		return nil, err
	}
	return store.OnSharedLog(u.Engine, unitLog{t, u}), nil
}

// Spool returns the spool of a unit. It keeps the bodies that referenced claims too, until giveBack is called.
func (t *Term) Spool(unit string, referenced func(message.Hash) bool) (s *spool.Spool, giveBack func(), err error) {
	u, err := t.unit(unit)
	if err != nil {
		return nil, nil, err
	}
	return u.Spool, u.LendSpool(referenced), nil
}

// unitLog is the store.SharedLog of one unit in one term.
type unitLog struct {
	term *Term
	unit *data.Unit
}

func (l unitLog) Commit(b kv.Batch) error {
	if err := l.Err(); err != nil {
		return err
	}
	if len(b.Changes) == 0 {
		return l.term.lead.Confirm()
	}
	return l.term.lead.Commit(data.Encode(l.unit.Name, b))
}

func (l unitLog) Err() error {
	if err := l.unit.Engine.Err(); err != nil {
		l.term.fail(err)
	}
	return l.term.Err()
}

func (l unitLog) Mend(key string) ([]byte, error) {
	value, err := l.term.run.copier.Mend(l.unit, key)
	if err != nil && !errors.Is(err, kv.ErrDamaged) {
		l.term.lead.Leave(err, 0, restAfterFailure)
	}
	return value, err
}

// Free returns the room on the fullest disk of the voters that work.
func (l unitLog) Free() (int64, error) {
	free, err := l.unit.Engine.Free()
	return min(free, l.term.keeper.leastFree.Load()), err
}

// The replica maintains and closes the engine itself.
func (unitLog) Maintain() error { return nil }
func (unitLog) Close() error    { return nil }
