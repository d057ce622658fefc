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
	"github.com/postroad-mq/postroad/internal/selector"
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
	inner    topicReader
	group    string
	patterns atomic.Pointer[[]string]
}

func (s *Session) subscribe(r Reading, where *selector.Expression) (Consumer, error) {
	if r.Queue != "" || r.Peek || r.Selector != (message.Selector{}) {
		return nil, fault.New(fault.Invalid, "a subscription takes no queue, id, key, name or peek").
			WithRemedy("leave them out")
	}
	sub := &subscription{consumer: &consumer{session: s}, group: r.Group}
	sub.patterns.Store(new(slices.Clone(r.Patterns)))
	sub.permitted = func() error { return s.mayRead(*sub.patterns.Load(), r.Group) }
	err := sub.permitted()
	if err != nil {
		return nil, err
	}
	broker := s.service.broker
	if r.Group == "" {
		sub.inner, err = broker.Subscribe(r.Patterns, r.Start)
		if where != nil {
			sub.inner = filteredSubscriber{sub.inner, where}
		}
	} else {
		var member *psbroker.Member
		member, err = broker.Join(psbroker.JoinRequest{
			Name: r.Group, Patterns: r.Patterns, Where: where, Start: r.Start, Retries: r.Retries,
			Temporary: r.Temporary, Replace: r.Replace, By: s.groupUser(),
		})
		if err == nil {
			sub.inner, sub.leases = member, member.Consumer
		}
	}
	if err != nil {
		return nil, err
	}
	sub.reader = sub.inner
	return sub, s.keep(sub.consumer, r.KeepLeases)
}

func (s *Session) mayRead(patterns []string, group string) error {
	v := s.service.router.View()
	for _, pattern := range patterns {
		if err := s.mayUseTopic(v, plan.Sub, pattern, group); err != nil {
			return err
		}
	}
	_, err := s.lookUp(v)
	return err
}

func (s *subscription) Known(ctx context.Context) error { return s.inner.Known(ctx) }

func (s *subscription) SetPatterns(patterns []string, start message.Start) error {
	if err := s.session.mayRead(patterns, s.group); err != nil {
		return err
	}
	if err := s.inner.SetPatterns(patterns, start); err != nil {
		return err
	}
	s.patterns.Store(new(slices.Clone(patterns)))
	return nil
}

// GroupPatterns returns the patterns of a consumer group that the session may read.
func (s *Session) GroupPatterns(name string) ([]string, error) {
	patterns, err := s.service.broker.GroupPatterns(name)
	if err != nil { // The broker's own refusal would suggest the names of other users' groups.
		return nil, fault.New(fault.NotFound, "the node has no consumer group %q", name).
			WithRemedy("check the subscription's name and the client id")
	}
	return patterns, s.mayRead(patterns, name)
}

// RemoveGroup deletes a consumer group that has no members. Only the user who made it may, or an admin.
func (s *Session) RemoveGroup(ctx context.Context, name string) error {
	return s.service.broker.RemoveGroup(ctx, name, s.groupUser())
}

// groupUser returns the session's user for the broker. In a network without users, everybody is an admin.
func (s *Session) groupUser() psbroker.User {
	user, err := s.lookUp(s.service.router.View())
	return psbroker.User{Name: s.user, Admin: err == nil && (user == nil || user.Admin)}
}
