package interest

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

// Restore loads what the neighbours had asked for, and applies the current tree.
func (t *Table) Restore() {
	t.resets.restore()
	t.mu.Lock()
	defer t.mu.Unlock()
	said, fixed := map[string][]string{}, map[string][]string{}
	t.parts.Notes.Update(func(notes queue.NoteWriter) {
		for _, key := range queue.InterestTable.Keys(notes, "") {
			name, pattern, _ := strings.Cut(key, "/")
			said[name] = append(said[name], pattern)
		}
		for _, name := range queue.SubscribedTable.Keys(notes, "") {
			fixed[name], _ = queue.SubscribedTable.Get(notes, name)
		}
	})
	t.addNeighboursLocked(slices.AppendSeq(slices.Collect(maps.Keys(said)), maps.Keys(fixed)))
	for name, n := range t.all() {
		for _, pattern := range said[name] {
			n.theirs.toggle(pattern, true)
		}
		n.theirs.fixed = fixed[name]
		t.replaceLocked(n.reader, slices.Concat(said[name], fixed[name]), nil)
	}
	t.setTreeLocked(t.parts.Trees.Load())
}

// Start begins to keep the neighbours told.
func (t *Table) Start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.started = true
	t.startNeighboursLocked()
}

func (t *Table) startNeighboursLocked() {
	for _, n := range t.all() {
		n.started = n.started || t.started && t.parts.Workers.Go(n.keepTold)
	}
}

// SetTree switches to another tree. A broker that is no longer a neighbour stays a reader with the patterns that it
// had, and its publications take the new way to it, until the new tree knows what it wants. So the change loses
// nothing, and what comes both ways is recognised.
func (t *Table) SetTree(next *tree.Tree) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setTreeLocked(next)
	t.startNeighboursLocked()
}

func (t *Table) setTreeLocked(next *tree.Tree) {
	t.parts.Notes.Update(func(notes queue.NoteWriter) { t.parts.Trees.SetMovedAt(storeTree(notes, next)) })
	before := t.parts.Trees.Swap(next)
	t.addNeighboursLocked(next.Neighbours())
	// Every node has the file, so the `subscriptions` behind a neighbour are served even if it has never connected.
	fixed := map[string][]string{}
	for _, node := range next.Network.Nodes {
		for _, s := range node.Subscriptions {
			fixed[next.Toward(node.Name)] = append(fixed[next.Toward(node.Name)], s.Topic)
		}
	}
	for name, n := range t.all() {
		switch {
		case next.Toward(name) == "":
			t.dropLocked(n)
		case next.Adjacent(name):
			n.reachedAt = time.Time{}
			n.setFixedLocked(fixed[name])
			n.followChannel()
			n.wake.Notify()
			// Most reloads leave a neighbour as it was, and a hub that called thousands at once would stall.
			if !before.Adjacent(name) || len(t.resets.concerning(next, name)) > 0 {
				n.checkAgain()
			}
		}
	}
}

// storeTree stores a tree, and returns when two brokers that are both still there last ceased to be neighbours.
func storeTree(notes queue.NoteWriter, next *tree.Tree) (movedAt int64) {
	before, found := queue.TreeTable.Get(notes, "")
	if !found {
		markUnknown(notes, next.Neighbours())
	}
	movedAt = before.MovedAt
	for _, link := range before.Links {
		if !next.Linked(link[0], link[1]) && next.Network.Node(link[0]) != nil && next.Network.Node(link[1]) != nil {
			movedAt = time.Now().Unix()
		}
	}
	queue.TreeTable.Set(notes, "", queue.Tree{MovedAt: movedAt, Links: next.Links()})
	return movedAt
}

// addNeighboursLocked makes those that the table lacks.
func (t *Table) addNeighboursLocked(peers []string) {
	all := maps.Clone(t.all())
	var sum uint64
	for pattern := range t.wanted {
		sum ^= xxhash.Sum64String(pattern)
	}
	for _, name := range peers {
		if all[name] == nil {
			all[name] = newNeighbour(t, name, sum)
		}
	}
	t.neighbours.Store(&all)
}

// dropLocked forgets a broker.
func (t *Table) dropLocked(n *neighbour) {
	n.stop()
	all := maps.Clone(t.all())
	delete(all, n.name)
	t.neighbours.Store(&all)
	t.parts.Logs.Abandon(n.reader)
	n.changeLocked(nil, slices.Collect(maps.Keys(n.theirs.said)), nil)
	n.setFixedLocked(nil)
	n.clear(&n.unheard, queue.UnheardTable)
	n.clear(&n.untold, queue.UntoldTable)
	t.parts.Logs.Remove(n.reader)
}

// caller returns the neighbour that has made a call.
func (t *Table) caller(from call.Caller) (*neighbour, error) {
	if n := t.all()[from.Via]; n != nil && !n.former() {
		return n, nil
	}
	return nil, fault.New(fault.Conflict, "%s is not next to %s in the broker tree there", from.Via, t.parts.Trees.Load().Self).
		WithRemedy("reload both with the same network file")
}
