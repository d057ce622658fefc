package rollout

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

const (
	partBytes = 256 << 10 // of a revision, in one note
	// The history has maxEntries lines. The newest revisions are kept whole, for `config show` and as the bases of
	// differences, up to maxKeptBytes. A node with one neighbour supplies nobody, and keeps less.
	maxEntries       = 1000
	maxKeptBytes     = 32 << 20
	maxLeafKeptBytes = 1 << 20
)

// The archive checks revisions and stores them, together with the node's progress.
type archive struct {
	self    string
	parts   Parts
	newest  atomic.Pointer[revision.Signed]
	arrived wake.Signal

	mu sync.Mutex // allows one accept at a time
}

func newArchive(start *Start, parts Parts) *archive {
	a := &archive{self: start.self, parts: parts, arrived: wake.New()}
	a.newest.Store(start.newest)
	return a
}

// serial returns that of the newest revision, or 0.
func (a *archive) serial() uint64 {
	if newest := a.newest.Load(); newest != nil {
		return newest.Serial
	}
	return 0
}

// An origin is where a revision comes from.
type origin struct {
	peer   string // empty unless it is a neighbour
	name   string // in a sentence
	pushed bool   // by an operator, so it must follow the newest directly
}

// accept makes a revision the newest, or refuses it and records that.
func (a *archive) accept(ctx context.Context, s *revision.Signed, from origin) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	newest := a.newest.Load()
	if newest != nil && newest.Hash == s.Hash && from.peer != "" {
		return nil
	}
	if err := a.check(s, newest, from); err != nil {
		return a.refuse(from, err)
	}
	unit, err := a.parts.Unit()
	if err != nil {
		return err
	}
	// Once it may be on disk it must become the newest, so the wait outlasts the caller.
	err = unit.UpdateWait(context.WithoutCancel(ctx), func(tx *queue.Tx) error {
		a.store(tx.Notes(false), s)
		return nil
	})
	if err != nil {
		return fmt.Errorf("store revision %d: %w", s.Serial, err)
	}
	a.newest.Store(s)
	a.arrived.Notify()
	return nil
}

// refuse records why a revision is not taken, and returns that.
func (a *archive) refuse(from origin, why error) error {
	a.parts.Event(event.Event{Kind: event.RevisionRefused, Peer: from.peer, Text: fmt.Sprintf("refused a revision from %s: %v", from.name, why)})
	return why
}

func (a *archive) check(s, newest *revision.Signed, from origin) error {
	network := a.parts.Network()
	if err := checkManaged(network, a.self); err != nil {
		return err
	}
	// The CAs of the newest revision count even if the applier has not got to it yet.
	identity, err := pki.Load(withCredentials(network, a.self, newest, revision.Progress{}), a.self)
	switch {
	case err != nil:
		return err
	case !identity.SignedByCA(s.Body, s.Signature):
		return fault.New(fault.Denied, "it is not signed by this network's CA, or was altered").
			WithRemedy("push from the folder that has this network's ca.key")
	case s.Network != network.Name:
		return fault.New(fault.Denied, "it is for the network %.64q, and this is %s", s.Network, network.Name)
	case newest != nil && s.Serial <= newest.Serial:
		return fault.New(fault.Conflict, "revision %d is not newer than revision %d, by %s", s.Serial, newest.Serial, newest.By).
			WithRemedy("see `postroad config history`, and push again")
	case from.pushed && newest != nil && s.Parent != newest.Hash:
		return fault.New(fault.Conflict, "it does not follow revision %d, by %s", newest.Serial, newest.By).
			WithRemedy("see `postroad config history`, and push again")
	}
	return nil
}

// store writes a revision, and deletes the old ones that no longer fit and that the node does not run from.
func (a *archive) store(notes queue.NoteWriter, s *revision.Signed) {
	room := maxKeptBytes
	if network := a.parts.Network(); network.ManagedFrom != a.self && len(network.ChannelsOf(a.self)) == 1 {
		room = maxLeafKeptBytes
	}
	room -= len(s.Bytes)
	progress, _ := queue.RevisionProgressTable.Get(notes, "")
	history := readHistory(notes)
	for i, e := range slices.Backward(history) {
		room -= e.Size
		last := i == len(history)-1 // The applier may be at work on it.
		if last || e.Serial == progress.Source || progress.OnTrial && e.Serial == progress.Fallback {
			continue
		}
		tooOld := len(history)-i >= maxEntries
		if (room < 0 || tooOld) && queue.RevisionPartTable.Has(notes, partKey(e.Serial, 0)) {
			for offset := 0; offset < e.Size; offset += partBytes {
				queue.RevisionPartTable.Delete(notes, partKey(e.Serial, offset))
			}
		}
		if tooOld {
			queue.RevisionTable.Delete(notes, entryKey(e.Serial))
		}
	}
	for offset := 0; offset < len(s.Bytes); offset += partBytes {
		queue.RevisionPartTable.Set(notes, partKey(s.Serial, offset), s.Bytes[offset:min(offset+partBytes, len(s.Bytes))])
	}
	queue.RevisionTable.Set(notes, entryKey(s.Serial), s.Entry())
}

// saveProgress returns once p is on disk.
func (a *archive) saveProgress(p revision.Progress) error {
	unit, err := a.parts.Unit()
	if err != nil {
		return err
	}
	return unit.UpdateWait(context.Background(), func(tx *queue.Tx) error {
		queue.RevisionProgressTable.Set(tx.Notes(false), "", p)
		return nil
	})
}

// history returns the entries, oldest first.
func (a *archive) history() (entries []revision.Entry, err error) {
	err = view(a.parts, func(notes queue.NoteReader) { entries = readHistory(notes) })
	return entries, err
}

// find returns a revision, or nil if it is not kept.
func (a *archive) find(serial uint64) (s *revision.Signed, err error) {
	if newest := a.newest.Load(); newest != nil && newest.Serial == serial {
		return newest, nil
	}
	err = view(a.parts, func(notes queue.NoteReader) { s = findRevision(notes, serial) })
	return s, err
}

func view(parts Parts, read func(queue.NoteReader)) error {
	unit, err := parts.Unit()
	if err != nil {
		return err
	}
	return unit.View(func(tx *queue.ReadTx) { read(tx.Notes(false)) })
}

func entryKey(serial uint64) string { return fmt.Sprintf("%016x", serial) }

func partKey(serial uint64, offset int) string { return fmt.Sprintf("%016x/%08x", serial, offset) }

func readHistory(notes queue.NoteReader) []revision.Entry {
	entries := []revision.Entry{}
	for _, key := range queue.RevisionTable.Keys(notes, "") {
		if e, found := queue.RevisionTable.Get(notes, key); found {
			entries = append(entries, e)
		}
	}
	return entries
}

func findRevision(notes queue.NoteReader, serial uint64) *revision.Signed {
	if e, found := queue.RevisionTable.Get(notes, entryKey(serial)); found {
		return readRevision(notes, e)
	}
	return nil
}

// readRevision returns nil unless the revision is there, and whole.
func readRevision(notes queue.NoteReader, e revision.Entry) *revision.Signed {
	var data []byte
	for offset := 0; offset < e.Size; offset += partBytes {
		part, _ := queue.RevisionPartTable.Get(notes, partKey(e.Serial, offset))
		data = append(data, part...)
	}
	if s, err := revision.Decode(data); err == nil && s.Hash == e.Hash {
		return s
	}
	return nil
}
