package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
)

// A target is where a put is going, once that is known to exist and to be permitted.
type target struct {
	to   plan.Destination
	unit *queue.Unit
	// For a publication, instead of to.
	topic string
	log   *psbroker.Log
}

func (t *target) name() string {
	if t.log != nil {
		return topicMark + t.topic
	}
	return t.to.Address.String()
}

// A staged put is checked and encoded, with any large body in the spool. All that is left is one turn at the unit.
type staged struct {
	target
	header message.Header
	entry  message.Entry
	upload *Upload
	digest message.Hash // of the body, for a put with its own id
	buf    []byte
}

var stagedPuts = sync.Pool{New: func() any { return new(staged) }}

// release must follow the turn at the unit, which is what keeps the body from then on.
func (st *staged) release() {
	if st.upload != nil {
		st.upload.Abort()
	}
	*st = staged{buf: st.buf[:0]}
	stagedPuts.Put(st)
}

func (s *Session) target(v *router.View, address string, h *message.Header) (t target, err error) {
	h.Private = ""
	if topic, ok := strings.CutPrefix(address, TopicPrefix); ok && topic != "" && (h.Topic == "" || h.Topic == topic) {
		h.Topic, address = topic, ""
	}
	if h.Topic != "" {
		return s.topicTarget(v, address, h)
	}
	if _, err := s.lookUp(v); err != nil {
		return t, err
	}
	to, err := s.resolve(v, address)
	if err != nil {
		return t, err
	}
	t.to, h.Private = to.Destination, to.token
	if err := s.mayUseQueue(v, plan.Put, t.to.Address, h.Producer); err != nil {
		return t, err
	}
	if isSystemQueue(t.to.Address) {
		return t, fault.New(fault.Denied, "only the node writes to %s", t.to.Address).
			WithRemedy("put to another queue")
	}
	if err := v.Accepts(&t.to, v.Self.Name); err != nil {
		return t, err
	}
	t.unit, err = s.service.units.Get(t.to.Unit)
	return t, err
}

// CheckPut refuses an address that the session can put nothing to, whichever producer group a message may name.
func (s *Session) CheckPut(address string) error {
	v := s.service.router.View()
	_, refusal := s.target(v, address, &message.Header{})
	user, err := s.lookUp(v)
	if user == nil || !errors.Is(refusal, fault.Denied) {
		return cmp.Or(err, refusal)
	}
	for _, g := range user.Allow { // a grant's `as` matches itself
		if _, err := s.target(v, address, &message.Header{Producer: g.As}); err == nil {
			return nil
		}
	}
	return refusal
}

func isSystemQueue(a plan.Address) bool {
	return a.Queue == plan.SysEvents || a.Queue == plan.SysDead || strings.HasPrefix(a.Queue, plan.SysDead+".")
}

// stage takes over p's upload whether or not it succeeds.
func (s *Session) stage(ctx context.Context, p *Put, id string) (*staged, error) {
	st := stagedPuts.Get().(*staged)
	st.header, st.upload = p.Header, p.Upload
	if err := s.fill(ctx, st, p, id); err != nil {
		st.release()
		return nil, err
	}
	return st, nil
}

func (s *Session) fill(ctx context.Context, st *staged, p *Put, id string) (err error) {
	v, h, body := s.service.router.View(), &st.header, p.Body
	st.target, err = s.target(v, p.To, h)
	if err != nil {
		return err
	}
	h.OwnID, h.ID, h.Origin, h.Spooled = h.ID != "", id, v.Self.Name, false
	h.Size = int64(len(body))
	h.Custody, h.Unknown = message.Stamp{}, message.Unknown{} // only nodes set these
	if st.upload != nil {
		h.Size, body = st.upload.Offset(), nil
	}
	if err := s.checkHeader(v, h); err != nil {
		return err
	}
	if err := s.pace(ctx, v, p.To, st); err != nil {
		return err
	}
	if len(body) > message.MaxInline {
		st.upload, err = s.Upload(UploadRequest{To: p.To, Topic: h.Topic, Header: *h, Size: h.Size})
		if err != nil {
			return err
		}
		if _, err := st.upload.Write(body); err != nil {
			return err
		}
		body = nil
	}
	if err := st.hash(body); err != nil {
		return err
	}
	if err := st.checkMembers(v, body); err != nil {
		return err
	}
	h.PutAt = time.Now()
	st.entry.Record, err = message.Append(st.buf[:0], h, body)
	if err == nil {
		st.buf = st.entry.Record
	}
	if err == nil && st.log != nil {
		err = psbroker.CheckRecord(st.entry.Record)
	}
	return err
}

