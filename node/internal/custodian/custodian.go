// Package custodian looks after the copies that a node keeps of its messages until their destinations have them.
//
// Package queue numbers the messages, makes the copies and answers probes, in the commits of the messages themselves.
// Package custody has the protocol. A Custodian drives the origin's side of it: it sends probes, reads the reports that
// come back, and releases or resends copies. Destinations finds out which nodes know custody.
package custodian

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/events"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

const (
	// shortestRest is the least time between two rounds, so that each deals with many messages.
	shortestRest = 20 * time.Millisecond
	// longestRest is how soon a changed way, the end of `keep` or a lack of room is noticed.
	longestRest = time.Second
	// reportsPerRound bounds the memory of a round.
	reportsPerRound = 1024
)

// Parts are what a Custodian works with.
type Parts struct {
	Router       *router.Router
	Links        *linkstate.State
	Units        *units.Set
	Destinations *Destinations
	Events       *events.Recorder
	Log          *slog.Logger
	Work         wake.Signal // notified by the units when there are new copies or reports
}

// A Custodian runs the streams of all units. Only the goroutine of Run uses it.
type Custodian struct {
	Parts
	streams map[uint64]*stream
}

// New returns a custodian, which does nothing until Run.
func New(parts Parts) *Custodian { return &Custodian{Parts: parts, streams: map[uint64]*stream{}} }

// Run works in rounds until ctx ends.
func (c *Custodian) Run(ctx context.Context) {
	for ctx.Err() == nil {
		rest, worked := c.round(ctx)
		// With thousands of streams a round takes long, and the rest grows with it.
		least := max(shortestRest, 4*worked)
		wake.Sleep(ctx, least)
		c.Work.Wait(ctx, rest-least)
	}
}

// round does all that is due. It returns how long it is until more is, and how long it spent on tending the streams.
func (c *Custodian) round(ctx context.Context) (rest, worked time.Duration) {
	c.loadStreams(ctx)
	if err := c.readReports(ctx); err != nil {
		c.Log.Debug("custody reports wait for the next round", "cause", err)
	}
	began := time.Now()
	rest = longestRest
	for id, s := range c.streams {
		next, err := s.tend()
		if err != nil || s.ended { // after an error its unit is out of service, and the node will reopen
			delete(c.streams, id)
			continue
		}
		rest = min(rest, next)
	}
	return rest, time.Since(began)
}

// loadStreams takes up the stored streams that are not running yet. A unit that is out of service has none.
func (c *Custodian) loadStreams(ctx context.Context) {
	for _, u := range c.Units.All() {
		if !u.TakeCustodyWork() || u.Sync(ctx) != nil {
			continue
		}
		u.ViewIfOpen(func(tx *queue.ReadTx) {
			for _, id := range queue.Streams(tx) {
				if c.streams[id] == nil {
					c.streams[id] = openStream(&c.Parts, tx, id)
				}
			}
		})
	}
}

// readReports acts on the answers and notices that have come, in their order. They are removed only once what they
// caused is on disk.
func (c *Custodian) readReports(ctx context.Context) error {
	u, err := c.Units.Default()
	if err != nil {
		return err
	}
	var reports []report
	err = u.View(func(tx *queue.ReadTx) {
		tx.Browse(tx.Queue(queue.ReportsQueue), new(queue.Cursor), message.Selector{}, func(m *queue.Stored) bool {
			reports = append(reports, report{m.Header.Custody, m.Header.Origin, slices.Clone(m.Record.Body())})
			return len(reports) < reportsPerRound
		})
	})
	if err != nil || len(reports) == 0 {
		return err
	}
	changed := map[*queue.Unit]bool{}
	for _, r := range reports {
		if r.Role == message.CustodyAnswer {
			c.Destinations.heardFrom(r.from)
		}
		s := c.streams[r.Stream]
		if s == nil { // it has ended, or its unit is out of service and will ask again
			continue
		}
		changed[s.unit] = true
		if err := s.hear(r); err != nil {
			return err
		}
	}
	for other := range changed {
		if err := other.Sync(ctx); err != nil {
			return err
		}
	}
	c.Work.Notify() // more may be waiting
	return u.UpdateWait(ctx, func(tx *queue.Tx) error {
		removeFirst(tx, tx.Queue(queue.ReportsQueue), len(reports))
		return nil
	})
}

// A report is an answer to a probe, or a notice that a message has ended on its way.
type report struct {
	message.Stamp
	from string
	body []byte
}

func removeFirst(tx *queue.Tx, q *queue.Queue, n int) {
	tx.Browse(q, new(queue.Cursor), message.Selector{}, func(m *queue.Stored) bool {
		tx.Remove(m)
		n--
		return n > 0
	})
}
