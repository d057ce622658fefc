package inbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// leases is an inbox's consumer. It renews the lease of each message that it has handed out, until that is settled.
type leases struct {
	consumer *queue.Consumer
	unit     *queue.Unit
	batch    int // the most messages that next returns
	credit   int // granted, and not yet used
	stop     chan struct{}
	wg       sync.WaitGroup

	mu   sync.Mutex // guards tags
	tags map[uint64]struct{}
}

func openLeases(unit *queue.Unit, name string, batch int) (*leases, error) {
	q, err := unit.Queue(queue.Name{Queue: name})
	if err != nil {
		return nil, err
	}
	consumer, err := q.Consume(message.Selector{})
	if err != nil {
		return nil, err
	}
	l := &leases{consumer: consumer, unit: unit, batch: batch, stop: make(chan struct{}), tags: map[uint64]struct{}{}}
	l.askForMore(batch)
	consumer.Probe() // so that next returns once even if the queue is empty, and an old problem ends
	l.wg.Go(l.renew)
	return l, nil
}

// askForMore lets the queue deliver the next batch, of at most limit messages.
func (l *leases) askForMore(limit int) {
	want := min(l.batch, limit)
	l.consumer.Grant(want - l.credit)
	l.credit = want
}

// next waits for messages. At the deadline, unless that is zero, it returns none.
func (l *leases) next(ctx context.Context, deadline time.Time) ([]*arrival, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	batch, err := l.consumer.Next(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	l.credit -= len(batch.Deliveries)
	// A lease may have ended during the last batch, and its message may then be in this one twice.
	err = l.unit.Update(func(tx *queue.Tx) error {
		batch.Deliveries = slices.DeleteFunc(batch.Deliveries, func(d message.Delivery) bool { return tx.CheckLease(l.consumer, d.Tag) != nil })
		return nil
	}, nil)
	arrivals := make([]*arrival, len(batch.Deliveries))
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, d := range batch.Deliveries {
		arrivals[i], l.tags[d.Tag] = newArrival(d), struct{}{}
	}
	return arrivals, err
}

func (l *leases) renew() {
	for {
		select {
		case <-l.stop:
			return
		case <-time.After(max(l.consumer.LeaseTime()/3, 10*time.Millisecond)):
			l.consumer.Hold(l.unsettled()...)
		}
	}
}

func (l *leases) unsettled() []uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.tags))
}

func (l *leases) drop(arrivals ...*arrival) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range arrivals {
		delete(l.tags, a.Tag)
	}
}

// ack acknowledges messages, and calls also for each in the same commit. It leaves out one whose lease has ended.
func (l *leases) ack(ctx context.Context, arrivals []*arrival, also func(*queue.Tx, *arrival)) error {
	if len(arrivals) == 0 {
		return nil
	}
	defer l.drop(arrivals...)
	return l.unit.UpdateWait(ctx, func(tx *queue.Tx) error {
		for _, a := range arrivals {
			if tx.CheckLease(l.consumer, a.Tag) == nil {
				tx.AckAs(l.consumer, a.Tag, a.outcome(), a.landedAs)
				also(tx, a)
			}
		}
		return nil
	})
}

// fail retries or dead-letters a message, with its error as the reason.
func (l *leases) fail(a *arrival, outcome message.Outcome) {
	l.consumer.Settle([]uint64{a.Tag}, outcome, "inbox: "+a.err.Error(), nil)
	l.drop(a)
}

// close returns the unsettled messages to the queue. Closing the consumer alone would count an attempt for each.
func (l *leases) close() {
	close(l.stop)
	l.wg.Wait()
	l.consumer.Grant(-l.credit)
	l.consumer.Settle(l.unsettled(), message.Release, "", nil)
	l.consumer.Close()
}
