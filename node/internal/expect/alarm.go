package expect

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
)

const (
	checkEvery = time.Second
	maxNamed   = 10 // senders in one sentence
	dueLayout  = "2006-01-02 15:04 MST"
)

// A deadline is one time at which a queue expects a name.
type deadline struct{ queue, name, due string }

// bySender is the deadlines of some rows, in order, and the senders of each.
type bySender struct {
	deadlines []deadline
	senders   map[deadline][]string
}

func group(rows []admin.Expected, keep func(admin.Expected) bool) bySender {
	g := bySender{senders: map[deadline][]string{}}
	for _, r := range rows {
		if !keep(r) {
			continue
		}
		d := deadline{r.Queue, r.Name, r.Due.Format(dueLayout)}
		if g.senders[d] == nil {
			g.deadlines = append(g.deadlines, d)
		}
		g.senders[d] = append(g.senders[d], r.Node)
	}
	return g
}

func list(senders []string) string {
	if len(senders) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(senders[:maxNamed], ", "), len(senders)-maxNamed)
	}
	return strings.Join(senders, ", ")
}

func (d deadline) file() string {
	if d.name == "*" {
		return "file"
	}
	return d.name
}

func (d deadline) missed(senders []string) string {
	return fmt.Sprintf("%s has a late sender: no %s from %s, due by %s", d.queue, d.file(), list(senders), d.due)
}

func isLate(r admin.Expected) bool { return r.State == admin.ExpectLate }

// Problems names the late senders of the node's own queues.
func (w *Watch) Problems(ctx context.Context) (problems []admin.Problem) {
	rows, err := w.ownRows(ctx)
	if err != nil {
		return nil // the unit that is out of service is a problem of its own
	}
	late := group(rows, isLate)
	for _, d := range late.deadlines {
		problems = append(problems, admin.Problem{
			What:   "Queue " + d.missed(late.senders[d]) + ".",
			Remedy: "`postroad expect ls` lists the senders. Check the program that writes the file there, and the way from it.",
		})
	}
	return problems
}

// Run reports each sender that becomes late, and again when its file comes, until ctx ends.
func (w *Watch) Run(ctx context.Context, record func(event.Event)) {
	type sender struct{ queue, name, node string }
	tick := time.NewTicker(checkEvery)
	defer tick.Stop()
	missed := map[sender][]time.Time{} // the deadlines that have been reported
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		rows, err := w.ownRows(ctx)
		if err != nil {
			continue
		}
		before := missed
		missed = map[sender][]time.Time{}
		for _, r := range rows {
			if key := (sender{r.Queue, r.Name, r.Node}); isLate(r) {
				missed[key] = append(missed[key], r.Due)
			}
		}
		late := group(rows, func(r admin.Expected) bool {
			return isLate(r) && !slices.ContainsFunc(before[sender{r.Queue, r.Name, r.Node}], r.Due.Equal)
		})
		for _, d := range late.deadlines {
			record(event.Event{Kind: event.Late, Queue: d.queue, Peer: only(late.senders[d]), Text: "queue " + d.missed(late.senders[d])})
		}
		came := group(rows, func(r admin.Expected) bool {
			key := sender{r.Queue, r.Name, r.Node}
			return r.State == admin.ExpectReceived && len(missed[key]) < len(before[key])
		})
		for _, d := range came.deadlines {
			record(event.Event{Kind: event.LateReceived, Queue: d.queue, Peer: only(came.senders[d]),
				Text: fmt.Sprintf("queue %s now has the %s of %s", d.queue, d.file(), list(came.senders[d]))})
		}
	}
}

// only returns the sender, if there is just one.
func only(senders []string) string {
	if len(senders) == 1 {
		return senders[0]
	}
	return ""
}
