package psbroker

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

const (
	maxBatchBytes = 256 << 10
	// maxUnsettled is how many spooled bodies a subscriber may keep on disk by not settling them.
	maxUnsettled = 4096
	// maxFetches is how many additions of patterns may be waiting for their history.
	maxFetches = MaxPatterns
)

// A Subscriber reads the logs at its own pace, with no leases and no buffer, so a slow one costs nothing.
// Its methods are those of session.Subscription.
type Subscriber struct {
	broker *Broker
	reader reader
	ctx    context.Context
	stop   context.CancelFunc
	turn   int // the log to read first; only Next uses it

	mu      sync.Mutex
	credit  int
	probe   bool
	lastTag uint64
	bodies  map[uint64]body
	fetches []*pendingHistory
}

// pendingHistory is the history of patterns that were added together. Live traffic waits until it has been read.
type pendingHistory struct {
	*fetch
	join   *join
	except []string      // earlier patterns, whose topics the subscriber gets already
	turn   chan struct{} // holds a value while Known or Next is using the fetch
	begun  atomic.Bool   // every source has given its first page
}

// A body is a spooled body that is kept for a delivery.
type body struct {
	unit *queue.Unit
	pin  *spool.Pin
}

// Subscribe opens a plain subscriber with no credit.
func (b *Broker) Subscribe(patterns []string, start message.Start) (*Subscriber, error) {
	s := &Subscriber{broker: b, bodies: map[uint64]body{}}
	s.reader.wake = wake.New()
	s.ctx, s.stop = context.WithCancel(b.ctx)
	if err := s.SetPatterns(patterns, start); err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

// SetPatterns replaces the patterns. Added ones begin at start.
func (s *Subscriber) SetPatterns(patterns []string, start message.Start) error {
	b := s.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	patterns, err := b.checkPatterns(patterns)
	if err == nil {
		err = checkStart(start)
	}
	if err != nil {
		return err
	}
	s.mu.Lock() // so that Next cannot read an added pattern's live traffic before it knows of its history
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return s.errClosed()
	}
	var j *join
	if start.From != message.FromNew {
		j = new(join)
		if len(s.fetches) >= maxFetches {
			return fault.New(fault.Full, "the subscription has the history of %d changes still to read", maxFetches).
				WithRemedy("receive first")
		}
	}
	if added := b.replacePatterns(&s.reader, patterns, j); j != nil && len(added) > 0 {
		except := slices.DeleteFunc(patterns, func(old string) bool {
			return s.reader.patterns[old] == j || !slices.ContainsFunc(added, func(p string) bool { return names.Overlap(old, p) })
		})
		s.fetches = append(s.fetches, &pendingHistory{
			fetch: b.newFetch(added, newProgress(start), plainPatience), join: j, except: except, turn: make(chan struct{}, 1),
		})
		s.reader.wake.Notify()
	}
	return nil
}

// Known waits until every broker in reach knows the current patterns. By then their history has begun, so what is
// published afterwards cannot take the place of a retained publication.
func (s *Subscriber) Known(ctx context.Context) error {
	s.mu.Lock()
	fetches := slices.Clone(s.fetches)
	s.mu.Unlock()
	for _, h := range fetches {
		if h.begun.Load() {
			continue
		}
		if err := s.withHistory(ctx, h, func(context.Context) error { return nil }); err != nil {
			return err
		}
	}
	return s.broker.known(ctx)
}

