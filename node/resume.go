package node

import (
	"cmp"
	"fmt"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/rollout"
	"github.com/postroad-mq/postroad/queue"
)

// resume finds out whether the node's own file or a pushed revision is to run. Units must not open before that is known,
// since the file says what becomes of their messages. It also returns what the store had to tell as it was opened.
func (n *instance) resume(own *plan.Network, opts Options) (start *rollout.Start, found []event.Event, err error) {
	site, err := rollout.NewSite(opts.AllowDirs, opts.AllowExec)
	if err != nil {
		return nil, nil, err
	}
	start, err = rollout.Resume(own, n.name, site, nil)
	if own.ManagedFrom == "" || err != nil {
		return start, nil, err
	}
	damaged := func(text string) {
		found = append(found, event.Event{Kind: event.Damage, Text: fmt.Sprintf("unit %s: %s; check the disk", plan.DefaultUnit, text)})
	}
	read := func(notes queue.NoteReader) { start, err = rollout.Resume(own, n.name, site, notes) }
	var readErr error
	if n.lead != nil {
		readErr = n.lead.readNotes(read)
	} else {
		readErr = queue.ReadNotes(n.dir, plan.DefaultUnit, n.log, damaged, read)
	}
	if readErr != nil {
		readErr = fmt.Errorf("cannot read which revision this node runs, from unit %s: %w", plan.DefaultUnit, readErr)
	}
	return start, found, cmp.Or(readErr, err)
}

func (n *instance) newRollout(start *rollout.Start) *rollout.Rollout {
	return rollout.New(start, rollout.Parts{
		Unit: n.units.Default, Channels: n.channels, Calls: n.calls, Routes: n.links, Identity: n.identity,
		Network: func() *plan.Network { return n.router.View().Network }, Apply: n.apply, Event: n.recordRollout, Log: n.log,
	})
}
