package web

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	maxJSONBytes = 8 << 20 // of a batch, or of one member of a group
	maxBatch     = 256     // messages
)

// A member is one element of a group.
type member struct {
	labels
	Headers    map[string]string `json:"headers"`
	File       *string           `json:"file"`
	Body       string            `json:"body"`
	BodyBase64 []byte            `json:"body_base64"`
}

// fill describes the member in h, and returns its body.
func (m *member) fill(h *message.Header) ([]byte, error) {
	body := m.BodyBase64
	if m.Body != "" && len(body) > 0 {
		return nil, fault.New(fault.Invalid, "it has both body and body_base64").WithRemedy("give one")
	} else if m.Body != "" {
		body = []byte(m.Body)
	}
	m.labels.fill(h)
	h.Size = int64(len(body))
	if m.Headers != nil {
		h.Fields = withFields(h.Fields, m.Headers)
	}
	if m.File != nil {
		h.Kind, h.Path = message.File, *m.File
	}
	return body, h.Check()
}

// A batchItem is one element of a batch.
type batchItem struct {
	envelope
	member
}

// putBatch stores separate messages in one transaction.
func (s *server) putBatch(c *call, q shared) error {
	base, err := c.newPut(&q)
	if err != nil {
		return err
	}
	if err := c.reserveBody(maxJSONBytes); err != nil {
		return err
	}
	t := session.Transaction{ID: q.ID}
	err = readArray(&cappedReader{in: c.body, left: maxJSONBytes}, func(decoder *json.Decoder) error {
		if len(t.Puts) == maxBatch {
			return fault.New(fault.TooLarge, "a batch has at most %d messages", maxBatch).
				WithRemedy("split it, or put a group")
		}
		item := batchItem{q.envelope, member{labels: q.labels}}
		item.Retries = nil
		if q.ID != "" { // base has the query's retries
			item.ID = message.MemberID(q.ID, len(t.Puts)+1)
		}
		p := *base
		if err := decoder.Decode(&item); err != nil {
			return err
		}
		err := item.envelope.fill(&p.Header)
		if err == nil {
			p.Body, err = item.member.fill(&p.Header)
		}
		t.Puts = append(t.Puts, p)
		return err
	})
	if err != nil {
		return err
	}
	outcome := make(chan error, 1)
	c.session.Commit(c.ctx, session.Number{}, &t, func(err error) { outcome <- err })
	if err := <-outcome; err != nil {
		return err
	}
	confirmed := make([]confirmation, len(t.Puts))
	for i := range t.Puts {
		confirmed[i].ID = t.Puts[i].Header.ID
	}
	return writeJSON(c.w, http.StatusCreated, confirmed)
}

// putGroup stores a group of any size, of which it holds one member at a time.
func (s *server) putGroup(c *call, q shared) error {
	p, err := c.newPut(&q)
	if err != nil {
		return err
	}
	if err := c.reserveBody(maxJSONBytes); err != nil {
		return err
	}
	p.Header.Kind = message.Group
	return c.store(p, -1, func(w io.Writer) error { return writeGroup(w, c.body, &p.Header) })
}

// writeGroup turns a JSON array into a group's body, and counts its members in group.
func writeGroup(w io.Writer, array io.Reader, group *message.Header) error {
	in, out := &cappedReader{in: array, left: maxJSONBytes}, bufio.NewWriterSize(w, 64<<10)
	err := readArray(in, func(decoder *json.Decoder) error {
		group.Members++
		if group.Members > message.MaxMembers {
			return fault.New(fault.TooLarge, "a group has at most %d members", message.MaxMembers).WithRemedy("split it")
		}
		var m member
		if err := decoder.Decode(&m); err != nil {
			return err
		}
		in.left = maxJSONBytes
		var h message.Header
		if m.Headers != nil {
			h.Fields = group.Fields // a member without headers of its own is given these when it is read
		}
		body, err := m.fill(&h)
		if err != nil {
			return err
		}
		record, err := message.AppendMember(out.AvailableBuffer(), &h)
		if err == nil {
			_, err = out.Write(append(record, body...))
		}
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

// readArray has next decode each element of a JSON array that is not empty, and says which one was at fault.
func readArray(in io.Reader, next func(*json.Decoder) error) error {
	decoder := json.NewDecoder(in)
	decoder.DisallowUnknownFields()
	malformed := func(err error) error {
		if _, ok := errors.AsType[fault.Code](err); ok {
			return err
		}
		return fault.New(fault.Invalid, `the body must be one whole JSON array of messages, such as [{"body": "hello"}]`)
	}
	if token, err := decoder.Token(); token != json.Delim('[') || !decoder.More() {
		return malformed(err)
	}
	for n := 1; decoder.More(); n++ {
		if err := next(decoder); err != nil {
			code, ok := errors.AsType[fault.Code](err)
			if !ok {
				code = fault.Invalid
			}
			return fault.New(code, "nothing was stored, because of message %d: %v", n, err)
		}
	}
	if token, err := decoder.Token(); token != json.Delim(']') {
		return malformed(err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return malformed(err)
	}
	return nil
}

// A cappedReader fails if in has more than left bytes.
type cappedReader struct {
	in   io.Reader
	left int
}

func (c *cappedReader) Read(p []byte) (n int, err error) {
	if c.left >= 0 {
		n, err = c.in.Read(p[:min(len(p), c.left+1, 64<<10)])
	}
	c.left -= n
	if c.left < 0 {
		return 0, fault.New(fault.TooLarge, "a batch, or one member of a group, takes at most %s of JSON",
			names.FormatSize(maxJSONBytes)).WithRemedy("put large messages one at a time")
	}
	return n, err
}
