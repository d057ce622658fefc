package node

import (
	"cmp"
	"context"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/replica"
	"github.com/postroad-mq/postroad/queue"
)

// A leadership is what an instance gets from the replica that runs it. On a node without replicas it is nil, and its
// methods then say what a single node does.
type leadership struct {
	term     *replica.Term
	dir      *datadir.Dir
	settings *replicaSettings
}

func (l *leadership) openDir(self *plan.Node) (dir *datadir.Dir, closeDir func() error, err error) {
	if l != nil {
		return l.dir, func() error { return nil }, nil
	}
	dir, err = datadir.Open(self.DataDir, self.Name)
	return dir, dir.Close, err
}

// localize gives the node the listeners of this replica.
func (l *leadership) localize(network *plan.Network) (*plan.Network, error) {
	if l == nil {
		return network, nil
	}
	return network.AtReplica(l.dir.Node, l.dir.Replica)
}

func (l *leadership) checkReload(before, after *plan.Network, node string) error {
	if l != nil {
		return checkReplicaReload(before, after, node, l.dir.Replica)
	}
	if now := after.Node(node); now != nil && len(now.Replicas) > 0 {
		return fault.New(fault.Invalid, "node %s now has `replicas`, which a reload cannot apply", node).
			WithRemedy("stop the node, and run `postroad replica init`")
	}
	return nil
}

// reloaded passes on the node's own file after a reload.
func (l *leadership) reloaded(own *plan.Network) error {
	if l == nil {
		return nil
	}
	return l.settings.adopt(own)
}

func (l *leadership) stores() queue.Replicas {
	if l == nil {
		return nil
	}
	return l.term
}

// readNotes is queue.ReadNotes for the default unit.
func (l *leadership) readNotes(read func(queue.NoteReader)) error {
	disk, err := l.term.Store(plan.DefaultUnit)
	if err != nil {
		return err
	}
	read(queue.NotesOf(disk))
	return cmp.Or(disk.Err(), disk.Close())
}

// turn returns a number that is higher for each later leader, or 0.
func (l *leadership) turn() uint64 {
	if l == nil {
		return 0
	}
	return l.term.Starts
}

func (l *leadership) replicas() []admin.Replica {
	if l == nil {
		return nil
	}
	return l.term.Replicas()
}

func (l *leadership) problems() []admin.Problem {
	if l == nil {
		return nil
	}
	return slices.Concat(l.term.Problems(), l.settings.problems())
}

func (l *leadership) register(ops admin.Mux, node string) {
	errSingle := fault.New(fault.Invalid, "node %s has no replicas", node).WithRemedy("add `replicas` to it in the network file")
	admin.ListReplicas.Handle(ops, func(context.Context, admin.None) ([]admin.Replica, error) { return l.replicas(), nil })
	admin.HandOver.Handle(ops, func(ctx context.Context, to admin.Successor) (admin.Successor, error) {
		if l == nil {
			return to, errSingle
		}
		return l.term.HandOver(ctx, to)
	})
}
