package arrival

import (
	"strconv"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// A broker remembers which of the last four million numbers of an epoch it has seen. It sees only those that it
// wants, so ranges would not stay few; a ring of bitmaps takes the same small write whatever the gaps.
const seenRing = 4096

// A sighting is what the ring says of one publication.
type sighting struct {
	key        string
	stored     queue.Seen
	block, bit uint64
	putAt      int64
}

func lookUp(seen queue.NoteReader, h *message.Header) sighting {
	s := sighting{block: h.Number / queue.SeenBits, bit: h.Number % queue.SeenBits, putAt: h.PutAt.UnixMilli()}
	key := append(make([]byte, 0, 64), h.Origin...)
	key = strconv.AppendUint(append(key, '/'), h.Epoch, 36)
	s.key = string(strconv.AppendUint(append(key, '/'), s.block%seenRing, 36))
	s.stored, _ = queue.SeenTable.Get(seen, s.key)
	return s
}

func (s *sighting) numberSeen() bool {
	return s.stored.Block == s.block && s.stored.Bitmap[s.bit/8]&(1<<(s.bit%8)) != 0
}

// repeat is false for a number that is used again, by an origin that was resumed from a memory snapshot.
func (s *sighting) repeat() bool { return s.numberSeen() && s.putAt <= s.stored.Newest }

// forgotten reports whether later numbers have taken its place in the ring.
func (s *sighting) forgotten() bool { return s.stored.Block > s.block }

// Lacks reports whether a publication has not been here in the last queue.KeepMarks. When in doubt it says no.
func Lacks(seen queue.NoteReader, h *message.Header) bool {
	s := lookUp(seen, h)
	return !s.repeat() && !s.forgotten()
}

// Remember records a publication, and reports whether it is here for the first time. When in doubt it says yes.
func Remember(seen queue.NoteWriter, h *message.Header) bool {
	s := lookUp(seen, h)
	switch {
	case s.repeat():
		return false
	case s.forgotten():
		return true
	case s.numberSeen() || s.stored.Block < s.block:
		s.stored = queue.Seen{Block: s.block, Newest: s.putAt}
	}
	s.stored.Bitmap[s.bit/8] |= 1 << (s.bit % 8)
	s.stored.Newest = max(s.stored.Newest, s.putAt)
	keep := queue.KeepMarks
	if h.Transient {
		keep = time.Hour
	}
	queue.SeenTable.SetFor(seen, s.key, s.stored, keep)
	return true
}
