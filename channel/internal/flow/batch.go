package flow

import (
	"time"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

const (
	maxSeq           = 1 << 62
	maxPositionBytes = 20
)

// appendEntry appends a message to a batch. Its position is written as the difference from the one before it in the
// batch, which is zero for the first.
func appendEntry(b []byte, before queue.Position, m *queue.Outgoing) []byte {
	b = binenc.AppendUint(binenc.AppendUint(b, m.Epoch^before.Epoch), m.Seq-before.Seq)
	return message.AppendEntry(b, &m.Entry)
}

// An assembly is a batch whose pieces are arriving, or that waits for an earlier batch.
type assembly struct {
	cost    int64
	data    []byte
	missing int64
	at      time.Time // when its first piece came
	release func()    // of the frame that data points into, if any
}

// An item is a message that has arrived and is not yet stored.
type item struct {
	*queue.Incoming
	run     []queue.Incoming // this message, and the rest of its batch
	cost    int64
	at      time.Time // its age is counted up to here
	release func()    // on a batch's last message, frees the batch

	ready    bool // it needs no body, or has it
	reserved bool
	body     *inBody
	relay    func() // see Intake.Relay
	err      error  // why it was not stored
	refused  bool   // the sender was told, and has not answered
	gone     bool   // the sender has withdrawn it
}

// readBatch decodes and checks a batch of the named flow, whose last message so far was after. The records point
// into block.
func readBatch(block []byte, cost int64, name queue.FlowID, after uint64) ([]item, error) {
	count := (cost - int64(len(block))) / entryCost
	if count < 1 || count > int64(len(block)) || int64(len(block))+count*entryCost != cost {
		return nil, frame.Violation("a batch of %d bytes cannot cost %d", len(block), cost)
	}
	messages, items := make([]queue.Incoming, count), make([]item, count)
	in := binenc.NewReader(block)
	var at queue.Position
	for i := range messages {
		m, h, size := &messages[i], &messages[i].Header, in.Len()
		at = queue.Position{Epoch: at.Epoch ^ in.Uint(), Seq: at.Seq + in.Uint()}
		m.Position, m.Entry = at, message.ReadEntry(&in)
		size -= in.Len()
		switch {
		case in.Err() != nil || size+entryCost > maxEntryCost || m.Record.Decode(h) != nil:
			return nil, frame.Violation("a batch holds a malformed record")
		case at.Seq <= after || at.Seq > maxSeq:
			return nil, frame.Violation("message %d follows message %d", at.Seq, after)
		case h.Priority != name.Priority || h.Transient != name.Transient:
			return nil, frame.Violation("a message has another priority or persistence than its flow")
		case h.Spooled && h.Hash == message.Hash{}:
			return nil, frame.Violation("a message has a body without a hash")
		}
		after = at.Seq
		items[i] = item{Incoming: m, run: messages[i:], cost: int64(size) + entryCost, ready: !h.Spooled, err: h.Check()}
		if items[i].err != nil {
			h.Fields = nil // there may be far more than its cost allows for
		}
	}
	if in.Len() > 0 {
		return nil, frame.Violation("a batch holds more than it has paid for")
	}
	return items, nil
}

// addPiece takes a piece of a batch, and queues the messages of every batch that is then complete and in turn.
func (f *inflow) addPiece(in *frame.Frame, release func()) error {
	a, size := f.assemblies[in.Number], int64(len(in.Data))
	if a == nil {
		if in.Number < f.batches || in.Cost <= entryCost || in.Size > in.Cost {
			return frame.Violation("batch %d is a repeat, or has an impossible size", in.Number)
		}
		if err := f.credit.spend(in.Cost); err != nil {
			return err
		}
		a = &assembly{cost: in.Cost, missing: in.Size, at: f.loop.Now()}
		// A link's buffer may be several hundred bytes larger than its frame, which entryCost covers.
		f.assemblies[in.Number] = a
		if size == in.Size {
			a.data, a.release = in.Data, release
		} else {
			a.data = make([]byte, in.Size)
		}
	}
	if size == 0 || size > a.missing || in.Offset+size > int64(len(a.data)) {
		return frame.Violation("a piece does not fit batch %d", in.Number)
	}
	a.missing -= size
	if a.release == nil {
		copy(a.data[in.Offset:], in.Data)
		release()
	}
	for a = f.assemblies[f.batches]; a != nil && a.missing == 0; a = f.assemblies[f.batches] {
		delete(f.assemblies, f.batches)
		f.batches++
		if err := f.addBatch(a); err != nil {
			return err
		}
	}
	return nil
}

func (f *inflow) addBatch(a *assembly) error {
	block, err := f.packer.Unpack(a.data, int(a.cost-entryCost))
	if err != nil {
		return frame.Violation("%v", err)
	}
	items, err := readBatch(block, a.cost, f.name, f.lastSeq)
	if err != nil {
		return err
	}
	for i := range items {
		it := &items[i]
		it.at, f.items = a.at, append(f.items, it)
		if it.Header.Spooled {
			f.spooled++
		}
	}
	last := &items[len(items)-1]
	last.release, f.lastSeq = a.release, last.Seq
	return nil
}