// withHistory fills a fetch, and runs use while no one else has it.
func (s *Subscriber) withHistory(ctx context.Context, h *pendingHistory, use func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	select {
	case h.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() {
		s.reader.missed.Add(h.lost)
		h.lost = 0
		<-h.turn
	}()
	if h.Done {
		return nil
	}
	if err := h.fill(ctx); err != nil {
		return err
	}
	h.begun.Store(true)
	return use(ctx)
}

// Grant allows n more deliveries.
func (s *Subscriber) Grant(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.credit = max(min(s.credit+min(n, queue.MaxPrefetch), queue.MaxPrefetch), 0)
	s.reader.wake.Notify()
}

// Probe asks for a batch with Drained set, once everything available within the credit has been delivered.
func (s *Subscriber) Probe() {
	for _, p := range s.reader.places() {
		p.log.atEnd(func(*queue.Tx) {})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.probe = true
	s.reader.wake.Notify()
}

// Next waits for deliveries, for news of missed ones, or for the answer to a probe.
func (s *Subscriber) Next(ctx context.Context) (batch message.Batch, err error) {
	for {
		if s.ctx.Err() != nil {
			return batch, s.errClosed()
		}
		s.mu.Lock()
		room, probe := min(s.credit, maxUnsettled-len(s.bodies)), s.probe
		var history *pendingHistory
		more := false
		if len(s.fetches) > 0 {
			history = s.fetches[0]
		} else if room > 0 {
			more, err = s.readLive(&batch, room)
		}
		s.mu.Unlock()
		if history != nil && room > 0 {
			more = true
			err = s.withHistory(ctx, history, func(ctx context.Context) error { return s.readHistory(ctx, history, &batch, room) })
		}
		if s.ctx.Err() != nil {
			return message.Batch{}, s.errClosed()
		} else if err != nil && len(batch.Deliveries) == 0 {
			return batch, err
		}
		batch.Missed = s.reader.missed.Swap(0)
		if probe && !more {
			s.mu.Lock()
			s.probe, batch.Drained = false, true
			s.mu.Unlock()
		}
		if len(batch.Deliveries) > 0 || batch.Drained || batch.Missed > 0 {
			return batch, nil
		}
		var wake <-chan struct{} = s.reader.wake
		if more {
			wake = closed
		}
		select {
		case <-wake:
		case <-s.ctx.Done():
		case <-ctx.Done():
			return batch, ctx.Err()
		}
	}
}

// readLive reads from one log in which the subscriber is behind, and reports whether there was one. s.mu is held.
func (s *Subscriber) readLive(batch *message.Batch, room int) (bool, error) {
	positions := s.reader.places()
	for range positions {
		s.turn = (s.turn + 1) % len(positions)
		if p := positions[s.turn]; p.behind.Load() {
			return true, s.read(p, batch, room)
		}
	}
	return false, nil
}

func (s *Subscriber) read(p *position, batch *message.Batch, room int) error {
	var deliveries []message.Delivery
	var spooled *message.Header // of the last delivery; the spool cannot be asked with the unit locked
	unit := p.log.unit
	err := unit.View(func(tx *queue.ReadTx) {
		bytes := 0
		tx.Scan(p.log.queue, queue.Span{At: &p.at, Until: &p.until}, func(m queue.Logged) queue.Verdict {
			if !p.wants(m) {
				return queue.Pass
			}
			if len(deliveries) == room || bytes >= maxBatchBytes || spooled != nil {
				return queue.Stop
			}
			if m.Spooled() {
				spooled = new(message.Header)
				m.Header(spooled)
			}
			e := m.Entry()
			if deliveries == nil {
				deliveries = make([]message.Delivery, 0, min(room, p.at.Distance(&p.until), maxBatchBytes/len(e.Record)+1))
			}
			deliveries, bytes = append(deliveries, message.Delivery{Entry: e}), bytes+len(e.Record)
			return queue.Pass
		})
		if p.at.Reached(&p.until) {
			p.behind.Store(false)
		}
	})
	var pin *spool.Pin
	if spooled != nil {
		pin = unit.Spool().Pin(spooled.Hash)
		if pin == nil {
			s.reader.missed.Add(spooled.Count())
			deliveries = deliveries[:len(deliveries)-1]
		}
	}
	for i := range deliveries {
		s.label(&deliveries[i])
	}
	if pin != nil {
		s.bodies[s.lastTag] = body{unit, pin}
	}
	batch.Deliveries = deliveries
	return err
}

// label makes an entry of a log a delivery, and counts it against the credit. s.mu is held.
func (s *Subscriber) label(d *message.Delivery) {
	s.lastTag++
	s.credit--
	d.Tag, d.Attempts, d.For = s.lastTag, 1, ""
}

// readHistory delivers what has been fetched of the first pending history.
func (s *Subscriber) readHistory(ctx context.Context, h *pendingHistory, batch *message.Batch, room int) error {
	wanted := s.stillWanted(h)
	for bytes := 0; len(batch.Deliveries) < room && bytes < maxBatchBytes; {
		item := h.peek()
		if item == nil {
			break
		}
		if topic := item.header.Topic; matchesAny(wanted, topic) && !matchesAny(h.except, topic) {
			if item.header.Spooled && len(batch.Deliveries) > 0 {
				break // it may take long to come
			}
			if err := s.deliverHistory(ctx, h, item, batch); err != nil {
				return err
			}
			bytes += len(item.Record)
		}
		h.pop(item)
	}
	h.Done = h.finished() || len(wanted) == 0
	if h.Done {
		h.join.marks.Store(&h.Marks)
		s.mu.Lock()
		s.fetches = slices.Delete(s.fetches, 0, 1)
		s.mu.Unlock()
	}
	return nil
}

func (s *Subscriber) stillWanted(h *pendingHistory) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.patterns), func(p string) bool { return s.reader.patterns[p] != h.join })
}

