package router

import "github.com/postroad-mq/postroad/queue"

// NewSink lets a test offer messages without a flow.
func (a *Arrivals) NewSink(peer, address string) queue.Sink {
	return &sink{Arrivals: a, peer: peer, address: address}
}
