package client

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

// FromNew starts with what is published from now on.
func FromNew() Start { return Start{} }

// FromRetained starts with each topic's latest message.
func FromRetained() Start { return Start{from: message.FromRetained} }

// FromFirst starts with all that the brokers still have.
func FromFirst() Start { return Start{from: message.FromFirst} }

// FromTime starts with what was published from t on, by this machine's clock.
func FromTime(t time.Time) Start { return Start{from: message.FromTime, at: t} }

// now gives a time as an age, so that the node's clock need not agree.
func (s Start) now() message.Start {
	if s.from != message.FromTime {
		return message.Start{From: s.from}
	}
	return message.Start{From: s.from, Ago: min(max(time.Since(s.at), 0), message.MaxDuration)}
}

// A Subscription receives publications. After a lost connection a consumer group goes on where it was; a plain
// subscriber goes on with new publications, and does not see those made in between.
type Subscription struct {
	*Receiver
	editing sync.Mutex
}

// Subscribe receives the publications whose topics match any of the patterns, once each.
// In a pattern, * is one level and ** is any number. ctx governs only the opening.
func (c *Client) Subscribe(ctx context.Context, patterns []string, o SubscribeOptions) (*Subscription, error) {
	if len(patterns) == 0 {
		return nil, fault.New(fault.Invalid, `a subscription needs a pattern, such as "prices.**"`)
	}
	request := wire.Consume{Patterns: slices.Clone(patterns), Group: o.Consumer, Where: o.Where}
	if o.Retries != nil {
		if *o.Retries < 0 || *o.Retries > message.MaxRetries {
			return nil, fault.New(fault.Invalid, "retries must lie between 0 and %d", message.MaxRetries)
		}
		request.Retries, request.HasRetries = *o.Retries, true
	}
	r, err := c.startReceiver(ctx, &Receiver{prefetch: o.Prefetch, limit: o.Limit, from: o.From, request: request})
	if err != nil {
		return nil, err
	}
	return &Subscription{Receiver: r}, nil
}

// WaitKnown waits until every broker in reach knows the patterns. Whatever is published at those after that arrives.
func (s *Subscription) WaitKnown(ctx context.Context) error {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.ask(ctx, func(id, consumer uint64) wire.Frame { return &wire.Known{ID: id, Consumer: consumer} })
}

// Add adds patterns to a plain subscriber. They begin at from.
func (s *Subscription) Add(ctx context.Context, from Start, patterns ...string) error {
	return s.edit(ctx, from, func(current []string) []string {
		return slices.Compact(slices.Sorted(slices.Values(append(current, patterns...))))
	})
}

// Remove takes patterns from a plain subscriber. Publications that were already fetched are still handed out.
func (s *Subscription) Remove(ctx context.Context, patterns ...string) error {
	return s.edit(ctx, Start{}, func(current []string) []string {
		return slices.DeleteFunc(current, func(p string) bool { return slices.Contains(patterns, p) })
	})
}

func (s *Subscription) edit(ctx context.Context, from Start, change func([]string) []string) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	patterns := change(slices.Clone(s.request.Patterns))
	if len(patterns) == 0 {
		return fault.New(fault.Invalid, "a subscription keeps at least one pattern").WithRemedy("close it instead")
	}
	if err := checkRequest(&wire.Consume{Patterns: patterns}); err != nil {
		return err
	}
	err := s.ask(ctx, func(id, consumer uint64) wire.Frame {
		return &wire.Patterns{ID: id, Consumer: consumer, Patterns: patterns, Start: from.now()}
	})
	if err == nil {
		s.request.Patterns = patterns
	}
	return err
}

// ask makes a request about the subscription, again if the connection is lost. The client is locked.
func (s *Subscription) ask(ctx context.Context, request func(id, consumer uint64) wire.Frame) error {
	for {
		stream, err := s.open(ctx)
		if err != nil {
			return err
		}
		id := s.client.nextID()
		if err := s.client.ask(ctx, stream.link, id, request(id, stream.id)); !errors.Is(err, errLost) {
			return err
		}
	}
}

// Missed returns how many publications are known to have passed the subscriber by, in all. Mostly these are ones
// that retention removed before they were read.
func (s *Subscription) Missed() int64 {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.missed
}
