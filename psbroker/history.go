package psbroker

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
	"github.com/postroad-mq/postroad/internal/names"
)

const (
	fetchBytes    = 4 << 20 // of pages that one fetch holds, shared among its sources
	fetchesAtOnce = 16
)

// plainPatience is how long a plain subscriber waits for a broker that goes out of reach while giving history.
const plainPatience = 30 * time.Second

var errNoRoom = errors.New("no room")

func checkStart(start message.Start) error {
	if start.From > message.FromTime || start.Ago < 0 {
		return fault.New(fault.Invalid, "a subscription starts from new, retained, first or a time in the past")
	}
	return nil
}

// progress is how far a fetch has come. It is all that a consumer group must store to go on after a restart.
type progress struct {
	From     message.From `json:"from"`
	Since    time.Time    `json:"since,omitzero"` // for FromTime, by this node's clock
	Surveyed bool         `json:"surveyed,omitempty"`
	Sources  []*source    `json:"sources,omitempty"`
	Marks    marks        `json:"marks,omitempty"`
	After    string       `json:"after,omitempty"` // for FromRetained, the last topic
	Done     bool         `json:"done,omitempty"`
}

func newProgress(start message.Start) progress {
	p := progress{From: start.From}
	if start.From == message.FromTime {
		p.Since = time.Now().Add(-min(start.Ago, message.MaxDuration))
	}
	return p
}

// A part is a run of a log's history that is in order by priority and then by age.
type part struct {
	Kept      bool `json:"kept,omitempty"`
	Transient bool `json:"transient,omitempty"`
}

// A source is one part of one broker's log or, for FromRetained, all of it.
type source struct {
	part
	Node  string           `json:"node"`
	Log   logID            `json:"log"`
	Cut   []string         `json:"cut,omitempty"`
	Until []byte           `json:"until,omitempty"`
	Gone  map[string]int64 `json:"gone,omitempty"` // see pageRequest

	at           []byte
	after        string
	items        []item
	done         bool
	lost         int64
	failingSince time.Time
}

// An item is a publication that has been fetched.
type item struct {
	message.Entry
	header message.Header
	born   time.Time
	source *source
}

func (i *item) entry() message.Entry { return message.Entry{Record: i.Record, Age: time.Since(i.born)} }

// A fetch reads the history of some patterns from every broker in reach, for one reader. Brokers keep no state for
// it, and nothing that it brings enters a log.
//
// Each origin's publications come from one broker: the origin itself or, if that is out of reach, the nearest to it.
// The reader's own broker adds the older ones that the origin has lost. So they come in order, and a mark for each
// epoch says where live traffic must take over. Sources are merged by priority and age. For FromRetained every broker
// gives its latest on each topic, and the newest wins.
type fetch struct {
	progress
	broker   *Broker
	patterns []string
	patience time.Duration     // for a source that fails; 0 is no end
	waiting  func(node string) // if set, hears of each such failure
	lost     int64             // publications that went while it ran, and sources that were given up
	id       string
}

func (b *Broker) newFetch(patterns []string, p progress, patience time.Duration) *fetch {
	if p.Marks == nil {
		p.Marks = marks{}
	}
	for _, s := range p.Sources {
		s.after = p.After
	}
	return &fetch{progress: p, broker: b, patterns: patterns, patience: patience, id: rand.Text()}
}

// stored returns the progress, less what is no longer needed.
func (f *fetch) stored() *progress {
	if f.Done {
		return &progress{From: f.From, Marks: f.Marks, Done: true}
	}
	return &f.progress
}

// fill waits until peek has an answer, or the fetch has finished. After an error it can be called again.
func (f *fetch) fill(ctx context.Context) error {
	if !f.Surveyed {
		reached, err := f.broker.survey(ctx, "")
		if err != nil {
			return err
		}
		f.chooseSources(reached)
	}
	// The kept publications are asked for second, so that one that moves there meanwhile is not missed in both.
	if err := f.fillParts(ctx, false); err != nil {
		return err
	}
	return f.fillParts(ctx, true)
}

func (f *fetch) fillParts(ctx context.Context, kept bool) error {
	var pages errgroup.Group
	pages.SetLimit(fetchesAtOnce)
	for _, s := range f.Sources {
		if len(s.items) > 0 || s.done || s.Kept != kept {
			continue
		}
		pages.Go(func() error {
			for len(s.items) == 0 && !s.done {
				if f.page(ctx, s) == nil {
					s.failingSince = time.Time{}
				} else if again, err := f.awaitRetry(ctx, s); err != nil {
					return err
				} else if !again {
					s.done, s.lost = true, s.lost+1
				}
			}
			return nil
		})
	}
	err := pages.Wait()
	for _, s := range f.Sources {
		f.lost, s.lost = f.lost+s.lost, 0
	}
	return err
}

