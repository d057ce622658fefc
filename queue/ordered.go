package queue

import "math"

// maxBusyKeys bounds the keys of an ordered queue that are leased or waiting for a retry. At the limit, messages
// with further keys wait their turn.
const maxBusyKeys = 100_000

// A keyState says which record of an ordered queue has its key's turn.
type keyState struct {
	lane *lane
	seq  uint64
	// skipped has, for each lane in which the reader has passed over this key, the lowest such number.
	skipped []skip
}

type skip struct {
	lane *lane
	seq  uint64
}

// resetKeys has the reader start again, with only the leased records holding their keys.
func (q *Queue) resetKeys() {
	q.keys, q.keysLost = nil, false
	if q.policy.Ordered {
		q.keys = map[string]*keyState{}
	}
	q.alertAllSelectors()
	for _, l := range q.lanes {
		l.next, l.revisit = l.head, nil
		for seq, lease := range l.leases.all() {
			if q.keys != nil {
				q.keys[lease.key] = &keyState{lane: l, seq: seq}
			}
		}
	}
}

// claimKey gives r its key's turn if no other record has it, and reports whether r has it.
func (q *Queue) claimKey(r ref) bool {
	if q.keys == nil {
		return true
	}
	l, k := r.seg.lane, q.keys[r.slot().key]
	if k == nil {
		q.keys[r.slot().key] = &keyState{lane: l, seq: r.seq}
		return true
	}
	if k.lane == l && k.seq == r.seq {
		return true
	}
	for i := range k.skipped {
		if k.skipped[i].lane == l {
			k.skipped[i].seq = min(k.skipped[i].seq, r.seq)
			return false
		}
	}
	k.skipped = append(k.skipped, skip{l, r.seq})
	return false
}

// freeKey passes the turn of a finished record to the first one with its key that the reader has passed over.
// Those are found through the term index, so however many wait behind a key, they take no memory.
func (q *Queue) freeKey(l *lane, seq uint64, key string) {
	k := q.keys[key]
	if k == nil || k.lane != l || k.seq != seq {
		return
	}
	q.alertAllSelectors()
	for _, l := range q.lanes {
		for i := range k.skipped {
			if at := &k.skipped[i]; at.lane == l {
				if r := l.nextWithKey(key, at.seq); r.ok() {
					k.lane, k.seq, at.seq = l, r.seq, r.seq+1
					l.reconsider(r.seq)
					return
				}
				at.seq = math.MaxUint64
			}
		}
	}
	delete(q.keys, key)
}

func (l *lane) nextWithKey(key string, from uint64) ref {
	var terms []term
	if key != "" {
		terms = []term{newTerm(keyTerm, key)}
	}
	for now := l.unit().now; from < l.next; {
		s := l.segmentWith(terms, from)
		if s == nil {
			break
		}
		for from = max(from, s.first); from < min(s.end(), l.next); from++ {
			if sl := &s.slots[from-s.first]; sl.key == key && !sl.done && (sl.retried || sl.due <= now) {
				return ref{s, from}
			}
		}
	}
	return ref{}
}
