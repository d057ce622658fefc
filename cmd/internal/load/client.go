package load

import (
	"context"

	"github.com/postroad-mq/postroad/client"
)

// InFlight is how many messages a producer leaves unconfirmed, and how many a consumer fetches ahead.
const InFlight = 1000

// A Putter is a Producer on a Postroad client.
type Putter struct {
	Client  *client.Client
	Message client.Message // all but the body
	Wait    bool           // for each confirmation, before the next put
}

// Send puts one message.
func (p Putter) Send(ctx context.Context, body []byte) error {
	p.Message.Body = body
	if !p.Wait {
		return p.Client.Send(ctx, p.Message)
	}
	_, err := p.Client.Put(ctx, p.Message)
	return err
}

// Flush waits for every confirmation.
func (p Putter) Flush(ctx context.Context) error { return p.Client.Flush(ctx) }

// A Getter is a Consumer on a Postroad client.
type Getter struct {
	Client   *client.Client
	Receiver *client.Receiver
	latest   *client.Delivery
}

// Next waits for a message. One that no stream sent goes back to its queue, with no attempt counted.
func (g *Getter) Next(ctx context.Context) (body []byte, err error) {
	g.latest, err = g.Receiver.Receive(ctx)
	if err != nil {
		return nil, err
	}
	if !Ours(g.latest.Body) {
		err = g.latest.Release(ctx)
	}
	return g.latest.Body, err
}

// Ack acknowledges the latest message.
func (g *Getter) Ack() error {
	g.latest.AckAsync()
	return nil
}

// Flush waits until every acknowledgement is on the node's disk.
func (g *Getter) Flush(ctx context.Context) error { return g.Client.Flush(ctx) }
