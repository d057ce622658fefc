package flow

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/versions"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/transfer"
)

// maxUploads leaves room for requests that the receiver has given up, and not yet replaced.
const maxUploads = maxFlows + maxSessionParts

// An outBody is the spooled body of a message whose record has been sent.
type outBody struct {
	seq    uint64
	header *message.Header
	upload *transfer.Upload              // once the peer has asked
	open   func() (transfer.Body, error) // for the upload

	making  bool           // a job is making the delta
	delta   versions.Delta // as the peer was told
	asDelta bool           // the upload is of the delta
}

func (b *outBody) savedBytes() int64 {
	if !b.asDelta {
		return 0
	}
	return b.header.Size - b.delta.Size
}

func findBody(bodies []*outBody, seq uint64) (int, bool) {
	return slices.BinarySearchFunc(bodies, seq, func(b *outBody, seq uint64) int { return cmp.Compare(b.seq, seq) })
}

// body returns the body of a message, or nil if that has been acknowledged or withdrawn.
func (f *outflow) body(seq uint64) *outBody {
	if i, found := findBody(f.bodies, seq); found {
		return f.bodies[i]
	}
	return nil
}

func (f *outflow) addBody(seq uint64, h *message.Header) {
	f.bodies = append(f.bodies, &outBody{seq: seq, header: h})
	f.unasked++
}

// fetch takes a Fetch or a FetchDelta frame.
func (f *outflow) fetch(in *frame.Frame) error {
	b, asDelta := f.body(in.Seq), in.Kind == frame.FetchDelta
	if b == nil || asDelta && b.delta.Size == 0 {
		return nil // the peer is about to hear that it is gone
	}
	hash, size, delta := b.header.Hash, b.header.Size, b.delta
	open := func() (transfer.Body, error) { return f.source.OpenBody(hash) }
	if asDelta {
		size, open = delta.Size, func() (transfer.Body, error) { return f.deltas.OpenDelta(delta, hash) }
	}
	if in.Ranges.End() > size || len(in.Ranges) > transfer.MaxFetchRanges || f.uploads.Unsent() > maxUploads {
		return frame.Violation("it asks for bytes that a body does not have, or for too many bodies")
	}
	upload := f.uploads.Join(in.Body, size, in.Ranges, f.loop.Now())
	f.stopUpload(b)
	b.upload, b.asDelta, b.open = upload, asDelta, open
	i, _ := findBody(f.asked, b.seq)
	f.asked = slices.Insert(f.asked, i, b)
	f.unasked--
	if f.offer == nil {
		f.closeOffers(hash)
		upload.Close() // an offer may have opened the body as it was arriving
	}
	return nil
}

// stopUpload makes b a body that the peer has not asked for.
func (f *outflow) stopUpload(b *outBody) {
	if b.upload == nil {
		return
	}
	f.uploads.Leave(b.upload)
	b.upload, b.asDelta = nil, false
	i, _ := findBody(f.asked, b.seq)
	f.asked = slices.Delete(f.asked, i, i+1)
	f.unasked++
}

// readableBytes returns how much of an upload can be read now, at most.
func (f *outflow) readableBytes(u *transfer.Upload) int64 {
	switch {
	case u.Sent():
		return 0
	case f.offer != nil:
		return f.offer.Arrived() - u.Offset()
	}
	return math.MaxInt64
}

// nextBody returns the first body that is asked for and has bytes to send, or nil.
func (f *outflow) nextBody() *outBody {
	for _, b := range f.asked {
		if f.readableBytes(b.upload) > 0 {
			return b
		}
	}
	return nil
}

// readChunk returns the flow's next chunk, in buf.
func (f *outflow) readChunk(buf []byte) frame.Frame {
	b := f.nextBody()
	if b == nil {
		return frame.Frame{} // another flow had the same body, and has sent it
	}
	offset, chunk, err := b.upload.Next(buf[:min(int64(len(buf)), f.readableBytes(b.upload))], b.open)
	switch {
	case err == nil:
		return frame.Frame{Kind: frame.Chunk, Body: b.upload.Number, Offset: offset, Data: f.packer.Pack(chunk)}
	case b.asDelta:
		f.cancelDelta(b)
	case errors.Is(err, fault.Damaged):
		f.abandon(b.seq, fmt.Sprintf("it cannot be sent to %s: %v", f.peer, err))
	default:
		f.send(frame.Frame{Kind: frame.Close})
		f.endAttempt()
		f.blocked = fmt.Sprintf("the body of message %s cannot be read: %v", b.header.ID, err)
		f.backOffReopen()
	}
	return frame.Frame{}
}

// withdraw forgets the body of a message, if there is one.
func (f *outflow) withdraw(seq uint64) {
	if i, found := findBody(f.bodies, seq); found {
		f.stopUpload(f.bodies[i])
		f.bodies = slices.Delete(f.bodies, i, i+1)
		f.unasked--
	}
}

// dropAckedBodies forgets the bodies that the peer has acknowledged.
func (f *outflow) dropAckedBodies() {
	for len(f.bodies) > 0 && f.bodies[0].seq <= f.acked {
		b := f.bodies[0]
		if f.deltas != nil {
			d := delivery{header: b.header}
			if b.asDelta && !b.upload.Shared() { // messages with one upload save its bytes once
				d.savedBytes = b.savedBytes()
			}
			f.delivered = append(f.delivered, d)
		}
		f.withdraw(b.seq)
		if f.offer == nil {
			f.closeOffers(b.header.Hash)
		}
	}
}

// dropRemovedBodies stops the bodies of messages that have expired or were purged.
func (f *outflow) dropRemovedBodies() {
	for _, b := range slices.Clone(f.asked) {
		if !f.source.Holds(b.seq) {
			f.abandon(b.seq, "")
		}
	}
}

// Transfers lists the bodies that the peer has asked for, and the next of each flow.
func (s *Sender) Transfers() (rows []admin.Transfer) {
	for _, f := range s.flows {
		for i, b := range f.bodies {
			row := transferRow(b.header, f.name.To, "out")
			if b.upload != nil {
				row.SavedBytes = b.savedBytes()
				row.Done, row.BytesPerSecond = row.SavedBytes+b.upload.Done, b.upload.Rate(s.loop.Now())
			}
			if b.upload != nil || i == 0 {
				rows = append(rows, row)
			}
		}
	}
	return rows
}
