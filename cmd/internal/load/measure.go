package load

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// ErrStalled is the cause with which Watch ends its context.
var ErrStalled = errors.New("nothing arrives")

// Watch returns a context that ends when none of the stream's messages has arrived for between one and two times
// patience. Call stop when done.
func (s *Stream) Watch(ctx context.Context, patience time.Duration) (watched context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for {
			before := s.progress.Load()
			select {
			case <-ctx.Done():
				return
			case <-time.After(patience):
				if s.progress.Load() == before {
					cancel(ErrStalled)
				}
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// Throughput has each producer send count messages, and each consumer receive them all. It returns the time from the
// first put to the last confirmed acknowledgement.
func (s *Stream) Throughput(ctx context.Context, producers []Producer, consumers []Consumer, count int) (time.Duration, error) {
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for i, p := range producers {
		group.Go(func() error { return s.Produce(ctx, p, i, count) })
	}
	for _, c := range consumers {
		group.Go(func() error { return s.Consume(ctx, c, len(producers), count) })
	}
	err := group.Wait()
	return time.Since(start), err
}

// Latencies are the times from put to arrival, shortest first.
type Latencies []time.Duration

// Percentile returns the time within which p percent of the messages arrived, or 0 if there were none.
func (l Latencies) Percentile(p float64) time.Duration {
	if len(l) == 0 {
		return 0
	}
	return l[max(0, int(math.Ceil(p*float64(len(l))/100))-1)]
}

// OneAtATime sends count messages, each when the one before it has arrived and its acknowledgement is confirmed.
func (s *Stream) OneAtATime(ctx context.Context, p Producer, c Consumer, count int) (Latencies, error) {
	var times Latencies
	var buf []byte
	next := []int{0}
	for n := range count {
		buf = s.body(buf, 0, n)
		start := time.Now()
		if err := p.Send(ctx, buf); err != nil {
			return nil, err
		}
		if err := s.take(ctx, c, next); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
		if err := errors.Join(p.Flush(ctx), c.Flush(ctx)); err != nil {
			return nil, err
		}
	}
	slices.Sort(times)
	return times, nil
}

// Paced sends a message at every interval, however late the others are, until done is closed.
func (s *Stream) Paced(ctx context.Context, p Producer, c Consumer, interval time.Duration, done <-chan struct{}) (Latencies, error) {
	group, ctx := errgroup.WithContext(ctx)
	sent := make(chan time.Time, 1<<16)
	group.Go(func() error {
		defer close(sent)
		tick := time.NewTicker(interval)
		defer tick.Stop()
		for n := 0; ; n++ {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-done:
				return p.Flush(ctx)
			case <-tick.C:
			}
			select {
			case sent <- time.Now():
			default:
				return ErrStalled
			}
			if err := p.Send(ctx, s.body(nil, 0, n)); err != nil {
				return err
			}
		}
	})
	var times Latencies
	group.Go(func() error {
		next := []int{0}
		for start := range sent {
			if err := s.take(ctx, c, next); err != nil {
				return err
			}
			times = append(times, time.Since(start))
		}
		return c.Flush(ctx)
	})
	err := group.Wait()
	slices.Sort(times)
	return times, err
}
