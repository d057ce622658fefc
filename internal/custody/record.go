package custody

import (
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/ranges"
)

// holdSteps is into how many steps the time of `keep` is divided. A copy is kept for up to one step longer.
const holdSteps = 32

// A Record is what an origin stores about a stream, beside its copies.
type Record struct {
	Floor     int64      // every copy below it is confirmed
	Confirmed ranges.Set // as the latest answer had it
	holds     []hold     // oldest first
}

// A hold says until when the confirmed copies below a number are kept.
type hold struct {
	below int64
	until time.Duration
}

// hold keeps the copies below the floor, unless an earlier hold covers them, until keep has passed.
func (r *Record) hold(now, keep time.Duration) {
	step := max(keep/holdSteps, 1)
	h := hold{r.Floor, (now + keep).Truncate(step) + step}
	last := len(r.holds) - 1
	switch {
	case last >= 0 && r.holds[last].below >= h.below:
	case last >= 0 && r.holds[last].until == h.until:
		r.holds[last] = h
	default:
		r.holds = append(r.holds, h)
	}
}

// ReleasableBelow returns the number below which copies are confirmed and have been kept for long enough.
func (r *Record) ReleasableBelow(now, keep time.Duration) (below int64) {
	if keep == 0 {
		return r.Floor
	}
	for len(r.holds) > 1 && r.holds[1].until <= now {
		r.holds = r.holds[1:]
	}
	if len(r.holds) > 0 && r.holds[0].until <= now {
		return r.holds[0].below
	}
	return 0
}

// Append appends the record's encoding to b.
func (r Record) Append(b []byte) []byte {
	b = r.Confirmed.Append(appendNumbers(b, r.Floor))
	b = appendNumbers(b, int64(len(r.holds)))
	for _, h := range r.holds {
		b = binenc.AppendInt(appendNumbers(b, h.below), int64(h.until))
	}
	return b
}

// ReadRecord reads what Append wrote.
func ReadRecord(in *binenc.Reader) Record {
	r := Record{Floor: readNumber(in), Confirmed: readSet(in)}
	for range in.Count() {
		r.holds = append(r.holds, hold{readNumber(in), time.Duration(in.Int())})
	}
	return r
}
