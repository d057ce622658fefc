package interest

import (
	"context"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/stores"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

const (
	dialWait    = 5 * time.Second // for a channel that is idle or making its first attempt
	surveyTries = 4
	surveyRest  = 100 * time.Millisecond
	// delayedAfter is the age at which a waiting publication is no longer just passing through.
	delayedAfter = time.Second
)

var askSurvey = call.Method[call.None, []Reach]{Name: "broker.survey", Direct: true}

// A Reach is a broker that a survey came to. The first is the one that made the survey.
type Reach struct {
	Node    string             `json:"node"`
	Cut     []string           `json:"cut,omitempty"` // its neighbours that it could not ask
	Logs    []topiclog.Holding `json:"logs,omitempty"`
	Behind  bool               `json:"behind,omitempty"`  // an overdue publication waits there for another broker
	Delayed bool               `json:"delayed,omitempty"` // publications wait on the way from there to the asker
}

// A Surveyor visits the brokers in reach. It is safe for concurrent use.
type Surveyor struct {
	table *Table
	units stores.Units
}

// NewSurveyor returns a surveyor, which answers the neighbours' surveys.
func NewSurveyor(table *Table, units stores.Units) *Surveyor {
	s := &Surveyor{table, units}
	askSurvey.Handle(table.parts.Calls, s.answer)
	return s
}

// Survey returns the brokers in reach. By then they know what is wanted here, and this broker knows what they want.
// Whatever they publish from then on flows here, and the rest is their history.
func (s *Surveyor) Survey(ctx context.Context) ([]Reach, error) { return s.survey(ctx, "") }

// Known waits until every broker in reach knows what is wanted here.
func (s *Surveyor) Known(ctx context.Context) error {
	_, err := s.Survey(ctx)
	return err
}

// Connected reports whether the channel to a neighbour is up.
func (s *Surveyor) Connected(peer string) bool {
	return s.table.parts.Channels.State(peer) == channel.Up
}

func (s *Surveyor) answer(ctx context.Context, from call.Caller, _ call.None) ([]Reach, error) {
	n, err := s.table.caller(from)
	if err != nil {
		return nil, err
	}
	reached, err := s.survey(ctx, n.name)
	if err != nil {
		return nil, err
	}
	return reached, n.tell(ctx)
}

// survey leaves out the side of asker, if that is not "".
func (s *Surveyor) survey(ctx context.Context, asker string) ([]Reach, error) {
	parts := s.table.parts
	asked := map[string]*round{}
	for name, n := range s.table.all() {
		if name != asker && !n.former() {
			asked[name] = n.nextRound()
		}
	}
	reached := []Reach{{Node: parts.Trees.Load().Self}}
	for name, r := range asked {
		select {
		case <-r.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-parts.Workers.Context().Done():
		}
		if err := parts.Workers.Err(); err != nil {
			return nil, err
		}
		reached = append(reached, r.reached...)
		if r.reached == nil {
			reached[0].Cut = append(reached[0].Cut, name)
		}
	}
	reached[0].Logs = parts.Logs.Holdings()
	waits := s.longestWaits()
	for _, age := range waits {
		reached[0].Behind = reached[0].Behind || age > overdue
	}
	for i := range reached {
		reached[i].Delayed = reached[i].Delayed || waits[asker] > delayedAfter
	}
	return reached, nil
}

// longestWaits returns, by next hop, the age of the oldest publication that waits here for another broker.
func (s *Surveyor) longestWaits() map[string]time.Duration {
	waits := map[string]time.Duration{}
	s.table.parts.Logs.Unsent().EachBacklog(func(q *queue.Queue, backlog topiclog.Backlog) {
		waits[q.Name().Via] = max(waits[q.Name().Via], backlog.OldestAge())
	})
	for _, unit := range s.units.All() {
		unit.ViewIfOpen(func(tx *queue.ReadTx) {
			for _, q := range tx.Queues() {
				if _, _, ok := tree.ParseAddress(q.Name().Queue); ok && tx.Held(q).Messages > 0 {
					waits[q.Name().Via] = max(waits[q.Name().Via], tx.OldestAge(q))
				}
			}
		})
	}
	return waits
}

// A round is one survey of a neighbour's side. All who ask while one is under way share the next.
type round struct {
	reached []Reach // nil if the neighbour could not be asked
	done    chan struct{}
}

type rounds struct {
	mu      sync.Mutex // guards both
	next    *round
	running bool
}

func (n *neighbour) nextRound() *round {
	n.rounds.mu.Lock()
	defer n.rounds.mu.Unlock()
	if n.rounds.next == nil {
		n.rounds.next = &round{done: make(chan struct{})}
	}
	n.rounds.running = n.rounds.running || n.table.parts.Workers.Go(n.runRounds)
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
func (n *neighbour) survey() (reached []Reach) {
	for try := 0; try < surveyTries && n.awaitChannel(); try++ {
		err := n.tell(n.ctx)
		if err == nil {
			reached, err = askSurvey.Call(n.ctx, n.table.parts.Calls.To(n.name), call.None{})
		}
		if err == nil {
			return reached
		} else if fault.CodeOf(err) != fault.Closed || !wake.Sleep(n.ctx, surveyRest) {
			break
		}
	}
	return nil
}

// awaitChannel dials an idle channel if it can, and reports whether the channel is up.
func (n *neighbour) awaitChannel() bool {
	parts := n.table.parts
	for deadline := time.Now().Add(dialWait); ; {
		state := parts.Channels.State(n.name)
		if state == channel.Idle {
			if !parts.Trees.Load().CanDial(n.name) {
				return false
			}
			parts.Channels.Wake(n.name)
		} else if state != channel.Connecting {
			return state == channel.Up
		}
		if time.Now().After(deadline) || !wake.Sleep(n.ctx, 10*time.Millisecond) {
			return false
		}
	}
}
