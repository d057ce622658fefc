// Package problems is how an inbox or an outbox shows what stands in its way, and how long it waits to try again.
package problems

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
)

// A Board holds the present problems. One goroutine posts, and any may read.
type Board struct {
	posted atomic.Pointer[[]admin.Problem]
}

// Post replaces the problems. It logs them when their number changes, so that retries do not fill the log.
func (b *Board) Post(log *slog.Logger, all ...admin.Problem) {
	before := b.Problems()
	b.posted.Store(&all)
	if len(all) == len(before) {
		return
	}
	for _, p := range all {
		if !slices.Contains(before, p) {
			log.Warn("a folder needs attention", "problem", p.What)
		}
	}
}

// Problems returns what was last posted. The caller must not change it.
func (b *Board) Problems() []admin.Problem {
	if all := b.posted.Load(); all != nil {
		return *all
	}
	return nil
}

// maxNamed is how many entries one Group names.
const maxNamed = 10

// Groups sorts the entries of a folder by what is wrong with them, so that many of one kind hide none of another.
type Groups map[string]*Group

// A Group is the entries that failed in one way.
type Group struct {
	Count int
	Err   error // of the first
	names []string
}

// Add counts an entry.
func (groups Groups) Add(name string, err error) {
	kind := err
	if code, ok := errors.AsType[fault.Code](err); ok {
		kind = code
	}
	for errors.Unwrap(kind) != nil {
		kind = errors.Unwrap(kind)
	}
	g := groups[kind.Error()]
	if g == nil {
		g = &Group{Err: err}
		groups[kind.Error()] = g
	}
	g.Count++
	if len(g.names) < maxNamed {
		g.names = append(g.names, fmt.Sprintf("%q", name))
	}
}

// Sorted returns the groups in an order that is the same each time.
func (groups Groups) Sorted() (all []*Group) {
	for _, kind := range slices.Sorted(maps.Keys(groups)) {
		all = append(all, groups[kind])
	}
	return all
}

// Names lists the group's first entries.
func (g *Group) Names() string {
	text := strings.Join(g.names, ", ")
	if more := g.Count - len(g.names); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// A Backoff gives the waits between tries, each twice the last. Its zero value starts afresh.
type Backoff struct{ last time.Duration }

// Next returns the next wait.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, firstRetry), lastRetry)
	return b.last
}
