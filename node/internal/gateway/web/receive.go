package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	maxReceive      = 1000    // messages in one answer
	maxReceiveBytes = 1 << 20 // an answer takes no more messages once it has this much
	maxWait         = 5 * time.Minute
)

// A filter is the selector expression that every way of receiving takes.
type filter struct {
	Where string `json:"where"`
}

type amount struct {
	N    int      `json:"n"`
	Wait duration `json:"wait"`
}

type getQuery struct {
	amount
	filter
	message.Selector
	message.ExactSelector
}

type consumeQuery struct {
	amount
	filter
	Consumer string `json:"consumer"`
	From     start  `json:"from"`
	Retries  *int   `json:"retries"`
}

// A delivery is a message as a receiver gets it.
type delivery struct {
	message.View
	Members      []delivery `json:"members,omitempty"` // of a group that fits into a record
	BodyURL      string     `json:"body_url,omitempty"`
	Lease        string     `json:"lease,omitempty"`
	LeaseSeconds float64    `json:"lease_seconds,omitempty"`
}

func (s *server) get(c *call, q getQuery) error {
	return s.receive(c, q.amount, session.Reading{Queue: c.r.PathValue("queue"), Where: q.Where, Selector: q.Or(q.Selector)})
}

func (s *server) peek(c *call, q getQuery) error {
	return s.receive(c, q.amount, session.Reading{Queue: c.r.PathValue("queue"), Where: q.Where, Selector: q.Or(q.Selector), Peek: true})
}

func (s *server) consume(c *call, q consumeQuery) error {
	if q.Consumer == "" {
		return fault.New(fault.Invalid, "receiving from topics needs a consumer group, which keeps its place between requests").
			WithRemedy("add consumer=NAME, or use events")
	}
	return s.receive(c, q.amount, session.Reading{
		Patterns: c.patterns(), Where: q.Where, Group: q.Consumer, Start: message.Start(q.From), Retries: q.Retries,
	})
}

func (c *call) patterns() []string { return strings.Split(c.r.PathValue("topic"), ",") }

func (s *server) receive(c *call, want amount, reading session.Reading) error {
	if want.N < 1 || want.N > maxReceive || time.Duration(want.Wait) > maxWait {
		return fault.New(fault.Invalid, "n must lie between 1 and %d, and wait must be at most %s", maxReceive, maxWait)
	}
	room, err := s.leases.room(c.session.User())
	if err := cmp.Or(err, c.noBody()); err != nil {
		return err
	}
	r, err := c.receiver(reading)
	if err != nil {
		return err
	}
	defer r.release()
	taken, err := r.take(c.ctx, min(want.N, room), time.Duration(want.Wait))
	if err != nil {
		return err
	}
	deliveries := []delivery{}
	for _, d := range taken {
		var shown delivery
		if err == nil {
			shown, err = s.deliver(r, d)
		}
		if err != nil {
			r.Settle([]uint64{d.Tag}, message.Release, "", nil)
			continue
		}
		deliveries = append(deliveries, shown)
	}
	if err != nil && len(deliveries) == 0 {
		return err
	}
	return writeJSON(c.w, http.StatusOK, deliveries)
}

// take returns up to n deliveries, having waited for the first. It leaves no credit, since r may outlive the request.
func (r *receiver) take(ctx context.Context, n int, wait time.Duration) (taken []message.Delivery, err error) {
	size := 0
	next := func(ctx context.Context) (drained bool, err error) {
		batch, err := r.Next(ctx)
		for _, d := range batch.Deliveries {
			taken, size = append(taken, d), size+len(d.Record)
		}
		return batch.Drained, err
	}
	drain := func(limit int) error {
		for r.Probe(); size < limit; {
			if drained, err := next(ctx); drained || err != nil {
				return err
			}
		}
		return nil
	}
	r.Grant(n)
	err = drain(maxReceiveBytes)
	waiting, stop := context.WithTimeout(ctx, wait)
	defer stop()
	for err == nil && len(taken) == 0 && waiting.Err() == nil {
		_, err = next(waiting)
		if errors.Is(err, context.DeadlineExceeded) {
			err = nil
		}
	}
	if err == nil && len(taken) > 0 && len(taken) < n {
		r.Grant(-n)
		err = drain(n * message.MaxEntryBytes) // what was delivered in the meantime
	}
	return taken, cmp.Or(err, ctx.Err())
}

// deliver hands d to the application. It gets a lease if it must be acknowledged, or if its body is to be downloaded.
func (s *server) deliver(r *receiver, d message.Delivery) (shown delivery, err error) {
	var h message.Header
	if err := d.Record.Decode(&h); err != nil {
		return shown, fault.New(fault.Damaged, "a stored message cannot be read: %v", err)
	}
	shown.View = message.NewView(r.queue, &h, &d.Entry)
	var kept message.Record
	if h.Kind == message.Bytes && !h.Spooled {
		shown.SetBody(d.Record.Body())
	} else {
		kept = d.Record
	}
	if kept == nil && r.LeaseTime() == 0 {
		return shown, nil
	}
	term := r.term()
	shown.Lease, err = s.leases.add(r, d.Tag, kept, term)
	if err != nil {
		return shown, err
	}
	shown.LeaseSeconds = term.Seconds()
	if kept != nil {
		shown.BodyURL = bodyURL(shown.Lease)
	}
	if h.Kind == message.Group && !h.Spooled && h.Members <= maxReceive {
		err = eachMember(&h, bytes.NewReader(d.Record.Body()), r.queue, shown.Lease, func(m delivery) error {
			m.Attempts = d.Attempts
			shown.Members = append(shown.Members, m)
			return nil
		})
	}
	return shown, err
}
