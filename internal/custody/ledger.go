package custody

import "github.com/postroad-mq/postroad/internal/ranges"

const (
	// BlockNumbers is how many numbers one Block covers.
	BlockNumbers = 2048
	// maxAnswerBlocks bounds the work of one answer.
	maxAnswerBlocks = 512
)

// A Block has a bit for each of BlockNumbers numbers. Bits cost the same however many holes there are between them.
type Block [BlockNumbers / 8]byte

func (b *Block) has(n int64) bool { return b[n%BlockNumbers/8]&(1<<(n%8)) != 0 }
func (b *Block) add(n int64)      { b[n%BlockNumbers/8] |= 1 << (n % 8) }

// Rows are where a ledger is stored. What was never set is zero.
type Rows interface {
	Floor() int64
	// SetFloor also deletes the blocks that lie wholly below the floor.
	SetFloor(floor int64)
	Block(index int64) Block
	SetBlock(index int64, b Block)
}

// A Ledger is what a destination knows of one stream: a floor, below which all is settled, and the numbers above it
// that have arrived. Its rows must commit together with the messages.
type Ledger struct{ Rows Rows }

// Has reports whether a message with this number would be a repeat.
func (l Ledger) Has(n int64) bool {
	b := l.Rows.Block(n / BlockNumbers)
	return b.has(n) || n < l.Rows.Floor()
}

// Add records the arrival of a message.
func (l Ledger) Add(n int64) {
	b := l.Rows.Block(n / BlockNumbers)
	b.add(n)
	l.Rows.SetBlock(n/BlockNumbers, b)
}

// Answer raises the floor as far as the probe allows, and says what has arrived.
func (l Ledger) Answer(p Probe) Answer {
	floor := l.Rows.Floor()
	if p.Floor > floor && l.hasAll(p.Confirmed, floor) {
		floor = p.Floor
	}
	l.Rows.SetFloor(floor)
	a := Answer{Serial: p.Serial, End: min(p.End, floor+maxAnswerBlocks*BlockNumbers)}
	a.Arrived.Add(0, floor)
	l.scan(floor, a.End, func(n int64, arrived bool) bool {
		if arrived && len(a.Arrived) == maxRanges && a.Arrived.End() != n {
			a.End = n
			return false
		}
		if arrived {
			a.Arrived.Add(n, n+1)
		}
		return true
	})
	return a
}

func (l Ledger) hasAll(set ranges.Set, floor int64) bool {
	for _, r := range set {
		if !l.scan(max(r.Start, floor), r.End, func(_ int64, arrived bool) bool { return arrived }) {
			return false
		}
	}
	return true
}

// scan visits the numbers from start up to end for as long as visit returns true, and reports whether it always did.
func (l Ledger) scan(start, end int64, visit func(n int64, arrived bool) bool) bool {
	var b Block
	for n := start; n < end; n++ {
		if n == start || n%BlockNumbers == 0 {
			b = l.Rows.Block(n / BlockNumbers)
		}
		if !visit(n, b.has(n)) {
			return false
		}
	}
	return true
}
