package flow

import (
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/pack"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/ranges"
	"github.com/postroad-mq/postroad/transfer"
)

// Limits on bodies that arrive at once. Each takes an open file and a goroutine.
const (
	maxFlowParts    = 64
	maxAheadParts   = 128 // in a session; past it, only the first message of a flow gets one
	maxSessionParts = 256
)

// An inBody is what a message with a spooled body has asked for.
type inBody struct {
	transfer.Claim
	spool    transfer.Spool
	arriving bool
	delta    *inDelta // nil unless it may come as one
}

// lookAhead reserves room for the messages from the first on, in order, and fetches their bodies. Looking past the
// first keeps the link full while earlier bodies are synced and stored.
func (f *inflow) lookAhead() {
	first := f.items[0]
	slots := min(maxFlowParts-f.fetching, maxAheadParts-f.parts)
	if first.body == nil {
		if f.parts >= maxSessionParts {
			f.reason = fmt.Sprintf("%s is receiving %d other bodies on this channel, which is the limit", f.self, maxSessionParts)
			f.waiting = true
			return
		}
		slots = max(slots, 1)
	} else if f.lookAheadBlocked {
		return
	}
	items, bodies := f.unprepared(slots)
	if bodies == 0 {
		return
	}
	spool := f.intake.Spool()
	needed := make([]bool, 0, len(items))
	var err error
	f.parts += bodies
	f.reservedSlots = bodies
	f.tryForRoom(func() {
		for _, it := range items {
			var need bool
			need, err = f.intake.Reserve(it.Incoming, missingBytes(spool, it))
			if err != nil {
				return
			}
			if need && it.Header.Spooled {
				it.relay = f.intake.Relay(it.Incoming)
			}
			needed = append(needed, need)
		}
	}, func() {
		f.releaseReservedSlots()
		for i, need := range needed {
			it := items[i]
			it.reserved = true
			if !need {
				it.ready = true // it is stored already, and Accept will pass over it
			} else if !it.ready && !it.gone {
				f.claim(it, spool)
			}
		}
		f.lookAheadBlocked = err != nil
		if f.lookAheadBlocked && items[len(needed)] == first {
			f.recordTry(false, err)
		} else {
			f.recordTry(true, nil)
		}
	})
}

func (f *inflow) releaseReservedSlots() {
	f.parts -= f.reservedSlots
	f.reservedSlots = 0
}

// unprepared returns the items that need room or a body, as far as the last of up to slots bodies.
func (f *inflow) unprepared(slots int) (items []*item, bodies int) {
	end, spooled := 0, f.spooled
	for _, it := range f.items {
		if bodies >= slots || spooled == 0 || it.err != nil && !it.gone {
			break
		}
		if it.Header.Spooled {
			spooled--
		}
		switch {
		case it.gone:
		case !it.ready && it.body == nil:
			items = append(items, it)
			end, bodies = len(items), bodies+1
		case !it.reserved:
			items = append(items, it)
		}
	}
	return items[:end], bodies
}

// missingBytes returns how much disk a message's body has yet to take.
func missingBytes(spool transfer.Spool, it *item) int64 {
	h := &it.Header
	if !h.Spooled {
		return 0
	}
	if pin := spool.Pin(h.Hash); pin != nil {
		pin.Release()
		return 0
	}
	return max(h.Size-spool.PartBytes(h.Hash), 0)
}

// claim starts to get an item's body.
func (f *inflow) claim(it *item, spool transfer.Spool) {
	it.body = &inBody{spool: spool, arriving: true}
	f.fetching++
	f.parts++
	if f.deltas != nil {
		if series, ok := f.deltas.Series(&it.Header); ok {
			it.body.delta, f.versioned = &inDelta{series: series}, append(f.versioned, it)
			return // startDeltas goes on
		}
	}
	f.claimWhole(it)
}

func (f *inflow) claimWhole(it *item) {
	b, intake, header := it.body, f.intake, it.Header
	b.Claim = transfer.Claim{
		Begun: func() { intake.Announce(header) },
		Slow:  it.relay,
		Fetch: func(number uint64, missing ranges.Set) {
			f.send(frame.Frame{Kind: frame.Fetch, Seq: it.Seq, Body: number, Ranges: missing})
		},
		Done: func(err error) {
			if err != nil || b.delta == nil {
				f.bodyDone(it, err)
				return
			}
			f.runForBody(it, func() { f.deltas.Keep(b.delta.series, &header) }, func() { f.bodyDone(it, nil) })
		},
	}
	f.downloads.Claim(&b.Claim, b.spool, header.Hash, header.Size)
}

func (f *inflow) bodyDone(it *item, err error) {
	it.ready, it.err = err == nil, err
	if err != nil {
		f.releaseBody(it, false)
	} else {
		f.stopArriving(it)
	}
	f.step()
}

func (f *inflow) stopArriving(it *item) {
	if b := it.body; b.arriving {
		b.arriving = false
		f.fetching--
		f.parts--
		f.versioned = slices.DeleteFunc(f.versioned, func(other *item) bool { return other == it })
	}
}

func (f *inflow) releaseBody(it *item, discard bool) {
	b := it.body
	if b == nil {
		return
	}
	f.stopArriving(it)
	it.body = nil
	b.Release(discard)
	if b.delta != nil {
		f.releaseDelta(b.delta, discard)
	}
}

func (r *Receiver) addChunk(in *frame.Frame, release func()) error {
	chunk, err := r.packer.Unpack(in.Data, pack.MaxBlockBytes)
	if err == nil {
		err = r.downloads.Write(in.Body, in.Offset, chunk, release)
	}
	if err != nil {
		return frame.Violation("%v", err)
	}
	return nil
}

// Transfers lists the bodies that are arriving.
func (r *Receiver) Transfers() (rows []admin.Transfer) {
	for _, f := range r.inOrder() {
		for _, it := range f.items {
			b := it.body
			if b == nil || !b.arriving {
				continue
			}
			row, progress := transferRow(&it.Header, f.name.To, "in"), b.Progress()
			if d := b.delta; d != nil && d.Size > 0 && d.stage != afterDelta {
				row.SavedBytes, progress = row.Size-d.Size, d.claim.Progress()
			}
			row.Done, row.BytesPerSecond = row.SavedBytes+progress.Done, progress.Rate(r.loop.Now())
			rows = append(rows, row)
		}
	}
	return rows
}
