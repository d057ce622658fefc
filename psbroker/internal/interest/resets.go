package interest

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

const (
	// resetLifetime is how long the news of a reset is passed on. By then no broker can tell what it lacks.
	resetLifetime = queue.KeepMarks
	maxResets     = 4096
)

// A Reset is one wipe or restore of a broker.
type Reset struct {
	Node string        `json:"node"`
	ID   uint64        `json:"id"`            // the same whichever neighbour noticed it
	Age  time.Duration `json:"age,omitempty"` // since it was noticed
}

// Key tells the reset from all others.
func (r Reset) Key() string { return r.Node + "/" + strconv.FormatUint(r.ID, 36) }

// concerns reports whether a broker may have lost publications by the reset. That of a leaf concerns only the leaf.
func (r Reset) concerns(t *tree.Tree, node string) bool { return r.Node == node || t.Relays(r.Node) }

// Resets are the resets that this broker has heard of. It is safe for concurrent use.
type Resets struct {
	notes Notes
	added wake.Signal

	mu    sync.Mutex // guards known; taken before a unit's lock
	known map[string]queue.Reset
}

// NewResets returns an empty list. Table.Restore fills it.
func NewResets(notes Notes) *Resets {
	return &Resets{notes: notes, added: wake.New(), known: map[string]queue.Reset{}}
}

// Added wakes one goroutine when there is a new reset.
func (rs *Resets) Added() <-chan struct{} { return rs.added }

// Own returns the resets by which this broker may have lost publications.
func (rs *Resets) Own(t *tree.Tree) []Reset { return rs.concerning(t, t.Self) }

func (rs *Resets) concerning(t *tree.Tree, node string) (resets []Reset) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(rs.known)) {
		stored := rs.known[key]
		if r := (Reset{stored.Node, stored.ID, time.Since(stored.NoticedAt)}); r.Age < resetLifetime && r.concerns(t, node) {
			resets = append(resets, r)
		}
	}
	return resets
}

func (rs *Resets) restore() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.notes.Update(func(notes queue.NoteWriter) {
		for _, key := range queue.ResetTable.Keys(notes, "") {
			if stored, found := queue.ResetTable.Get(notes, key); found {
				rs.known[key] = stored
			}
		}
	})
}

// add stores the resets that are new, and returns them.
func (rs *Resets) add(resets []Reset) (added []Reset) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range resets {
		if _, known := rs.known[r.Key()]; known || r.Age >= resetLifetime || names.CheckNode(r.Node) != nil {
			continue
		}
		if len(rs.known) >= maxResets {
			maps.DeleteFunc(rs.known, func(_ string, old queue.Reset) bool { return time.Since(old.NoticedAt) >= resetLifetime })
		}
		if len(rs.known) >= maxResets {
			break
		}
		stored := queue.Reset{Node: r.Node, ID: r.ID, NoticedAt: time.Now().Add(-max(r.Age, 0))}
		rs.known[r.Key()], added = stored, append(added, r)
		rs.notes.Update(func(notes queue.NoteWriter) { queue.ResetTable.SetFor(notes, r.Key(), stored, resetLifetime) })
		rs.added.Notify()
	}
	return added
}
