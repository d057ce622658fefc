package session

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

const (
	maxProducerGroups = 64 // for which one session may answer
	checksAtOnce      = 64
)

// checks asks producers about their two-phase puts that have stayed undecided.
type checks struct {
	router  *router.Router
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex // guards the maps, and orders watch and close; taken inside a unit's lock
	watched   map[*queue.Queue]bool
	answerers map[string][]answerer // by producer group
	groups    map[*Session][]string // the producer groups for which each session answers
}

type answerer struct {
	session *Session
	ask     func(message.Entry)
}

func startChecks(r *router.Router, set *units.Set) *checks {
	ctx, stop := context.WithCancel(context.Background())
	c := &checks{
		router: r, ctx: ctx, stop: stop,
		watched: map[*queue.Queue]bool{}, answerers: map[string][]answerer{}, groups: map[*Session][]string{},
	}
	set.EachQueue(func(_ *queue.ReadTx, q *queue.Queue) {
		if q.Name() == PreparedQueue {
			c.watch(q)
		}
	})
	return c
}

func (c *checks) close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.running.Wait()
}

func (c *checks) join(producer string, a answerer) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch joined := c.groups[a.session]; {
	case slices.Contains(joined, producer):
		return nil
	case len(joined) == maxProducerGroups:
		return fault.New(fault.Invalid, "one connection may answer for at most %d producer groups", maxProducerGroups)
	}
	c.groups[a.session] = append(c.groups[a.session], producer)
	c.answerers[producer] = append(c.answerers[producer], a)
	return nil
}

func (c *checks) leave(s *Session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, producer := range c.groups[s] {
		c.answerers[producer] = slices.DeleteFunc(c.answerers[producer], func(a answerer) bool { return a.session == s })
		if len(c.answerers[producer]) == 0 {
			delete(c.answerers, producer)
		}
	}
	delete(c.groups, s)
}

// watch makes sure that a goroutine asks about the messages of q. The unit may be locked.
func (c *checks) watch(q *queue.Queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.watched[q] && c.ctx.Err() == nil {
		c.watched[q] = true
		c.running.Go(func() { c.askAbout(q) })
	}
}

// askAbout returns when the service or the unit stops.
func (c *checks) askAbout(q *queue.Queue) {
	consumer, err := q.Consume(message.Selector{})
	if err != nil {
		return
	}
	defer consumer.Close()
	consumer.Grant(checksAtOnce)
	for {
		batch, err := consumer.Next(c.ctx)
		if err != nil {
			return
		}
		for _, d := range batch.Deliveries {
			if limit := c.router.View().Self.PrepareChecks; d.Attempts > limit {
				consumer.Settle([]uint64{d.Tag}, message.Reject,
					fmt.Sprintf("the two-phase put stayed undecided after %d checks; a redrive commits it", limit), nil)
				continue
			}
			consumer.Settle([]uint64{d.Tag}, message.Nack, "", nil)
			c.ask(d.Entry)
		}
		consumer.Grant(len(batch.Deliveries))
	}
}

// ask turns to another member of the producer group each time, among those who could decide the message.
func (c *checks) ask(e message.Entry) {
	var h message.Header
	if e.Record.DecodeHeader(&h) != nil {
		return // with no producer to ask, it becomes a dead letter after its checks
	}
	c.mu.Lock()
	members := slices.Clone(c.answerers[h.Producer])
	c.mu.Unlock()
	members = slices.DeleteFunc(members, func(a answerer) bool {
		return a.session.mayPutTo(c.router.View(), e.For, h.Producer) != nil
	})
	if len(members) > 0 {
		members[e.Attempts%len(members)].ask(e)
	}
}
