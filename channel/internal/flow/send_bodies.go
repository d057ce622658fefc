package flow

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/transfer"
)

// An outBody is the spooled body of a message whose record has been sent.
type outBody struct {
	seq      uint64
	id, name string
	hash     message.Hash
	size     int64
	upload   *transfer.Upload // once the peer has asked
}

func findBody(bodies []*outBody, seq uint64) (int, bool) {
	return slices.BinarySearchFunc(bodies, seq, func(b *outBody, seq uint64) int { return cmp.Compare(b.seq, seq) })
}

func (f *outflow) addBody(seq uint64, h *message.Header) {
	f.bodies = append(f.bodies, &outBody{seq: seq, id: h.ID, name: displayName(h), hash: h.Hash, size: h.Size})
	f.unasked++
}

func (f *outflow) fetch(in *frame.Frame) error {
	i, found := findBody(f.bodies, in.Seq)
	if !found {
		return nil // it has been withdrawn
	}
	b := f.bodies[i]
	if in.Ranges.End() > b.size || len(in.Ranges) > transfer.MaxFetchRanges || f.uploads.Unsent() > maxUploads {
		return frame.Violation("it asks for bytes that a body does not have, or for too many bodies")
	}
	before, source := b.upload, f.source
	open := func() (transfer.Body, error) { return source.OpenBody(b.hash) }
	b.upload = f.uploads.Join(in.Body, b.size, in.Ranges, open, f.loop.Now())
	if before != nil {
		f.uploads.Leave(before)
		return nil
	}
	i, _ = findBody(f.asked, b.seq)
	f.asked = slices.Insert(f.asked, i, b)
	f.unasked--
	return nil
}

// maxUploads leaves room for requests that the receiver has given up, and not yet replaced.
const maxUploads = maxFlows + maxSessionParts

// nextBody returns the first message whose body is asked for and not all sent, or nil.
func (f *outflow) nextBody() *outBody {
	for _, b := range f.asked {
		if !b.upload.Sent() {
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
	offset, chunk, err := b.upload.Next(buf)
	switch {
	case errors.Is(err, fault.Damaged):
		f.abandon(b.seq, fmt.Sprintf("it cannot be sent to %s: %v", f.peer, err))
	case err != nil:
		f.send(frame.Frame{Kind: frame.Close})
		f.endAttempt()
		f.blocked = fmt.Sprintf("the body of message %s cannot be read: %v", b.id, err)
		f.backOffReopen()
	default:
		return frame.Frame{Kind: frame.Chunk, Body: b.upload.Number, Offset: offset, Data: f.packer.Pack(chunk)}
	}
	return frame.Frame{}
}

// withdraw forgets the body of a message, if there is one.
func (f *outflow) withdraw(seq uint64) {
	i, found := findBody(f.bodies, seq)
	if !found {
		return
	}
	if b := f.bodies[i]; b.upload == nil {
		f.unasked--
	} else {
		f.uploads.Leave(b.upload)
		at, _ := findBody(f.asked, seq)
		f.asked = slices.Delete(f.asked, at, at+1)
	}
	f.bodies = slices.Delete(f.bodies, i, i+1)
}

// dropAckedBodies forgets the bodies that the peer has acknowledged.
func (f *outflow) dropAckedBodies() {
	for len(f.bodies) > 0 && f.bodies[0].seq <= f.acked {
		f.withdraw(f.bodies[0].seq)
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
			row := admin.Transfer{ID: b.id, Name: b.name, Destination: f.name.To, Direction: "out", Size: b.size}
			if b.upload != nil {
				row.Done, row.BytesPerSecond = b.upload.Done, b.upload.Rate(s.loop.Now())
			}
			if b.upload != nil || i == 0 {
				rows = append(rows, row)
			}
		}
	}
	return rows
}
