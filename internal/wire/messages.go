package wire

import (
	"errors"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

// A Put is one message for the node. Its body is in the record, unless Upload names it.
type Put struct {
	To     string
	Upload uint64
	Record message.Record
}

// EncodePut writes a frame of TypePut or TypePrepare over buf.
func EncodePut(buf []byte, t Type, n uint64, to string, upload uint64, h *message.Header, body []byte) ([]byte, error) {
	b := binenc.AppendUint(Begin(buf[:0], t), n)
	b = binenc.AppendUint(binenc.AppendBytes(b, to), upload)
	b, err := message.Append(b, h, body)
	if err != nil {
		return nil, err
	}
	return End(b), nil
}

// DecodePut fills p, whose record points into payload and is not checked. It reuses p.To if that is unchanged.
func DecodePut(payload []byte, p *Put) (n uint64, err error) {
	in := binenc.NewReader(payload)
	n = in.Uint()
	if to := in.Bytes(); string(to) != p.To {
		p.To = string(to)
	}
	p.Upload, p.Record = in.Uint(), in.Rest()
	if in.Err() != nil {
		return 0, Malformed(TypePut)
	}
	return n, nil
}

// An Answer is the content of a Reply, which answers a request by its id, or of a Confirm, which answers a numbered
// one. A Confirm's result is the message's id, and is empty if that is the id that the source and number imply.
type Answer struct {
	ID     uint64
	Result []byte
	Err    error
}

// BeginAnswer writes the start of an answer over buf. If err is nil, the result may follow.
func BeginAnswer(buf []byte, t Type, id uint64, err error) []byte {
	b := binenc.AppendUint(Begin(buf[:0], t), id)
	if err != nil {
		return append(append(b, byte(fault.CodeOf(err))), refusalText(err)...)
	}
	return append(b, 0)
}

// refusalText bounds a text that may quote the request, so that it always fits a frame.
func refusalText(err error) string {
	text := err.Error()
	return text[:min(len(text), MaxHelloBytes/2)]
}

// DecodeAnswer reads a Reply or a Confirm. The result points into payload.
func DecodeAnswer(payload []byte) (Answer, error) {
	in := binenc.NewReader(payload)
	id, code, rest := in.Uint(), fault.Code(in.Byte()), in.Rest()
	switch {
	case in.Err() != nil:
		return Answer{}, Malformed(TypeReply)
	case code != 0:
		return Answer{ID: id, Err: fault.Decode(code, string(rest))}, nil
	}
	return Answer{ID: id, Result: rest}, nil
}

// DecodeRefusal returns the error that a Refusal frame carries.
func DecodeRefusal(payload []byte) error {
	var r Refusal
	if err := Decode(payload, &r); err != nil {
		return err
	}
	return fault.Decode(r.Code, r.Text)
}

// IsRefusal tells a node's or the protocol's refusal from a failure of the network.
func IsRefusal(err error) bool {
	_, ok := errors.AsType[*fault.Error](err)
	return ok
}

// BeginData writes the start of a Chunk or a Part over buf. The bytes follow.
func BeginData(buf []byte, t Type, id uint64) []byte { return binenc.AppendUint(Begin(buf[:0], t), id) }

// DecodeData reads a Chunk or a Part. The data points into payload.
func DecodeData(payload []byte) (id uint64, data []byte, err error) {
	in := binenc.NewReader(payload)
	id, data = in.Uint(), in.Rest()
	if in.Err() != nil {
		return 0, nil, Malformed(TypeChunk)
	}
	return id, data, nil
}

// deliverBytes ends a Deliver frame. It bounds both how long other frames wait and what one retained body pins.
const deliverBytes = 128 << 10

// EncodeDeliver writes over buf a frame with the front of batch, and removes that from batch.
// The frame that empties the batch carries its Drained flag.
func EncodeDeliver(buf []byte, consumer uint64, batch *message.Batch) []byte {
	b := binenc.AppendUint(Begin(buf[:0], TypeDeliver), consumer)
	b = binenc.AppendUint(b, uint64(batch.Missed))
	batch.Missed = 0
	drainedAt := len(b)
	b = append(b, 0)
	for len(batch.Deliveries) > 0 && len(b) < deliverBytes {
		d := &batch.Deliveries[0]
		b = message.AppendEntry(binenc.AppendUint(b, d.Tag), &d.Entry)
		batch.Deliveries = batch.Deliveries[1:]
	}
	if batch.Drained && len(batch.Deliveries) == 0 {
		b[drainedAt] = 1
	}
	return End(b)
}

// DecodeDeliver fills batch, reusing its slice. The records point into payload and are not checked.
func DecodeDeliver(payload []byte, batch *message.Batch) (consumer uint64, err error) {
	in := binenc.NewReader(payload)
	consumer, batch.Missed, batch.Drained = in.Uint(), in.Size(), in.Bool()
	batch.Deliveries = batch.Deliveries[:0]
	for in.Len() > 0 {
		batch.Deliveries = append(batch.Deliveries, message.Delivery{Tag: in.Uint(), Entry: message.ReadEntry(&in)})
	}
	if in.Err() != nil {
		return 0, Malformed(TypeDeliver)
	}
	return consumer, nil
}
