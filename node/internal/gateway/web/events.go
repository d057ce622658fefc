package web

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	eventCredit = 256
	// A quiet stream gets a comment this often, which keeps proxies from closing it and shows when its reader has gone.
	heartbeat = 15 * time.Second
)

type eventsQuery struct {
	filter
	From start `json:"from"`
}

// events streams publications to a plain subscriber, as server-sent events.
func (s *server) events(c *call, q eventsQuery) error {
	r, err := c.receiver(session.Reading{Patterns: c.patterns(), Where: q.Where, Start: message.Start(q.From)})
	if err != nil {
		return err
	}
	defer r.release()
	c.w.Header().Set("Content-Type", "text/event-stream")
	c.w.Header().Set("X-Accel-Buffering", "no") // nginx would hold events back
	if c.r.Method == http.MethodHead {
		return nil
	}
	stream := &eventStream{w: c.w}
	ctx, stop := context.WithCancel(c.ctx)
	var announcer sync.WaitGroup
	stream.comment()
	announcer.Go(func() {
		if subscription, ok := r.Consumer.(session.Subscription); ok && subscription.Known(ctx) == nil {
			send(stream, "subscribed", admin.None{})
			_ = stream.flush() // relay meets the same failure
		}
	})
	err = s.relay(ctx, r, stream)
	stop()
	announcer.Wait()
	r.Grant(-eventCredit) // bodies that were offered can still be downloaded
	if errors.Is(err, context.Canceled) {
		err = errStopping
	}
	send(stream, "closed", refusalOf(err))
	return nil
}

func (s *server) relay(ctx context.Context, r *receiver, stream *eventStream) error {
	for r.Grant(eventCredit); ; {
		if err := stream.flush(); err != nil {
			return err
		}
		waiting, stop := context.WithTimeout(ctx, heartbeat)
		batch, err := r.Next(waiting)
		stop()
		if errors.Is(err, context.DeadlineExceeded) {
			stream.comment()
		} else if err != nil {
			return err
		}
		if batch.Missed > 0 {
			send(stream, "missed", admin.Count{Messages: batch.Missed})
		}
		for _, d := range batch.Deliveries {
			shown, err := s.deliver(r, d)
			if fault.CodeOf(err) == fault.Full { // it is shown without its body
				r.Settle([]uint64{d.Tag}, message.Ack, "", nil)
			} else if err != nil {
				return err
			}
			send(stream, "message", shown)
		}
		r.Grant(len(batch.Deliveries))
	}
}

// An eventStream is safe for concurrent use. A failed write shows at the next flush.
type eventStream struct {
	mu sync.Mutex // guards w
	w  *response
}

// send writes one event. JSON has no raw line ends, so no text can start another.
func send[T any](s *eventStream, name string, data T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, _ = io.WriteString(s.w, "event: "+name+"\ndata: ")
	_ = encode(s.w, data)
	_, _ = io.WriteString(s.w, "\n")
}

func (s *eventStream) comment() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, _ = io.WriteString(s.w, ":\n\n")
}

func (s *eventStream) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.w.allowTime()
	return s.w.control.Flush()
}
