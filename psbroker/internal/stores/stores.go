// Package stores is how the parts of a broker reach the node's units.
package stores

import (
	"context"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// Units are the units of a node.
type Units interface {
	// Get returns a unit of the network file, and opens it if need be.
	Get(name string) (*queue.Unit, error)
	// All returns the units that hold data.
	All() []*queue.Unit
}

// Queues returns the queues of a unit. One that is out of service has none.
func Queues(unit *queue.Unit) (queues []*queue.Queue) {
	unit.ViewIfOpen(func(tx *queue.ReadTx) { queues = tx.Queues() })
	return queues
}

// Notes are the broker's notes that belong to no log. They are kept in the default unit.
//
// While that unit is out of service, they read as empty and changes are dropped. Its failure has been reported, and
// neighbours state their interest again whenever they connect.
type Notes struct{ units Units }

// NewNotes returns the notes in the default one of units.
func NewNotes(units Units) Notes { return Notes{units} }

// Update runs change with the unit locked, unless that is out of service.
func (n Notes) Update(change func(queue.NoteWriter)) {
	if unit, err := n.units.Get(plan.DefaultUnit); err == nil {
		unit.UpdateIfOpen(func(tx *queue.Tx) { change(tx.Notes(false)) })
	}
}

// Sync waits until the changes so far are on disk. It fails only if ctx ends.
func (n Notes) Sync(ctx context.Context) error {
	if unit, err := n.units.Get(plan.DefaultUnit); err == nil && unit.Sync(ctx) == nil {
		return nil
	}
	return ctx.Err()
}
