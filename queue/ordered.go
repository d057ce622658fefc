package queue

import (
	"math"
	"slices"
)

// maxBusyKeys bounds the keys of an ordered queue that are leased or waiting for a retry. At the limit, messages
// with further keys wait.
const maxBusyKeys = 100_000

// turns says, for each busy key of an ordered queue, which record may be delivered. Other queues have nil.
type turns map[string]*turn

type turn struct {
	holder  address
	skipped []skip
}

// An address names a record beyond one turn at the lock.
type address struct {
	lane *lane
	seq  uint64
}

func (r ref) address() address { return address{r.seg.lane, r.seq} }

// A skip is the first record of a lane that a reader has passed over because of a busy key. Those behind it are found
// through the term index, so however many wait, they take no memory.
type skip struct {
	address
	by *selection // nil for the plain consumers
}

func (ts turns) heldBy(r ref) bool {
	t := ts[r.slot().key]
	return t != nil && t.holder == r.address()
}

// tooManyFor reports whether r would need one busy key more than the limit.
func (ts turns) tooManyFor(r ref) bool {
	return len(ts) >= maxBusyKeys && !r.slot().done && ts[r.slot().key] == nil
}

// holdersIn returns, in order, the numbers of a lane's records that have a turn.
func (ts turns) holdersIn(l *lane) (seqs []uint64) {
	for _, t := range ts {
		if t.holder.lane == l {
			seqs = append(seqs, t.holder.seq)
		}
	}
	slices.Sort(seqs)
	return seqs
}

// take gives r its key's turn if no other record has it, and reports whether r has it.
func (ts turns) take(r ref, by *selection) bool {
	if ts == nil {
		return true
	}
	t := ts[r.slot().key]
	if t == nil {
		ts[r.slot().key] = &turn{holder: r.address()}
		return true
	}
	if t.holder == r.address() {
		return true
	}
	for i := range t.skipped {
		if s := &t.skipped[i]; s.lane == r.seg.lane && s.by == by {
			s.seq = min(s.seq, r.seq)
			return false
		}
	}
	t.skipped = slices.DeleteFunc(t.skipped, func(s skip) bool { return s.by != nil && s.by.removed })
	t.skipped = append(t.skipped, skip{r.address(), by})
	return false
}

// resetTurns has every reader start again, with only the leased records holding their keys.
func (q *Queue) resetTurns() {
	q.turns = nil
	if q.policy.Ordered {
		q.turns = turns{}
	}
	for _, l := range q.lanes {
		l.rewind(l.head)
		q.selections.rewind(l, l.head)
		for seq, lease := range l.leases.all() {
			if q.turns != nil {
				q.turns[lease.key] = &turn{holder: address{l, seq}}
			}
		}
	}
}

// passTurn gives the turn of a finished record to the first with its key that the plain consumers have passed over.
// If there is none, the key is free, and the selections that waited for it look again.
func (q *Queue) passTurn(finished ref) {
	key := finished.slot().key
	if !q.turns.heldBy(finished) {
		return
	}
	t := q.turns[key]
	for _, l := range q.lanes {
		i := slices.IndexFunc(t.skipped, func(s skip) bool { return s.lane == l && s.by == nil })
		if i < 0 {
			continue
		}
		if r := l.nextWithKey(key, t.skipped[i].seq); r.ok() {
			t.holder, t.skipped[i].seq = r.address(), r.seq+1
			q.reconsider(r)
			return
		}
		t.skipped[i].seq = math.MaxUint64
	}
	delete(q.turns, key)
	for _, s := range t.skipped {
		if s.by != nil {
			q.selections.keyFreed(s.by, key, s.address)
		}
	}
}

// nextWithKey returns the first record that may take the key's turn, from a number up to the lane's reader.
func (l *lane) nextWithKey(key string, from uint64) (found ref) {
	u := l.unit()
	l.walk(&from, l.next, keyTerms(key), budget{u.cache, math.MaxInt}, func(r ref) bool {
		if sl := r.slot(); sl.key == key && (sl.retried || sl.due <= u.clock.now) {
			found = r
		}
		return !found.ok()
	})
	return found
}

// keyTerms returns the terms under which records with this key are indexed. Those without a key are not.
func keyTerms(key string) []term {
	if key == "" {
		return nil
	}
	return []term{newTerm(keyTerm, key)}
}
