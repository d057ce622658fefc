package history

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/queue"
)

const (
	fetchBytes  = 4 << 20 // of pages that one fetch holds, shared among its sources
	pagesAtOnce = 16
)

// CheckStart refuses a start that no subscription can have.
func CheckStart(start message.Start) error {
	if start.From > message.FromTime || start.Ago < 0 {
		return fault.New(fault.Invalid, "a subscription starts from new, retained, first or a time in the past")
	}
	return nil
}

// Progress is how far a fetch has come. It is all that a consumer group must store to go on after a restart.
type Progress struct {
	From     message.From   `json:"from"`
	Since    time.Time      `json:"since,omitzero"` // for FromTime, by this node's clock
	Surveyed bool           `json:"surveyed,omitempty"`
	Sources  []*source      `json:"sources,omitempty"`
	Marks    topiclog.Marks `json:"marks,omitempty"`
	After    string         `json:"after,omitempty"` // for FromRetained, the last topic
	Done     bool           `json:"done,omitempty"`
}

// NewProgress returns that of a fetch that has not begun.
func NewProgress(start message.Start) Progress {
	p := Progress{From: start.From}
	if start.From == message.FromTime {
		p.Since = time.Now().Add(-min(start.Ago, message.MaxDuration))
	}
	return p
}

// A source is one part of one broker's log or, for FromRetained, all of it.
type source struct {
	Part
	Node  string           `json:"node"`
	Log   topiclog.ID      `json:"log"`
	Cut   []string         `json:"cut,omitempty"`
	Until []byte           `json:"until,omitempty"`
	Gone  map[string]int64 `json:"gone,omitempty"` // see Request

	at    []byte
	after string
	items []Item
	done  bool
	lost  int64
}

// Patience says what a fetch does about a broker that stops answering.
type Patience struct {
	Limit   time.Duration     // before it gives that broker up; 0 is no end
	Waiting func(node string) // if set, hears of each failure
}

// A Fetch reads the history of some patterns from every broker in reach, for one reader. Nothing that it brings enters
// a log. One goroutine uses it at a time.
//
// Each origin's publications come from one broker: the origin itself or, if that is out of reach, the nearest to it.
// The reader's own broker adds the older ones that the origin has lost. So they come in order, and a mark for each
// epoch says where live traffic must take over. Sources are merged by priority and age. For FromRetained every broker
// gives its latest on each topic, and the newest wins.
type Fetch struct {
	client   *Client
	patterns []string
	progress Progress
	patience Patience
	lost     int64
	id       string
}

// NewFetch returns a fetch that goes on from p.
func (c *Client) NewFetch(patterns []string, p Progress, patience Patience) *Fetch {
	if p.Marks == nil {
		p.Marks = topiclog.Marks{}
	}
	for _, s := range p.Sources {
		s.after = p.After
	}
	return &Fetch{client: c, patterns: patterns, progress: p, patience: patience, id: rand.Text()}
}

// Progress returns what to store. Once the fetch has finished, that is little more than the marks.
func (f *Fetch) Progress() *Progress {
	if f.Finished() {
		return &Progress{From: f.progress.From, Marks: f.progress.Marks, Done: true}
	}
	return &f.progress
}

// Finished reports whether every publication has been popped.
func (f *Fetch) Finished() bool {
	return f.progress.Surveyed && !slices.ContainsFunc(f.progress.Sources, func(s *source) bool { return len(s.items) > 0 || !s.done })
}

// TakeLost returns how many publications went before they could be fetched, and sources were given up, since the last call.
func (f *Fetch) TakeLost() (lost int64) {
	lost, f.lost = f.lost, 0
	return lost
}

// ChooseSources has the fetch read from these brokers, in place of making a survey of its own.
func (f *Fetch) ChooseSources(reached []interest.Reach) {
	p := &f.progress
	for _, r := range reached {
		for _, log := range r.Logs {
			if !slices.ContainsFunc(f.patterns, log.MayHold) {
				continue
			}
			parts, gone := []Part{{}}, map[string]int64(nil)
			if p.From != message.FromRetained {
				parts = append(parts, Part{Kept: true})
				if log.Transient {
					parts = append(parts, Part{Transient: true}, Part{Kept: true, Transient: true})
				}
				if r.Node == f.client.trees.Load().Self {
					gone = goneFrom(reached, log.ID)
				}
			}
			for _, part := range parts {
				p.Sources = append(p.Sources, &source{Part: part, Node: r.Node, Log: log.ID, Cut: r.Cut, Gone: gone})
			}
		}
	}
	p.Surveyed = true
}

func goneFrom(reached []interest.Reach, id topiclog.ID) map[string]int64 {
	gone := map[string]int64{}
	for _, r := range reached {
		gone[r.Node] = math.MaxInt64
		if i := slices.IndexFunc(r.Logs, func(log topiclog.Holding) bool { return log.ID == id }); i >= 0 {
			gone[r.Node] = r.Logs[i].Since
		}
	}
	return gone
}

// Fill waits until Peek has an answer, or the fetch has finished. After an error it can be called again.
func (f *Fetch) Fill(ctx context.Context) error {
	if !f.progress.Surveyed {
		reached, err := f.client.surveyor.Survey(ctx)
		if err != nil {
			return err
		}
		f.ChooseSources(reached)
	}
	// The kept publications are asked for second, so that one that moves there meanwhile is not missed in both.
	if err := f.fillParts(ctx, false); err != nil {
		return err
	}
	return f.fillParts(ctx, true)
}

