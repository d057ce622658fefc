package queue

import "slices"

// maxRevisits bounds a reader's revisits. Past it, the reader goes back and looks at everything again.
const maxRevisits = 1 << 16

// A reader is how far consumers have looked through a lane for records to deliver. It looks at each record once, and
// again only when it is told that the record may have become deliverable.
type reader struct {
	next     uint64   // it has looked at everything below
	revisits []uint64 // sorted
}

func (r *reader) revisit(seq uint64) {
	if i, found := slices.BinarySearch(r.revisits, seq); !found {
		r.revisits = slices.Insert(r.revisits, i, seq)
	}
}

// rewind has the reader look again at everything from seq on, and at what it was to revisit.
func (r *reader) rewind(seq uint64) {
	r.next = min(r.next, seq)
	if len(r.revisits) > 0 {
		r.next = min(r.next, r.revisits[0])
	}
	r.revisits = nil
}

// findRevisit returns the first record below end that is to be revisited and that wanted accepts. It drops those before.
func (r *reader) findRevisit(l *lane, end uint64, b budget, wanted func(ref) bool) ref {
	for ; len(r.revisits) > 0 && r.revisits[0] < end && !b.spent(); r.revisits = r.revisits[1:] {
		if found := l.at(r.revisits[0]); found.ok() && wanted(found) {
			return found
		}
	}
	return ref{}
}
