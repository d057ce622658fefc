package flow

import (
	"slices"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/pack"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

const (
	// A batch fills a few pieces, so that it is small on a slow link. At most it fits one piece of the default size.
	piecesPerBatch = 8
	maxBatchBytes  = 63 << 10
	// urgentBytes is the largest backlog of priority 9 that goes in control frames. A larger one needs the stripes.
	urgentBytes = 16 << 10
	// piecesPerPump bounds how long the loop is kept from its other events.
	piecesPerPump = 4
)

// Pump sends pieces while the link has room. It reports true if it stopped only to let the loop look at its events.
func (s *Sender) Pump() (more bool) {
	for range piecesPerPump {
		f := s.scheduler.next()
		if f == nil {
			return false
		}
		batching := len(f.batch.Data) > 0 || f.readable()
		room, send := 0, s.wire.control
		if f.priority == urgent && batching && f.unread+int64(len(f.batch.Data)) <= urgentBytes {
			room = s.wire.link.ControlRoom()
		}
		if room == 0 {
			room, send = s.wire.link.Room(), s.wire.piece
			if room == 0 {
				return false
			}
		}
		pack.Borrow(func(buf []byte) {
			var out frame.Frame
			if batching {
				out = f.cutBatch(buf, room)
			} else {
				out = f.readChunk(buf[:min(room, s.chunkBytes)])
			}
			if len(out.Data) > 0 {
				send(out)
				f.noteActivity()
			}
			s.scheduler.charge(f, len(out.Data))
		})
		f.step()
	}
	return true
}

// cutBatch returns the next piece of the flow's batch. If there is none, it makes one in buf.
func (f *outflow) cutBatch(buf []byte, room int) frame.Frame {
	fresh := len(f.batch.Data) == 0
	if fresh {
		f.readBatch(buf, min(piecesPerBatch*room, maxBatchBytes))
	}
	out := f.batch
	n := min(len(out.Data), room, f.chunkBytes)
	out.Data, f.batch.Data = out.Data[:n], out.Data[n:]
	f.batch.Offset += int64(n)
	if len(f.batch.Data) == 0 {
		f.batch.Data = nil
	} else if fresh {
		f.batch.Data = slices.Clone(f.batch.Data)
	}
	return out
}

// readBatch reads as many messages as fit both maxBytes and the credit. A larger one makes a batch of its own.
func (f *outflow) readBatch(buf []byte, maxBytes int) {
	var cost int64
	var before queue.Position
	f.credit.next = 0
	f.source.ReadWhile(func(m queue.Outgoing) bool {
		if cost > 0 && len(buf)+len(m.Record) > maxBytes {
			return false
		}
		longer := appendEntry(buf, before, &m)
		own := int64(len(longer)-len(buf)) + entryCost
		if cost+own > f.credit.left() {
			f.credit.next = own + maxPositionBytes // as the first of a batch it will state its position in full
			return false
		}
		buf, cost, before, f.sent = longer, cost+own, m.Position, m.Seq
		if m.Spooled {
			var h message.Header
			_ = m.Record.DecodeHeader(&h) // the store has checked it
			f.addBody(m.Seq, &h)
		}
		return true
	})
	f.unread, f.exhausted = f.source.Unread(), cost == 0 && f.credit.next == 0
	if cost > 0 {
		packed := f.packer.Pack(buf)
		f.batch = frame.Frame{
			Kind: frame.Batch, Flow: f.number, Number: f.batches, Cost: cost, Size: int64(len(packed)), Data: packed,
		}
		f.batches++
		f.credit.spend(cost)
	}
}