func (s *Session) checkHeader(v *router.View, h *message.Header) error {
	if err := h.Check(); err != nil {
		return err
	}
	if h.Producer != "" {
		if err := names.CheckProducer(h.Producer, v.StrictNames); err != nil {
			return fault.New(fault.Invalid, "%v", err)
		}
	}
	if err := s.resolveReplyTo(v, h); err != nil {
		return fault.New(fault.CodeOf(err), "the queue for replies or receipts: %v", err)
	}
	if err := s.resolveReceipt(v, h); err != nil {
		return err
	}
	return v.CheckSize(h)
}

// resolveReplyTo turns the address for replies into one that means the same at every node.
func (s *Session) resolveReplyTo(v *router.View, h *message.Header) error {
	if h.ReplyTo == "" {
		return nil
	}
	if topic, ok := strings.CutPrefix(h.ReplyTo, TopicPrefix); ok {
		if err := names.CheckTopic(topic, v.StrictNames); err != nil {
			return fault.New(fault.Invalid, "%v", err)
		}
		return nil
	}
	to, err := s.resolve(v, h.ReplyTo)
	h.ReplyTo = to.String()
	return err
}

func (s *Session) resolveReceipt(v *router.View, h *message.Header) error {
	if h.Receipt == "" {
		return nil
	}
	to, err := v.Destination(h.Receipt)
	if err != nil {
		return fault.New(fault.CodeOf(err), "the queue for replies or receipts: %v", err)
	}
	if isSystemQueue(to.Address) {
		return fault.New(fault.Denied, "%s takes no receipts", to.Address).WithRemedy("name another queue")
	}
	h.Receipt = to.Address.String()
	// Nodes put receipts on the producer's behalf, so it must be one who uses that queue.
	if s.mayUseQueue(v, plan.Get, to.Address, "") == nil {
		return nil
	}
	return s.mayUseQueue(v, plan.Put, to.Address, h.Producer)
}

// pace waits for the rate limits of the node, of the queue and of its other name here, if it has one.
func (s *Session) pace(ctx context.Context, v *router.View, address string, st *staged) error {
	rates, messages := &s.service.rates, st.header.Count()
	if c := st.to.Cluster; c != nil {
		s.service.clusters.AwaitDepths(ctx, c)
	}
	if q := st.to.Queue; q != nil && q.Rate > 0 {
		if err := rates.wait(ctx, "queue "+st.name(), q.Rate, messages); err != nil {
			return err
		}
	}
	if q := v.Self.Queue(address); q != nil && q.IsRemote() && q.Rate > 0 {
		if err := rates.wait(ctx, "queue "+address, q.Rate, messages); err != nil {
			return err
		}
	}
	if st.log != nil && st.log.Entry().Rate > 0 {
		if err := rates.wait(ctx, "topics "+st.log.Entry().Match, st.log.Entry().Rate, messages); err != nil {
			return err
		}
	}
	return rates.wait(ctx, "the node", v.Self.Rate, messages)
}

// hash finishes any upload, and holds the body against the hash that the producer gave.
func (st *staged) hash(inline []byte) (err error) {
	h := &st.header
	switch {
	case st.upload != nil:
		h.Spooled = true
		h.Hash, err = st.upload.finish(st.unit, h.Hash)
		st.digest = h.Hash
	case h.Kind == message.File || h.OwnID || h.Hash != (message.Hash{}):
		st.digest = blake3.Sum256(inline)
		if h.Hash != (message.Hash{}) && h.Hash != st.digest {
			return errMismatch
		}
		h.Hash = (message.Hash{})
		if h.Kind == message.File {
			h.Hash = st.digest
		}
	}
	return err
}

// checkMembers reads through a group, so that no consumer ever meets a malformed one.
func (st *staged) checkMembers(v *router.View, inline []byte) error {
	h := &st.header
	if h.Kind != message.Group {
		return nil
	}
	var body io.Reader = bytes.NewReader(inline)
	if h.Spooled {
		f, err := st.unit.OpenBody(h.Hash)
		if err != nil {
			return err
		}
		defer f.Close()
		body = f
	}
	for group := message.NewGroupReader(h, body); ; {
		member, err := group.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		member.ID = h.ID // its own is longer, and is never stored
		if err == nil {
			err = errors.Join(member.Check(), v.CheckSize(&member))
		}
		if err != nil {
			return err
		}
	}
}
