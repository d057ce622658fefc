package queue

import (
	"testing"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/custody"
	"github.com/postroad-mq/postroad/internal/message"
)

func TestStoredLedgerStaysSmallThroughAMillionWithHoles(t *testing.T) {
	const round = 100_000
	r := newRig(t)
	stamped := &message.Header{Origin: "shop", Custody: message.Stamp{Role: message.CustodyNumbered, Stream: 7}}
	withLedger := func(use func(custody.Ledger)) (blocks int) {
		r.must(r.UpdateWait(t.Context(), func(tx *Tx) error {
			arrivals := custodyArrivals{tx: tx}
			use(arrivals.ledger(stamped))
			arrivals.flush()
			return nil
		}))
		r.must(r.View(func(tx *ReadTx) { blocks = len(ledgerBlockTable.Keys(tx.Notes(false), "")) }))
		return blocks
	}
	for end := int64(round); end <= 10*round; end += round {
		blocks := withLedger(func(l custody.Ledger) {
			for n := end - round; n < end; n += 2 { // the others expired or were purged
				l.Add(n)
			}
		})
		if blocks < round/custody.BlockNumbers {
			t.Fatalf("only %d blocks are stored", blocks)
		}
		r.restart(0)
		blocks = withLedger(func(l custody.Ledger) {
			equal(t, "what has arrived", [2]bool{l.Has(end - 2), l.Has(end - 1)}, [2]bool{true, false})
			l.Answer(custody.Probe{End: end, Floor: end})
		})
		equal(t, "blocks above the floor", blocks, 1)
	}
}

func TestStoredFlowsSayWhatIsUnprotected(t *testing.T) {
	const format1 = "\x09\x01\x07\x01\x07\x08"
	for stored, want := range map[string]int64{format1: 8, format1 + "\x06": 3} {
		f, in := &Flow{lane: &lane{head: 9, end: 9}}, binenc.NewReader([]byte(stored))
		f.readState(&in)
		equal(t, "the error", in.Err(), nil)
		equal(t, "unprotected", f.unprotected, want)
	}
}
