package amqp

import (
	"crypto/rand"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// The annotations in which JMS says whether an address is a queue or a topic, and their values.
const (
	annotationTo      = "x-opt-jms-dest"
	annotationReplyTo = "x-opt-jms-reply-to"

	jmsQueue          = 0
	jmsTopic          = 1
	jmsTemporaryTopic = 3
)

// temporaryTopics is the first level of the topics that the node names for clients.
const temporaryTopics = "temporary."

// addressOf returns a client's address as a session takes it: a queue, or a topic after session.TopicPrefix.
// isTopic decides where the address does not.
func addressOf(address string, isTopic bool) string {
	for _, prefix := range [...]string{"/queue/", "queue:///", "queue://"} {
		if queue, ok := strings.CutPrefix(address, prefix); ok {
			return queue
		}
	}
	// Qpid JMS puts the node's prefix before any topic, even one that a program has written as a URI.
	topic := strings.TrimPrefix(strings.TrimPrefix(address, session.TopicPrefix), "topic://")
	if topic != address || isTopic && address != "" {
		return session.TopicPrefix + gateway.Topic(topic)
	}
	return address
}

func annotatedAsTopic(annotations codec.Value, name string) bool {
	kind := annotations.Lookup(name).Int()
	return kind == jmsTopic || kind == jmsTemporaryTopic
}

func isTopic(t *codec.Terminus) bool {
	return slices.Contains(t.Capabilities, "topic") || slices.Contains(t.Capabilities, "temporary-topic")
}

// makeTemporary gives a dynamic terminus its address. A temporary queue lasts as long as the link of e.
func (c *connection) makeTemporary(e *endpoint, t *codec.Terminus) error {
	if isTopic(t) {
		t.Address = session.TopicPrefix + temporaryTopics + rand.Text()
		return nil
	}
	name := session.NewPrivateQueue()
	address, err := c.Session.PrivateAddress(name)
	if err != nil {
		return err
	}
	t.Address, c.private[address] = address, name
	e.release = func() {
		delete(c.private, address)
		c.ClearTemporary(name)
	}
	return nil
}
