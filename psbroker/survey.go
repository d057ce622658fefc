package psbroker

import (
	"context"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/queue"
)

const (
	dialWait    = 5 * time.Second // for a channel that is idle or making its first attempt
	surveyTries = 4
	surveyRest  = 100 * time.Millisecond
)

// A reach is a broker that a survey came to.
type reach struct {
	Node   string    `json:"node"`
	Cut    []string  `json:"cut,omitempty"` // its neighbours that it could not ask
	Logs   []holding `json:"logs,omitempty"`
	Behind bool      `json:"behind,omitempty"` // see Broker.behind
}

// A holding is a log that is not empty.
type holding struct {
	logID
	Since     int64 `json:"since"`               // it lacks what its node published before this, in Unix milliseconds by that node's clock
	Transient bool  `json:"transient,omitempty"` // it holds some transient ones
}

// clockSlack covers the difference between a publication's time of put and the start of its age.
const clockSlack = 20 * time.Millisecond

// known waits until every broker in reach knows what is wanted here.
func (b *Broker) known(ctx context.Context) error {
	_, err := b.survey(ctx, "")
	return err
}

// survey visits the brokers in reach, other than by way of asker. When it returns, they know what is wanted here and
// this broker knows what they want. Whatever they publish from then on flows here, and the rest is their history.
func (b *Broker) survey(ctx context.Context, asker string) ([]reach, error) {
	asked := map[*neighbour]*round{}
	for n := range each[*neighbour](&b.neighbours) {
		if n.name != asker && !n.former() {
			asked[n] = n.nextRound()
		}
	}
	reached := []reach{{Node: b.self, Behind: b.behind()}}
	for n, r := range asked {
		select {
		case <-r.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-b.ctx.Done():
		}
		if b.ctx.Err() != nil {
			return nil, b.errStopping()
		}
		reached = append(reached, r.reached...)
		if r.reached == nil {
			reached[0].Cut = append(reached[0].Cut, n.name)
		}
	}
	for id, l := range *b.logs.Load() {
		l.unit.ViewIfOpen(func(tx *queue.ReadTx) { // a unit that is out of service has no history to give
			if held := tx.Held(l.queue).Plus(tx.Held(l.kept)); held.Messages > 0 {
				since := time.Now().Add(-tx.OldestAge(l.queue) - clockSlack)
				reached[0].Logs = append(reached[0].Logs, holding{id, since.UnixMilli(), held.Memory > 0})
			}
		})
	}
	return reached, nil
}

// A round is one survey of a neighbour's side. All who ask while one is under way share the next.
type round struct {
	reached []reach // nil if the neighbour could not be asked
	done    chan struct{}
}

type rounds struct {
	mu      sync.Mutex
	next    *round
	running bool
}

func (n *neighbour) nextRound() *round {
	n.rounds.mu.Lock()
	defer n.rounds.mu.Unlock()
	if n.rounds.next == nil {
		n.rounds.next = &round{done: make(chan struct{})}
	}
	n.rounds.running = n.rounds.running || n.broker.spawn(n.runRounds)
	return n.rounds.next
}

func (n *neighbour) runRounds() {
	for {
		n.rounds.mu.Lock()
		r := n.rounds.next
		n.rounds.next, n.rounds.running = nil, r != nil
		n.rounds.mu.Unlock()
		if r == nil {
			return
		}
		r.reached = n.survey()
		close(r.done)
	}
}

// survey returns nil if the neighbour cannot be asked. A session that is replaced, as after two dials have crossed,
// fails its calls though the neighbour is still in reach.
func (n *neighbour) survey() (reached []reach) {
	for try := 0; try < surveyTries && n.awaitChannel(); try++ {
		err := n.tell(n.ctx)
		if err == nil {
			reached, err = call[[]reach](n.ctx, n, callSurvey, struct{}{})
		}
		if err == nil {
			return reached
		} else if fault.CodeOf(err) != fault.Closed || !pause(n.ctx, surveyRest) {
			break
		}
	}
	return nil
}

// awaitChannel dials an idle channel if it can, and reports whether the channel is up.
func (n *neighbour) awaitChannel() bool {
	b := n.broker
	for deadline := time.Now().Add(dialWait); ; {
		state := b.host.State(n.name)
		if state == channel.Idle {
			if c := b.network().Channel(b.self, n.name); c == nil || len(c.LinesFrom(b.self)) == 0 {
				return false
			}
			b.host.Wake(n.name)
		} else if state != channel.Connecting {
			return state == channel.Up
		}
		if time.Now().After(deadline) || !pause(n.ctx, 10*time.Millisecond) {
			return false
		}
	}
}