func (f *fetch) chooseSources(reached []reach) {
	for _, r := range reached {
		for _, log := range r.Logs {
			if !slices.ContainsFunc(f.patterns, func(p string) bool { return names.Overlap(log.Match, p) }) {
				continue
			}
			parts, gone := []part{{}}, map[string]int64(nil)
			if f.From != message.FromRetained {
				parts = append(parts, part{Kept: true})
				if log.Transient {
					parts = append(parts, part{Transient: true}, part{Kept: true, Transient: true})
				}
				if r.Node == f.broker.self {
					gone = goneFrom(reached, log.logID)
				}
			}
			for _, p := range parts {
				f.Sources = append(f.Sources, &source{part: p, Node: r.Node, Log: log.logID, Cut: r.Cut, Gone: gone})
			}
		}
	}
	f.Surveyed = true
}

func goneFrom(reached []reach, id logID) map[string]int64 {
	gone := map[string]int64{}
	for _, r := range reached {
		gone[r.Node] = math.MaxInt64
		if i := slices.IndexFunc(r.Logs, func(log holding) bool { return log.logID == id }); i >= 0 {
			gone[r.Node] = r.Logs[i].Since
		}
	}
	return gone
}

// awaitRetry follows a failed call to s, and reports whether to try again.
func (f *fetch) awaitRetry(ctx context.Context, s *source) (bool, error) {
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	if s.failingSince.IsZero() {
		s.failingSince = time.Now()
	}
	if f.broker.network().Node(s.Node) == nil || f.patience > 0 && time.Since(s.failingSince) > f.patience {
		return false, nil
	}
	if f.waiting != nil {
		f.waiting(s.Node)
	}
	pause(ctx, 250*time.Millisecond)
	return true, ctx.Err()
}

func (f *fetch) page(ctx context.Context, s *source) error {
	r := pageRequest{
		part: s.part, Log: s.Log, Patterns: f.patterns, From: f.From, Cut: s.Cut, Gone: s.Gone, At: s.at, Until: s.Until, After: s.after,
		MaxBytes: fetchBytes / len(f.Sources),
	}
	if f.From == message.FromTime {
		r.Ago = time.Since(f.Since)
	}
	answer, err := ask(ctx, f.broker, s.Node, callHistory, r)
	if err != nil {
		return err
	}
	p, err := readPage(answer)
	if err != nil {
		return err
	}
	now, items := time.Now(), make([]item, 0, len(p.entries))
	for _, e := range p.entries {
		i := item{Entry: e, born: now.Add(-e.Age), source: s}
		if err := e.Record.Decode(&i.header); err != nil {
			return err
		}
		h := &i.header
		if h.Check() == nil && names.CheckTopic(h.Topic, false) == nil && matchesAny(f.patterns, h.Topic) {
			items = append(items, i)
		}
	}
	s.items, s.at, s.Until, s.after, s.done = items, p.at, p.until, p.after, p.done
	s.lost += p.removed
	return nil
}

// peek returns the next publication, or nil if it takes fill to know which that is.
func (f *fetch) peek() (first *item) {
	for _, s := range f.Sources {
		for f.From != message.FromRetained && len(s.items) > 0 && s.items[0].header.Number <= f.Marks[s.items[0].header.Epoch] {
			s.items = s.items[1:]
		}
		if len(s.items) == 0 && !s.done {
			return nil
		}
		if len(s.items) > 0 && (first == nil || f.precedes(&s.items[0], first)) {
			first = &s.items[0]
		}
	}
	// Ages from different pages can be a little off, and within an epoch the order must be exact.
	for _, s := range f.Sources {
		if f.From != message.FromRetained && len(s.items) > 0 {
			if h := &s.items[0].header; h.Epoch == first.header.Epoch && h.Number < first.header.Number {
				first = &s.items[0]
			}
		}
	}
	return first
}

func (f *fetch) precedes(a, b *item) bool {
	x, y := &a.header, &b.header
	switch retained := f.From == message.FromRetained; {
	case !retained && x.Priority != y.Priority:
		return x.Priority > y.Priority
	case !retained:
		return a.born.Add(x.Delay).Before(b.born.Add(y.Delay))
	case x.Topic != y.Topic:
		return x.Topic < y.Topic
	case x.Epoch == y.Epoch:
		return x.Number > y.Number
	case x.Origin == y.Origin:
		return x.PutAt.Add(x.Delay).After(y.PutAt.Add(y.Delay))
	}
	return a.born.Add(x.Delay).After(b.born.Add(y.Delay))
}

// pop passes what peek returned and, for FromRetained, the older publications on its topic.
func (f *fetch) pop(i *item) {
	pass := func(s *source) {
		h := &s.items[0].header
		f.Marks[h.Epoch] = max(f.Marks[h.Epoch], h.Number)
		s.items = s.items[1:]
	}
	if f.From != message.FromRetained {
		pass(i.source)
		return
	}
	f.After = i.header.Topic
	for _, s := range f.Sources {
		if len(s.items) > 0 && s.items[0].header.Topic == f.After {
			pass(s)
		}
	}
}

func (f *fetch) finished() bool {
	return f.Surveyed && !slices.ContainsFunc(f.Sources, func(s *source) bool { return len(s.items) > 0 || !s.done })
}
