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

// An offer is a message that was sent without its body.
type offer struct {
	seq      uint64
	id, name string
	hash     message.Hash
	size     int64
	upload   *transfer.Upload // once the peer has asked
}

func findOffer(offers []*offer, seq uint64) (int, bool) {
	return slices.BinarySearchFunc(offers, seq, func(o *offer, seq uint64) int { return cmp.Compare(o.seq, seq) })
}

func (f *outflow) offer(seq uint64, h *message.Header) {
	f.offers = append(f.offers, &offer{seq: seq, id: h.ID, name: displayName(h), hash: h.Hash, size: h.Size})
	f.unasked++
}

func (f *outflow) fetch(in *frame.Frame) error {
	i, found := findOffer(f.offers, in.Seq)
	if !found {
		return nil // it has been withdrawn
	}
	o := f.offers[i]
	if in.Ranges.End() > o.size || len(in.Ranges) > transfer.MaxFetchRanges || f.uploads.Unsent() > maxUploads {
		return frame.Violation("it asks for bytes that a body does not have, or for too many bodies")
	}
	before, source := o.upload, f.source
	open := func() (transfer.Body, error) { return source.OpenBody(o.hash) }
	o.upload = f.uploads.Join(in.Body, o.size, in.Ranges, open, f.loop.Now())
	if before != nil {
		f.uploads.Leave(before)
		return nil
	}
	i, _ = findOffer(f.asked, o.seq)
	f.asked = slices.Insert(f.asked, i, o)
	f.unasked--
	return nil
}

// maxUploads leaves room for requests that the receiver has given up, and not yet replaced.
const maxUploads = maxFlows + maxSessionParts

// nextOffer returns the first message whose body is asked for and not all sent, or nil.
func (f *outflow) nextOffer() *offer {
	for _, o := range f.asked {
		if !o.upload.Sent() {
			return o
		}
	}
	return nil
}

// readChunk returns the flow's next chunk, in buf.
func (f *outflow) readChunk(buf []byte) frame.Frame {
	o := f.nextOffer()
	if o == nil {
		return frame.Frame{} // another flow had the same body, and has sent it
	}
	offset, chunk, err := o.upload.Next(buf)
	switch {
	case errors.Is(err, fault.Damaged):
		f.abandon(o.seq, fmt.Sprintf("it cannot be sent to %s: %v", f.peer, err))
	case err != nil:
		f.say(frame.Frame{Kind: frame.Close})
		f.retire()
		f.blocked = fmt.Sprintf("the body of message %s cannot be read: %v", o.id, err)
		f.lieDown()
	default:
		return frame.Frame{Kind: frame.Chunk, Body: o.upload.Number, Offset: offset, Data: f.packer.Pack(chunk)}
	}
	return frame.Frame{}
}

// withdraw forgets the offer of a message, if there is one.
func (f *outflow) withdraw(seq uint64) {
	i, found := findOffer(f.offers, seq)
	if !found {
		return
	}
	if o := f.offers[i]; o.upload == nil {
		f.unasked--
	} else {
		f.uploads.Leave(o.upload)
		at, _ := findOffer(f.asked, seq)
		f.asked = slices.Delete(f.asked, at, at+1)
	}
	f.offers = slices.Delete(f.offers, i, i+1)
}

// settleOffers forgets those that the peer has acknowledged.
func (f *outflow) settleOffers() {
	for len(f.offers) > 0 && f.offers[0].seq <= f.acked {
		f.withdraw(f.offers[0].seq)
	}
}

// checkOffers stops the bodies of messages that have expired or were purged.
func (f *outflow) checkOffers() {
	for _, o := range slices.Clone(f.asked) {
		if !f.source.Holds(o.seq) {
			f.abandon(o.seq, "")
		}
	}
}

// Transfers lists the bodies that the peer has asked for, and the next of each flow.
func (s *Sender) Transfers() (rows []admin.Transfer) {
	for _, f := range s.flows {
		for i, o := range f.offers {
			row := admin.Transfer{ID: o.id, Name: o.name, Destination: f.name.To, Direction: "out", Size: o.size}
			if o.upload != nil {
				row.Done, row.BytesPerSecond = o.upload.Done, o.upload.Rate(s.loop.Now())
			}
			if o.upload != nil || i == 0 {
				rows = append(rows, row)
			}
		}
	}
	return rows
}
