package flow

import (
	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/versions"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/transfer"
)

// A DeltaSource is a Source that can send a body as its difference from an earlier version.
type DeltaSource interface {
	// MakeDelta returns the delta from one of the bases to a message's body, or the zero Delta. It is called from jobs,
	// beside the other methods.
	MakeDelta(h *message.Header, bases []message.Hash) versions.Delta
	OpenDelta(d versions.Delta, target message.Hash) (transfer.Body, error)
	// Delivered is called from the job that calls Ack, and before it, for each body that the peer has acknowledged.
	Delivered(h *message.Header, savedBytes int64)
}

// A delivery is a body that the peer has acknowledged, and that the DeltaSource has yet to hear of.
type delivery struct {
	header     *message.Header
	savedBytes int64
}

// makeDelta answers a Bases frame.
func (f *outflow) makeDelta(in *frame.Frame) {
	b := f.body(in.Seq)
	if b == nil || b.making {
		return
	}
	if f.deltas == nil {
		f.sendDelta(b, versions.Delta{})
		return
	}
	var made versions.Delta
	b.making = true
	f.loop.Go(func() { made = f.deltas.MakeDelta(b.header, in.Hashes) }, func() {
		b.making = false
		if f.body(b.seq) == b { // neither the message nor the attempt has ended
			f.sendDelta(b, made)
		}
	})
}

func (f *outflow) sendDelta(b *outBody, d versions.Delta) {
	b.delta = d
	f.send(frame.Frame{Kind: frame.Delta, Seq: b.seq, Size: d.Size, Hashes: []message.Hash{d.Base, d.Hash}})
}

// cancelDelta has the peer ask for the whole body after all.
func (f *outflow) cancelDelta(b *outBody) {
	f.stopUpload(b)
	f.sendDelta(b, versions.Delta{})
}
