package session

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
)

// topicMark, with a topic, names it as the destination of an id or of a prepared message. No queue's name has a space.
const topicMark = "topic "

// TopicOf returns the topic for which a prepared message, or the dead letter of one, was meant.
func TopicOf(destination string) (topic string, ok bool) {
	return strings.CutPrefix(destination, topicMark)
}

func (id *identity) mayUseTopic(v *router.View, action plan.Action, pattern, group string) error {
	return id.may(v, action, func() string { return pattern }, group, func(grant string) bool { return names.Covers(grant, pattern) })
}

// mayPutTo checks the destination of a prepared message.
func (id *identity) mayPutTo(v *router.View, destination, producer string) error {
	if topic, ok := TopicOf(destination); ok {
		return id.mayUseTopic(v, plan.Pub, topic, producer)
	}
	address, _ := plan.ParseAddress(destination) // the node wrote it
	return id.mayUseQueue(v, plan.Put, address, producer)
}

func (s *Session) topicTarget(v *router.View, address string, h *message.Header) (t target, err error) {
	if address != "" {
		return t, fault.New(fault.Invalid, "the message names both a queue and a topic").WithRemedy("leave one out")
	}
	if err := s.mayUseTopic(v, plan.Pub, h.Topic, h.Producer); err != nil {
		return t, err
	}
	log, err := s.service.broker.Log(h.Topic)
	if err != nil {
		return t, err
	}
	return target{topic: h.Topic, log: log, unit: log.Unit()}, nil
}

// place returns the queue that must admit a message for t.
func (t *target) place(r *router.Router, tx *queue.Tx, h *message.Header, load queue.Load) (*queue.Queue, error) {
	if t.log != nil {
		return t.log.Choose(tx, h, load)
	}
	return r.Place(tx, &t.to, h), nil
}

// A subscription is a consumer of topic patterns.
type subscription struct {
	*consumer
	inner    Subscription
	group    string
	patterns atomic.Pointer[[]string]
}

func (s *Session) subscribe(r Reading) (Consumer, error) {
	if r.Queue != "" || r.Peek || r.Selector != (message.Selector{}) {
		return nil, fault.New(fault.Invalid, "a subscription takes no queue, selector or peek").
			WithRemedy("leave them out")
	}
	sub := &subscription{consumer: &consumer{session: s}, group: r.Group}
	sub.patterns.Store(new(slices.Clone(r.Patterns)))
	sub.permitted = func() error { return sub.mayRead(*sub.patterns.Load()) }
	err := sub.permitted()
	if err != nil {
		return nil, err
	}
	broker := s.service.broker
	if r.Group == "" {
		sub.inner, err = broker.Subscribe(r.Patterns, r.Start)
	} else {
		var member *psbroker.Member
		member, err = broker.Join(r.Group, r.Patterns, r.Start, r.Retries)
		if err == nil {
			sub.inner, sub.leases = member, member.Consumer
		}
	}
	if err != nil {
		return nil, err
	}
	sub.Consumer = sub.inner
	return sub, s.keep(sub.consumer)
}

func (s *subscription) mayRead(patterns []string) error {
	v := s.session.service.router.View()
	for _, pattern := range patterns {
		if err := s.session.mayUseTopic(v, plan.Sub, pattern, s.group); err != nil {
			return err
		}
	}
	_, err := s.session.lookUp(v)
	return err
}

func (s *subscription) Known(ctx context.Context) error { return s.inner.Known(ctx) }

func (s *subscription) SetPatterns(patterns []string, start message.Start) error {
	if err := s.mayRead(patterns); err != nil {
		return err
	}
	if err := s.inner.SetPatterns(patterns, start); err != nil {
		return err
	}
	s.patterns.Store(new(slices.Clone(patterns)))
	return nil
}
