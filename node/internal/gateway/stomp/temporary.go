package stomp

import (
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	// temporaryPrefix begins a destination that stands for a private queue of the connection.
	temporaryPrefix = "/temp-queue/"
	maxTemporaries  = session.MaxConsumers
)

// resolveTemporary returns the secret name of a temporary queue, which it makes if it is new. Any other address stays.
func (c *connection) resolveTemporary(address string) (string, error) {
	if !strings.HasPrefix(address, temporaryPrefix) {
		return address, nil
	}
	if c.temporaries[address] == "" {
		if len(c.temporaries) == maxTemporaries || len(address) > maxIDBytes {
			return "", fault.New(fault.Full, "one connection may have %d temporary queues, with names of up to %d bytes",
				maxTemporaries, maxIDBytes).WithRemedy("use one for many requests, with correlation-id")
		}
		c.temporaries[address] = session.NewPrivateQueue()
	}
	return c.temporaries[address], nil
}

// expectReplies subscribes to a temporary queue that a SEND names for replies, unless the client has done so. Clients
// of RabbitMQ expect that, with the destination as the subscription's id.
func (c *connection) expectReplies(replyTo string) error {
	if !strings.HasPrefix(replyTo, temporaryPrefix) || c.subscriptionTo(replyTo) != nil {
		return nil
	}
	f := frame{command: "SUBSCRIBE"}
	f.add("id", replyTo)
	f.add("destination", replyTo)
	err := c.subscribe(&f)
	if err == nil {
		c.subscriptions[replyTo].implicit = true
	}
	return err
}

// clearTemporaries removes the replies that the client has left.
func (c *connection) clearTemporaries() {
	for _, name := range c.temporaries {
		c.ClearTemporary(name)
	}
}
