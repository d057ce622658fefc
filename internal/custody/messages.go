package custody

import (
	"math"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/ranges"
)

// maxRanges is the most runs of numbers in a probe or an answer. What does not fit is left to the next round.
const maxRanges = 1024

// A Probe asks a destination what it has of a stream.
type Probe struct {
	Serial int64 // 0 if it wants no answer
	End    int64 // one more than the highest number that went before the probe
	// Floor is the lowest number that the origin still waits for. The destination may take all below it for settled,
	// so that expiries and purges leave no holes, but only if it still has all of Confirmed. If not, it was wiped or
	// restored, and the origin may have kept copies of what it lacks.
	Floor     int64
	Confirmed ranges.Set
}

// An Answer says which of the numbers below End have arrived or are settled.
type Answer struct {
	Serial  int64 // of the probe
	End     int64
	Arrived ranges.Set
}

// Append appends the probe's encoding to b.
func (p Probe) Append(b []byte) []byte {
	return p.Confirmed.Append(appendNumbers(b, p.Serial, p.End, p.Floor))
}

// ReadProbe reads what Append wrote. Later releases may add fields at the end.
func ReadProbe(b []byte) (Probe, error) {
	in := new(binenc.NewReader(b))
	p := Probe{Serial: readNumber(in), End: readNumber(in), Floor: readNumber(in), Confirmed: readSet(in)}
	return p, in.Err()
}

// Append appends the answer's encoding to b.
func (a Answer) Append(b []byte) []byte { return a.Arrived.Append(appendNumbers(b, a.Serial, a.End)) }

// ReadAnswer reads what Append wrote. Later releases may add fields at the end.
func ReadAnswer(b []byte) (Answer, error) {
	in := new(binenc.NewReader(b))
	a := Answer{Serial: readNumber(in), End: readNumber(in), Arrived: readSet(in)}
	return a, in.Err()
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binenc.AppendUint(b, uint64(n))
	}
	return b
}

// readNumber leaves room above the number, so that no sum with it overflows.
func readNumber(in *binenc.Reader) int64 { return in.Max(math.MaxInt64 / 2) }

func readSet(in *binenc.Reader) ranges.Set {
	set := ranges.Read(in)
	if len(set) > maxRanges {
		in.Fail()
	}
	return set
}
