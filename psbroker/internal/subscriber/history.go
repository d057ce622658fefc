package subscriber

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
)

const (
	// maxPending is how many additions of patterns may be waiting for their history.
	maxPending = interest.MaxPatterns
	// patience is how long a subscriber waits for a broker that goes out of reach while giving history.
	patience = 30 * time.Second
)

// pendingHistory is the history of patterns that were added together. Live traffic waits until it has been read.
type pendingHistory struct {
	patterns []string
	except   []string // earlier patterns, whose topics the subscriber gets already
	join     *topiclog.Join
	begun    atomic.Bool // every source has given its first page

	inUse chan struct{} // a lock that a context can give up on; guards what follows
	fetch *history.Fetch
	done  bool
}

func (s *Subscriber) addWithHistoryLocked(patterns []string, start message.Start) error {
	if len(s.pending) >= maxPending {
		return fault.New(fault.Full, "the subscription has the history of %d changes still to read", maxPending).
			WithRemedy("receive first")
	}
	join := new(topiclog.Join)
	added := s.parts.Table.Replace(s.reader, patterns, join)
	if len(added) == 0 {
		return nil
	}
	except := slices.DeleteFunc(patterns, func(old string) bool {
		return s.reader.Patterns()[old] == join || !slices.ContainsFunc(added, func(p string) bool { return names.Overlap(old, p) })
	})
	s.pending = append(s.pending, &pendingHistory{
		patterns: added, except: except, join: join, inUse: make(chan struct{}, 1),
		fetch: s.parts.History.NewFetch(added, history.NewProgress(start), history.Patience{Limit: patience}),
	})
	s.wake.Notify()
	return nil
}

// Known waits until every broker in reach knows the current patterns. By then their history has begun, so what is
// published afterwards cannot take the place of a retained publication.
func (s *Subscriber) Known(ctx context.Context) error {
	s.mu.Lock()
	pending := slices.Clone(s.pending)
	s.mu.Unlock()
	for _, h := range pending {
		if h.begun.Load() {
			continue
		}
		if err := s.withHistory(ctx, h, func(context.Context) error { return nil }); err != nil {
			return err
		}
	}
	return s.parts.Surveyor.Known(ctx)
}

// withHistory fills a fetch, and runs use while no one else has it.
func (s *Subscriber) withHistory(ctx context.Context, h *pendingHistory, use func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	select {
	case h.inUse <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() {
		s.reader.Miss(h.fetch.TakeLost())
		<-h.inUse
	}()
	if h.done {
		return nil
	}
	if err := h.fetch.Fill(ctx); err != nil {
		return err
	}
	h.begun.Store(true)
	return use(ctx)
}

// readHistory delivers what has been fetched of the first pending history.
func (s *Subscriber) readHistory(ctx context.Context, h *pendingHistory, batch *message.Batch, room int) error {
	wanted := s.stillWanted(h)
	for bytes := 0; len(batch.Deliveries) < room && bytes < maxBatchBytes; {
		item := h.fetch.Peek()
		if item == nil {
			break
		}
		if topic := item.Header.Topic; topiclog.MatchesAny(wanted, topic) && !topiclog.MatchesAny(h.except, topic) {
			if item.Header.Spooled && len(batch.Deliveries) > 0 {
				break // it may take long to come
			}
			if err := s.deliverHistory(ctx, h, item, batch); err != nil && !errors.Is(err, history.ErrLost) {
				return err
			}
			bytes += len(item.Entry().Record)
		}
		h.fetch.Pop(item)
	}
	h.done = h.fetch.Finished() || len(wanted) == 0
	if h.done {
		s.reader.SetMarks(h.join, h.fetch.Progress().Marks)
		s.mu.Lock()
		s.pending = slices.Delete(s.pending, 0, 1)
		s.mu.Unlock()
	}
	return nil
}

func (s *Subscriber) stillWanted(h *pendingHistory) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.patterns), func(p string) bool { return s.reader.Patterns()[p] != h.join })
}

func (s *Subscriber) deliverHistory(ctx context.Context, h *pendingHistory, item *history.Item, batch *message.Batch) (err error) {
	var kept body
	if item.Header.Spooled {
		kept.unit, err = s.parts.Units.Get(s.parts.Trees.Load().Network.Topic(item.Header.Topic).Unit)
		if err == nil {
			kept.pin, err = h.fetch.Body(ctx, item, kept.unit)
		}
		if err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		kept.pin.Release()
		return s.errClosed()
	}
	d := message.Delivery{Entry: item.Entry()}
	s.labelLocked(&d)
	if kept.pin != nil {
		s.bodies[d.Tag] = kept
	}
	batch.Deliveries = append(batch.Deliveries, d)
	return nil
}
