package flow

import (
	"slices"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/versions"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/ranges"
	"github.com/postroad-mq/postroad/transfer"
)

// A DeltaIntake is an Intake that keeps versions of bodies, and builds new ones from deltas. Series is called on the
// loop. The others are called from jobs, beside any other method.
type DeltaIntake interface {
	// Series returns the series of a message's body, and false if it gets no deltas.
	Series(h *message.Header) (versions.Series, bool)
	// Bases returns the versions from which a delta should be asked for, best first.
	Bases(series versions.Series, h *message.Header) []message.Hash
	// Rebuild puts the body into the spool, which has the delta. It returns nil if that fails.
	Rebuild(h *message.Header, d versions.Delta) *transfer.Pin
	// Keep makes a body of the spool the newest version of its series.
	Keep(series versions.Series, h *message.Header)
}

// An inDelta tries to get a body into the spool by a delta. Whether or not that works, the body is then claimed as any
// other is, and so is either found there or fetched whole.
type inDelta struct {
	series versions.Series
	stage  deltaStage
	bases  []message.Hash
	versions.Delta
	claim   transfer.Claim // of the delta
	rebuilt *transfer.Pin
}

type deltaStage uint8

const (
	queued     deltaStage = iota // behind an earlier version, which will be its base
	inJob                        // looking for bases, or rebuilding
	asking                       // waiting for the Delta frame
	fetching                     // the delta is arriving
	afterDelta                   // the body itself is claimed
)

// startDeltas starts on each body that has no earlier version of its series arriving.
func (f *inflow) startDeltas() {
	for i, it := range f.versioned {
		d := it.body.delta
		if d.stage != queued || slices.ContainsFunc(f.versioned[:i], func(earlier *item) bool { return earlier.body.delta.series == d.series }) {
			continue
		}
		d.stage = inJob
		f.runForBody(it, func() { d.bases = f.deltas.Bases(d.series, &it.Header) }, func() {
			if len(d.bases) == 0 {
				f.endDelta(it)
				return
			}
			d.stage = asking
			f.send(frame.Frame{Kind: frame.Bases, Seq: it.Seq, Hashes: d.bases})
		})
	}
}

// runForBody starts a job beside the flow's own. then is left out if the item has let go of its body meanwhile.
func (f *inflow) runForBody(it *item, work, then func()) {
	b := it.body
	f.loop.Go(work, func() {
		if it.body == b && !f.ended {
			then()
		}
	})
}

// onDelta takes the sender's answer to Bases, or its word that the delta is gone.
func (f *inflow) onDelta(in *frame.Frame) error {
	if len(in.Hashes) != 2 {
		return frame.Violation("it names a delta without its base and its hash")
	}
	i := slices.IndexFunc(f.versioned, func(it *item) bool { return it.Seq == in.Seq })
	if i < 0 {
		return nil
	}
	it, d := f.versioned[i], f.versioned[i].body.delta
	usable := in.Size > 0 && in.Size < it.Header.Size && slices.Contains(d.bases, in.Hashes[0])
	switch {
	case d.stage == asking && usable:
		d.Delta = versions.Delta{Base: in.Hashes[0], Hash: in.Hashes[1], Size: in.Size}
		f.fetchDelta(it, d)
	case d.stage == asking, d.stage == fetching && !usable:
		f.endDelta(it)
	}
	return nil
}

func (f *inflow) fetchDelta(it *item, d *inDelta) {
	d.stage = fetching
	d.claim = transfer.Claim{
		Begun: func() {}, Slow: func() {},
		Fetch: func(number uint64, missing ranges.Set) {
			f.send(frame.Frame{Kind: frame.FetchDelta, Seq: it.Seq, Body: number, Ranges: missing})
		},
		Done: func(err error) {
			if err != nil {
				f.endDelta(it)
				return
			}
			f.rebuild(it, d)
		},
	}
	f.downloads.Claim(&d.claim, it.body.spool, d.Hash, d.Size)
}

func (f *inflow) rebuild(it *item, d *inDelta) {
	d.stage = inJob
	b := it.body
	var pin *transfer.Pin
	f.loop.Go(func() { pin = f.deltas.Rebuild(&it.Header, d.Delta) }, func() {
		d.rebuilt = pin
		if it.body == b && !f.ended {
			f.endDelta(it)
		} else {
			f.releaseDelta(d, true)
		}
	})
}

func (f *inflow) endDelta(it *item) {
	d := it.body.delta
	d.stage = afterDelta
	d.claim.Release(true)
	f.claimWhole(it)
}

func (f *inflow) releaseDelta(d *inDelta, discard bool) {
	d.claim.Release(discard)
	if pin := d.rebuilt; pin != nil {
		d.rebuilt = nil
		f.loop.Go(pin.Release, func() {})
	}
}
