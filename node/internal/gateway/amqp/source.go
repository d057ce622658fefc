package amqp

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/selector"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	// knownTime bounds the wait of an attach for other brokers to learn of its subscription.
	knownTime = 10 * time.Second
	// propertyFrom is the link property that says where a new subscription begins.
	propertyFrom = "postroad:from"
)

var errSubscriptionInUse = withCondition(conditionLocked,
	fault.New(fault.Conflict, "the durable subscription has a consumer already").WithRemedy("close that one, or share the subscription"))

// attachSender sets the source of ours, unless it refuses the link. start must follow the attach.
func (s *amqpSession) attachSender(e *endpoint, theirs, ours *codec.Attach) (start func() error, refusal error) {
	c := s.conn
	source, err := codec.ReadTerminus(theirs.Source)
	switch {
	case err != nil:
		return nil, err
	case len(theirs.Name) > maxNameBytes:
		return nil, fault.New(fault.Invalid, "a link's name may have %d bytes", maxNameBytes).WithRemedy("shorten it")
	case source.Kind != codec.IsSource:
		return c.Flush, c.findSubscription(e, theirs, ours)
	case source.Dynamic:
		if err := c.makeTemporary(e, &source); err != nil {
			return nil, err
		}
	}
	reading, err := c.readingOf(&source, theirs)
	if err != nil {
		return nil, err
	}
	if reading.Group != "" && !reading.Temporary {
		if !slices.Contains(source.Capabilities, "shared") {
			e.release = c.server.durables.claim(reading.Group)
			if e.release == nil {
				return nil, errSubscriptionInUse
			}
		}
		e.onClose = func() error { return c.unsubscribe(reading.Group) }
	}
	consumer, err := c.Session.Consume(reading)
	if err != nil {
		return nil, err
	}
	if subscription, ok := consumer.(session.Subscription); ok {
		ctx, cancel := context.WithTimeout(c.Ctx, knownTime)
		defer cancel()
		if err := subscription.Known(ctx); err != nil {
			c.Warn("an AMQP subscription begins before every broker knows of it", err)
		}
	}
	l := newSender(e, consumer, theirs)
	s.links[e.handle] = l
	ours.Source, ours.Offered = source.Encode(), []string{"SHARED-SUBS"}
	return l.start, nil
}

func (c *connection) readingOf(source *codec.Terminus, link *codec.Attach) (r session.Reading, err error) {
	address := addressOf(source.Address, isTopic(source))
	pattern, topic := strings.CutPrefix(address, session.TopicPrefix)
	r.KeepLeases = true
	r.Where, err = c.filterOf(source.Filters, topic)
	if err != nil {
		return r, err
	}
	if !topic {
		r.Queue, r.Peek, r.Retrying = address, source.DistributionMode == "copy", true
		if name, own := c.private[address]; own {
			r.Queue = name
		}
		return r, nil
	}
	r.Patterns = []string{gateway.Pattern(pattern)}
	r.Start.From, err = gateway.ParseFrom(link.Properties.Lookup(propertyFrom).Text())
	shared, durable := slices.Contains(source.Capabilities, "shared"), source.Durable > 0
	if shared || durable {
		r.Group, r.Temporary, r.Replace = c.groupOf(link.Name, source.Capabilities, durable), !durable, true
	}
	return r, err
}

// groupOf names the consumer group of a subscription. JMS keeps the names of durable and other ones apart.
func (c *connection) groupOf(linkName string, capabilities []string, durable bool) string {
	name, _, _ := strings.Cut(linkName, "|")
	if !durable {
		name += ".temporary"
	}
	clientID := c.containerID
	if slices.Contains(capabilities, "global") {
		clientID = ""
	}
	return gateway.GroupName(clientID, name, c.Node.View().StrictNames)
}

// filterOf returns a source's filters as one selector. It refuses any that it does not know, because clients do not
// check which ones a broker applies.
func (c *connection) filterOf(filters codec.Value, topic bool) (string, error) {
	var conditions []string
	entries := filters.Fields(codec.Map)
	for name, filter := range entries.Pairs() {
		switch kind, value := filter.Described(); {
		case filter.IsNull():
		case kind == codec.IsSelectorFilter && value.Kind() == codec.String:
			expression, err := selector.Parse(value.Text())
			if err != nil {
				return "", err
			} else if expression != nil {
				conditions = append(conditions, value.Text())
			}
		case kind == codec.IsNoLocalFilter:
			if topic { // JMS gives it no meaning for a queue
				conditions = append(conditions, selector.Publisher+" IS NULL OR "+selector.Publisher+" <> '"+c.publisher+"'")
			}
		default:
			return "", withCondition(conditionNotImplemented,
				fault.New(fault.Invalid, "the filter %.40q is not supported", name.Text()).WithRemedy("use a JMS selector"))
		}
	}
	if len(conditions) > 1 {
		slices.Sort(conditions) // so that the same filters always give the same text
		return "(" + strings.Join(conditions, ") AND (") + ")", entries.Err()
	}
	return strings.Join(conditions, ""), entries.Err()
}

// findSubscription answers an attach without a source, with which a client asks for a durable subscription by its
// name, to close it.
func (c *connection) findSubscription(e *endpoint, theirs, ours *codec.Attach) error {
	group := c.groupOf(theirs.Name, theirs.Desired, true)
	patterns, err := c.Session.GroupPatterns(group)
	if err != nil {
		return err
	}
	ours.Source = codec.Terminus{
		Kind: codec.IsSource, Address: session.TopicPrefix + patterns[0], Durable: 2, ExpiryPolicy: "never",
		DistributionMode: "copy", Capabilities: append([]string{"topic"}, theirs.Desired...),
	}.Encode()
	ours.Offered = []string{"SHARED-SUBS"}
	e.onClose = func() error { return c.unsubscribe(group) }
	return nil
}

func (c *connection) unsubscribe(group string) error {
	err := c.Session.RemoveGroup(c.Ctx, group)
	if errors.Is(err, fault.Conflict) {
		return withCondition(conditionLocked, err)
	}
	return err
}
