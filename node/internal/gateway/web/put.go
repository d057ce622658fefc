package web

import (
	"encoding/hex"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// An envelope is how a message is to be delivered. A group has one for all its members.
type envelope struct {
	ID        string   `json:"id"`
	Priority  int      `json:"priority"`
	TTL       duration `json:"ttl"`
	Delay     duration `json:"delay"`
	Retries   *int     `json:"retries"`
	Transient bool     `json:"transient"`
	Producer  string   `json:"producer"`
	ReplyTo   string   `json:"reply_to"`
	Receipt   string   `json:"receipt"`
}

func (e *envelope) fill(h *message.Header) error {
	if e.Priority < 0 || e.Priority > message.MaxPriority {
		return fault.New(fault.Invalid, "priority %d does not exist", e.Priority).WithRemedy("use 0 to 9")
	}
	h.ID, h.Priority, h.TTL, h.Delay = e.ID, uint8(e.Priority), time.Duration(e.TTL), time.Duration(e.Delay)
	h.Transient, h.Producer, h.ReplyTo, h.Receipt = e.Transient, e.Producer, e.ReplyTo, e.Receipt
	if e.Retries != nil {
		h.Retries, h.HasRetries = *e.Retries, true
	}
	return nil
}

// Labels describe a message.
type labels struct {
	Name          string `json:"name"`
	Type          string `json:"type"`
	Key           string `json:"key"`
	CorrelationID string `json:"correlation_id"`
}

func (l *labels) fill(h *message.Header) {
	h.Name, h.Type, h.Key, h.CorrelationID = l.Name, l.Type, l.Key, l.CorrelationID
}

// shared is the query of every kind of put.
type shared struct {
	envelope
	labels
	Header []string `json:"header"` // NAME=VALUE
}

type putQuery struct {
	shared
	File   *string `json:"file"`
	BLAKE3 string  `json:"blake3"`
}

type confirmation struct {
	ID string `json:"id"`
}

// newPut returns the put that the request's path, query and Idempotency-Key describe.
func (c *call) newPut(q *shared) (*session.Put, error) {
	p := &session.Put{To: c.r.PathValue("queue"), Header: message.Header{Topic: c.r.PathValue("topic")}}
	if coding := c.r.Header.Get("Content-Encoding"); coding != "" && coding != "identity" {
		return nil, fault.New(fault.Invalid, "the node does not decode Content-Encoding %q", coding).
			WithRemedy("send the body without that header")
	}
	if keys := c.r.Header.Values("Idempotency-Key"); len(keys) > 0 {
		key := keys[0]
		if len(key) >= 2 && key[0] == '"' && key[len(key)-1] == '"' {
			key = key[1 : len(key)-1]
		}
		if len(keys) > 1 || key == "" || !utf8.ValidString(key) || q.ID != "" && q.ID != key {
			return nil, fault.New(fault.Invalid, "Idempotency-Key is the message's id, so give it once, as UTF-8 that is not empty")
		}
		q.ID = key
	}
	q.labels.fill(&p.Header)
	for _, pair := range q.Header {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, fault.New(fault.Invalid, "the parameter header is %q: write it as header=NAME=VALUE", pair)
		}
		p.Header.Fields = append(p.Header.Fields, message.Field{Name: name, Value: value})
	}
	return p, q.envelope.fill(&p.Header)
}

// withFields returns fields with those of own added, or put in the place of others of the same name.
func withFields(fields []message.Field, own map[string]string) []message.Field {
	fields = slices.DeleteFunc(slices.Clone(fields), func(f message.Field) bool { _, ok := own[f.Name]; return ok })
	for _, name := range slices.Sorted(maps.Keys(own)) {
		fields = append(fields, message.Field{Name: name, Value: own[name]})
	}
	return fields
}

func (s *server) put(c *call, q putQuery) error {
	p, err := c.newPut(&q.shared)
	if err != nil {
		return err
	}
	h := &p.Header
	if q.File != nil {
		h.Kind, h.Path = message.File, *q.File
	}
	if q.BLAKE3 != "" {
		hash, err := hex.DecodeString(q.BLAKE3)
		if err != nil || len(hash) != len(h.Hash) {
			return fault.New(fault.Invalid, "the parameter blake3 must be %d hexadecimal digits", 2*len(h.Hash))
		}
		h.Hash = message.Hash(hash)
	}
	if err := h.Check(); err != nil {
		return err
	}
	if c.r.ContentLength <= message.MaxInline { // a longer body goes straight to the spool
		if err := c.reserveBody(message.MaxInline); err != nil {
			return err
		}
	}
	return c.store(p, c.r.ContentLength, func(w io.Writer) error {
		size := int64(64 << 10)
		if c.r.ContentLength >= 0 {
			size = min(size, c.r.ContentLength+1)
		}
		_, err := io.CopyBuffer(w, c.body, make([]byte, size))
		return err
	})
}

// store puts p with the body that write makes, and answers once that is confirmed. size is -1 if it is not known.
func (c *call) store(p *session.Put, size int64, write func(io.Writer) error) error {
	body := &bodyWriter{session: c.session, put: p, size: size}
	var err error
	if size > message.MaxInline {
		err = body.spill() // so a client that waits for 100 Continue is refused before it sends anything
	}
	if err == nil {
		err = write(body)
	}
	if err != nil {
		if p.Upload != nil {
			p.Upload.Abort()
		}
		return err
	}
	id, err := c.session.PutWait(c.ctx, p)
	if err != nil {
		return err
	}
	return writeJSON(c.w, http.StatusCreated, confirmation{id})
}

// A bodyWriter collects a put's body: in memory while it fits into a record, and otherwise in the spool.
type bodyWriter struct {
	session *session.Session
	put     *session.Put
	size    int64
}

func (b *bodyWriter) Write(data []byte) (int, error) {
	p := b.put
	if p.Upload == nil && len(p.Body)+len(data) <= message.MaxInline {
		p.Body = append(p.Body, data...)
		return len(data), nil
	}
	if p.Upload == nil {
		if err := b.spill(); err != nil {
			return 0, err
		}
	}
	return p.Upload.Write(data)
}

func (b *bodyWriter) spill() (err error) {
	p := b.put
	p.Upload, err = b.session.Upload(session.UploadRequest{To: p.To, Topic: p.Header.Topic, Header: p.Header, Size: b.size})
	if err == nil && len(p.Body) > 0 {
		_, err = p.Upload.Write(p.Body)
	}
	p.Body = nil
	return err
}