func (s *Subscriber) deliverHistory(ctx context.Context, h *pendingHistory, item *item, batch *message.Batch) error {
	var kept body
	if item.header.Spooled {
		var err error
		kept.unit, err = s.broker.host.Unit(s.broker.network().Topic(item.header.Topic).Unit)
		if err != nil {
			return err
		}
		kept.pin, err = h.body(ctx, item, kept.unit)
		if kept.pin == nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		kept.pin.Release()
		return s.errClosed()
	}
	d := message.Delivery{Entry: item.entry()}
	s.label(&d)
	if kept.pin != nil {
		s.bodies[d.Tag] = kept
	}
	batch.Deliveries = append(batch.Deliveries, d)
	return nil
}

// Hold does nothing, as there are no leases.
func (s *Subscriber) Hold(...uint64) {}

// LeaseTime returns 0: deliveries need no acknowledgement.
func (s *Subscriber) LeaseTime() time.Duration { return 0 }

// Open returns the spooled body of an unsettled delivery.
func (s *Subscriber) Open(tag uint64) (io.ReadSeekCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept, ok := s.bodies[tag]
	if !ok {
		return nil, fault.New(fault.LeaseLost, "the publication's body is no longer held").
			WithRemedy("read it before acknowledging it")
	}
	file, err := kept.unit.OpenBody(kept.pin.Hash)
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Settle lets go of the deliveries' bodies, whatever the outcome.
func (s *Subscriber) Settle(tags []uint64, _ message.Outcome, _ string, done func(error)) {
	s.mu.Lock()
	for _, tag := range tags {
		if kept, ok := s.bodies[tag]; ok {
			kept.pin.Release()
			delete(s.bodies, tag)
			s.reader.wake.Notify()
		}
	}
	s.mu.Unlock()
	if done != nil {
		done(nil)
	}
}

// Close ends the subscription, and makes Next return fault.Closed.
func (s *Subscriber) Close() {
	s.stop()
	s.broker.mu.Lock()
	s.mu.Lock()
	s.broker.detach(&s.reader)
	tags := slices.Collect(maps.Keys(s.bodies))
	s.mu.Unlock()
	s.broker.mu.Unlock()
	s.Settle(tags, message.Release, "", nil)
}

func (s *Subscriber) errClosed() error {
	if s.broker.ctx.Err() != nil {
		return s.broker.errStopping()
	}
	return fault.New(fault.Closed, "the subscription is closed")
}
