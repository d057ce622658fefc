// Package raftlog keeps Raft's entries in a commit log, and the latest of them in memory too.
//
// The oldest entry of the commit log only stands for all that came before: Raft needs its term, and never its data.
package raftlog

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/commitlog"
	"github.com/postroad-mq/postroad/internal/replica/member"
)

const (
	// changeTag begins the stored data of a change of members. No other entry begins with it.
	changeTag = 0

	maxRecentBytes = 8 << 20
	entryOverhead  = 128 // about what an entry takes in memory beyond its data
	// maxEntries bounds the memory that the places of old entries take.
	maxEntries = 1 << 20
)

// Log is safe for concurrent use, but only one goroutine may call Append, Checkpoint, Restart and Close.
type Log struct {
	disk *commitlog.Log

	mu          sync.Mutex // guards this group
	recent      []*pb.Entry
	recentBytes int
}

// Open opens or creates a log, and changes nothing in it. Call Resume or Restart before appending.
func Open(dir string) (*Log, error) {
	disk, err := commitlog.Open(dir)
	if err != nil {
		return nil, err
	}
	return &Log{disk: disk}, nil
}

// Resume checks that the log has all that it once synced, from the entry flushed on, and goes on after that.
func (l *Log) Resume(flushed uint64) error {
	if first, last := l.disk.Bounds(); first > flushed || last < max(flushed, l.disk.Synced()) {
		return fmt.Errorf("%w: its log has the entries %d to %d, and once had %d to %d",
			member.ErrDamaged, first, last, flushed, max(flushed, l.disk.Synced()))
	}
	return l.disk.Resume()
}

// Restart empties the log, which then goes on after an entry with this index and term.
func (l *Log) Restart(index, term uint64) error {
	if err := l.disk.Reset(index - 1); err != nil {
		return err
	}
	return l.disk.Append(commitlog.Entry{Index: index, Term: term})
}

// Append writes and syncs entries. They replace any that have the same or a later index.
func (l *Log) Append(entries []*pb.Entry) error {
	stored := make([]commitlog.Entry, len(entries))
	for i, e := range entries {
		stored[i] = commitlog.Entry{Index: e.GetIndex(), Term: e.GetTerm(), Data: e.GetData()}
		if e.GetType() == pb.EntryConfChange {
			stored[i].Data = append([]byte{changeTag}, e.GetData()...)
		}
	}
	if err := l.disk.Append(stored...); err != nil {
		return err
	}
	l.remember(entries)
	return nil
}

func size(e *pb.Entry) int { return len(e.GetData()) + entryOverhead }

func (l *Log) remember(entries []*pb.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for n := len(l.recent); n > 0 && l.recent[n-1].GetIndex() >= entries[0].GetIndex(); n-- {
		l.recentBytes -= size(l.recent[n-1])
		l.recent = slices.Delete(l.recent, n-1, n)
	}
	for _, e := range entries {
		l.recent, l.recentBytes = append(l.recent, e), l.recentBytes+size(e)
	}
	for l.recentBytes > maxRecentBytes {
		l.recentBytes -= size(l.recent[0])
		l.recent[0], l.recent = nil, l.recent[1:]
	}
}

func (l *Log) recall(index uint64) *pb.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.recent) == 0 || index < l.recent[0].GetIndex() || index-l.recent[0].GetIndex() >= uint64(len(l.recent)) {
		return nil
	}
	return l.recent[index-l.recent[0].GetIndex()]
}

// Entry returns one entry. Its error is raft.ErrCompacted for one that has been trimmed.
func (l *Log) Entry(index uint64) (*pb.Entry, error) {
	if e := l.recall(index); e != nil {
		return e, nil
	}
	stored, err := l.disk.Read(index)
	switch {
	case errors.Is(err, commitlog.ErrAbsent):
		return nil, l.absent(index)
	case errors.Is(err, commitlog.ErrDamaged):
		return nil, fmt.Errorf("%w: %w", member.ErrDamaged, err)
	case err != nil:
		return nil, err
	}
	e := &pb.Entry{Index: new(index), Term: new(stored.Term), Data: stored.Data}
	if len(e.Data) > 0 && e.Data[0] == changeTag {
		e.Type, e.Data = pb.EntryConfChange.Enum(), e.Data[1:]
	}
	return e, nil
}

func (l *Log) absent(index uint64) error {
	if index < l.First() {
		return raft.ErrCompacted
	}
	return raft.ErrUnavailable
}

// Entries returns those from lo to before hi, up to about maxBytes but at least one.
func (l *Log) Entries(lo, hi, maxBytes uint64) (entries []*pb.Entry, err error) {
	var bytes uint64
	for index := lo; index < hi; index++ {
		e, err := l.Entry(index)
		if err != nil {
			return nil, err
		}
		bytes += uint64(size(e))
		if bytes > maxBytes && len(entries) > 0 {
			break
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// Term returns the term of an entry, which may be the one before First.
func (l *Log) Term(index uint64) (uint64, error) {
	term, err := l.disk.Term(index)
	if err != nil {
		return 0, l.absent(index)
	}
	return term, nil
}

// First returns the index of the oldest entry whose data can be read.
func (l *Log) First() uint64 {
	first, _ := l.disk.Bounds()
	return first + 1
}

// Last returns the index of the newest entry that is synced.
func (l *Log) Last() uint64 {
	_, last := l.disk.Bounds()
	return last
}

// Trim forgets entries before flushed. It keeps those from wanted on for other members, while it is within maxBytes.
func (l *Log) Trim(flushed, wanted uint64, maxBytes int64) error {
	if first, last := l.disk.Bounds(); l.disk.Bytes() > maxBytes || last-first > maxEntries {
		wanted = max(wanted, first+(last-first)/4)
	}
	return l.disk.Trim(max(min(flushed, wanted), 1) - 1)
}

// Checkpoint syncs the note of how far the log is synced. Call it about once a second.
func (l *Log) Checkpoint() error { return l.disk.Checkpoint() }

// Close closes the log's files.
func (l *Log) Close() error { return l.disk.Close() }
