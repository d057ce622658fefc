package inbox

import (
	"time"

	"github.com/postroad-mq/postroad/queue"
)

const (
	// putTimeLife is how long an inbox remembers which put a name last had.
	putTimeLife = 400 * 24 * time.Hour
	// ageErrorMillis is how far an age may fall short, as it leaves out the time on the line.
	ageErrorMillis = 5_000
	// futureMillis is how far ahead of this node's clock a put must lie for its origin's clock to count as wrong.
	futureMillis = 60_000
)

// An order says how a put stands to the one whose file it would replace.
type order int

const (
	newer order = iota
	older
	uncertain
)

// comparePuts asks two witnesses, as either can be wrong: an origin's clock may be set back, and a redrive makes a
// message's age start again. Of two puts in the same millisecond, the later to arrive is the newer.
func comparePuts(put, last queue.PutTime, now time.Time) order {
	future := now.UnixMilli() + futureMillis
	clockCorrected := last.ByOrigin > future && put.ByOrigin <= future
	byClock := put.ByOrigin >= last.ByOrigin
	switch {
	case byClock && put.Origin == last.Origin:
		return newer
	case (byClock || clockCorrected) && put.ByAge >= last.ByAge-ageErrorMillis:
		return newer
	case !byClock && put.ByAge <= last.ByAge+ageErrorMillis:
		return older
	}
	return uncertain
}
