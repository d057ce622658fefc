package zeromq

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// rawTopic carries the messages that name no valid topic.
const rawTopic = "zeromq.raw"

// A form is the first byte of Header.Parts. The sizes of the frames in the body follow as varints. Forms are stored,
// so their numbers never change.
type form byte

const (
	formComma form = 1 // one frame: the topic, a comma and the body
	formTopic form = 2 // the topic's frame, then those in the body
	formRaw   form = 3 // only the frames in the body
)

// publication turns a message into a put from which framingOf can restore it.
func publication(p *packet, strict bool) session.Put {
	isTopic := func(text []byte) bool {
		return len(text) <= names.MaxBytes && names.CheckTopic(string(text), strict) == nil
	}
	first := p.data[:p.sizes[0]]
	f, topic, body, sizes := formRaw, rawTopic, p.data, p.sizes
	if len(p.sizes) > 1 {
		if isTopic(first) {
			f, topic, body, sizes = formTopic, string(first), p.data[len(first):], p.sizes[1:]
		}
	} else if before, after, found := bytes.Cut(first, []byte(",")); found && isTopic(before) {
		f, topic, body, sizes = formComma, string(before), after, []int{len(after)}
	}
	parts := []byte{byte(f)}
	for _, size := range sizes {
		parts = binary.AppendUvarint(parts, uint64(size))
	}
	return session.Put{Header: message.Header{Topic: topic, Priority: message.DefaultPriority, Parts: parts}, Body: body}
}

// A framing says how to cut a publication into frames: lead and then the body, in pieces of the given sizes.
type framing struct {
	lead  string
	sizes []int64
}

// framingOf restores the frames of a ZeroMQ message. It reports false for a publication that came another way.
func framingOf(h *message.Header) (_ framing, ok bool) {
	if len(h.Parts) < 2 {
		return framing{}, false
	}
	var sizes []int64
	left := h.Size
	for rest := h.Parts[1:]; len(rest) > 0; {
		size, n := binary.Uvarint(rest)
		if n <= 0 || size > uint64(left) {
			return framing{}, false
		}
		sizes, left, rest = append(sizes, int64(size)), left-int64(size), rest[n:]
	}
	switch form(h.Parts[0]) {
	case formComma:
		return withComma(h), left == 0
	case formTopic:
		return withTopicFrame(h, sizes...), left == 0
	case formRaw: // On any other topic, this would let a publisher pass for another.
		return framing{"", sizes}, left == 0 && h.Topic == rawTopic
	}
	return framing{}, false
}

func withComma(h *message.Header) framing {
	return framing{h.Topic + ",", []int64{int64(len(h.Topic)) + 1 + h.Size}}
}

func withTopicFrame(h *message.Header, sizes ...int64) framing {
	return framing{h.Topic, append([]int64{int64(len(h.Topic))}, sizes...)}
}

// head returns as much of the first frame as a prefix can match, given the start of the body.
func (f framing) head(start []byte) string {
	return f.lead + string(start[:min(int64(len(start)), f.sizes[0]-int64(len(f.lead)))])
}

func (f framing) write(out *bufio.Writer, body io.Reader) error {
	lead := f.lead
	for i, size := range f.sizes {
		var flags byte
		if i < len(f.sizes)-1 {
			flags = flagMore
		}
		_, _ = out.Write(append(appendFrameHead(out.AvailableBuffer(), flags, size), lead...)) // errors stick
		if _, err := io.CopyN(out, body, size-int64(len(lead))); err != nil {
			return err
		}
		lead = ""
	}
	return nil
}