func (f *Fetch) fillParts(ctx context.Context, kept bool) error {
	var pages errgroup.Group
	pages.SetLimit(pagesAtOnce)
	for _, s := range f.progress.Sources {
		if len(s.items) == 0 && !s.done && s.Kept == kept {
			pages.Go(func() error { return f.fillSource(ctx, s) })
		}
	}
	err := pages.Wait()
	for _, s := range f.progress.Sources {
		f.lost, s.lost = f.lost+s.lost, 0
	}
	return err
}

func (f *Fetch) fillSource(ctx context.Context, s *source) error {
	for len(s.items) == 0 && !s.done {
		answered, err := f.retry(ctx, s.Node, func() bool { return f.nextPage(ctx, s) == nil })
		if err != nil {
			return err
		} else if !answered {
			s.done, s.lost = true, s.lost+1
		}
	}
	return nil
}

// retry runs ask until it succeeds, and reports false if the node is given up first. It fails only if ctx ends.
func (f *Fetch) retry(ctx context.Context, node string, ask func() bool) (answered bool, err error) {
	var failingSince time.Time
	for !ask() {
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		limit := f.patience.Limit
		if ctx.Err() != nil || f.client.trees.Load().Network.Node(node) == nil || limit > 0 && time.Since(failingSince) > limit {
			return false, ctx.Err()
		}
		if f.patience.Waiting != nil {
			f.patience.Waiting(node)
		}
		wake.Sleep(ctx, 250*time.Millisecond)
	}
	return true, nil
}

func (f *Fetch) nextPage(ctx context.Context, s *source) error {
	r := Request{
		Part: s.Part, Log: s.Log, Patterns: f.patterns, From: f.progress.From, Cut: s.Cut, Gone: s.Gone,
		MaxBytes: fetchBytes / len(f.progress.Sources), Bookmark: Bookmark{At: s.at, Until: s.Until, After: s.after},
	}
	if r.From == message.FromTime {
		r.Ago = time.Since(f.progress.Since)
	}
	p, err := f.client.Page(ctx, s.Node, r)
	if err != nil {
		return err
	}
	s.items, s.at, s.Until, s.after, s.done = p.Items, p.Next.At, p.Next.Until, p.Next.After, p.Done
	s.lost += p.removed
	return nil
}

// Body is Client.Body with the fetch's patience. A body that is lost is counted, and gives ErrLost.
func (f *Fetch) Body(ctx context.Context, i *Item, unit *queue.Unit) (pin *spool.Pin, err error) {
	answered, stopped := f.retry(ctx, i.node, func() bool {
		pin, err = f.client.Body(ctx, i, unit, f.id)
		return err == nil || errors.Is(err, ErrLost) || errors.Is(err, errNoRoom)
	})
	switch {
	case stopped != nil:
		return nil, stopped
	case !answered || errors.Is(err, ErrLost):
		f.lost += i.Header.Count()
		return nil, ErrLost
	}
	return pin, err
}

// Peek returns the next publication, or nil if it takes Fill to know which that is.
func (f *Fetch) Peek() (first *Item) {
	retained := f.progress.From == message.FromRetained
	for _, s := range f.progress.Sources {
		for !retained && len(s.items) > 0 && s.items[0].Header.Number <= f.progress.Marks[s.items[0].Header.Epoch] {
			s.items = s.items[1:]
		}
		if len(s.items) == 0 && !s.done {
			return nil
		}
		if len(s.items) > 0 && (first == nil || precedes(&s.items[0], first, retained)) {
			first = &s.items[0]
		}
	}
	// Ages from different pages can be a little off, and within an epoch the order must be exact.
	for _, s := range f.progress.Sources {
		if !retained && len(s.items) > 0 {
			if h := &s.items[0].Header; h.Epoch == first.Header.Epoch && h.Number < first.Header.Number {
				first = &s.items[0]
			}
		}
	}
	return first
}

func precedes(a, b *Item, retained bool) bool {
	switch x, y := &a.Header, &b.Header; {
	case !retained && x.Priority != y.Priority:
		return x.Priority > y.Priority
	case !retained:
		return a.Due().Before(b.Due())
	case x.Topic != y.Topic:
		return x.Topic < y.Topic
	case x.Epoch == y.Epoch:
		return x.Number > y.Number
	case x.Origin == y.Origin:
		return x.PutAt.Add(x.Delay).After(y.PutAt.Add(y.Delay))
	}
	return a.Due().After(b.Due())
}

// Due returns when the item was published: at its put, or at the end of its delay.
func (i *Item) Due() time.Time { return i.Born.Add(i.Header.Delay) }

// Pop passes what Peek returned and, for FromRetained, the older publications on its topic.
func (f *Fetch) Pop(i *Item) {
	p, retained := &f.progress, f.progress.From == message.FromRetained
	if retained {
		p.After = i.Header.Topic
	}
	for _, s := range p.Sources {
		if len(s.items) > 0 && (&s.items[0] == i || retained && s.items[0].Header.Topic == p.After) {
			h := &s.items[0].Header
			p.Marks[h.Epoch] = max(p.Marks[h.Epoch], h.Number)
			s.items = s.items[1:]
		}
	}
}
