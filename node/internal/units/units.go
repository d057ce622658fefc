// Package units opens a node's units as they are needed, and keeps the failure of one from the others.
package units

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/store"
	"github.com/postroad-mq/postroad/queue"
)

// Set is the units of one node. It is safe for concurrent use, but not from inside a unit's lock.
type Set struct {
	template queue.Options
	dir      func(name string) string
	open     sync.Map // name to *queue.Unit

	recovered chan error
	stopping  chan struct{}
	watchers  sync.WaitGroup

	mu     sync.Mutex       // held to open a unit; guards this group
	failed map[string]error // the units that would not open
	closed bool
}

// New returns a set whose units get the template's options, and the folder that dir gives.
func New(template queue.Options, dir func(name string) string) *Set {
	template.Memory = &queue.Memory{}
	return &Set{
		template: template, dir: dir, failed: map[string]error{}, recovered: make(chan error, 1), stopping: make(chan struct{}),
	}
}

// Get returns the named unit, and opens or creates it if need be.
func (s *Set) Get(name string) (*queue.Unit, error) {
	if u, ok := s.open.Load(name); ok {
		return u.(*queue.Unit), nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if u, ok := s.open.Load(name); ok {
		return u.(*queue.Unit), nil
	}
	if s.closed {
		return nil, fault.New(fault.Closed, "node %s is stopping", s.template.Node).
			WithRemedy("try again when it is back")
	}
	if err := s.failed[name]; err != nil {
		return nil, err
	}
	u, err := queue.Open(s.options(name))
	if err != nil {
		remedy := "it is tried again by itself; if this goes on, check the disk, or restore the node from a backup"
		if errors.Is(err, store.ErrDiskFull) {
			remedy = "free some space, and it opens by itself"
		}
		s.failed[name] = fault.New(fault.Damaged, "%v", err).WithRemedy("%s", remedy)
		s.template.Host.Event(event.Event{Kind: event.UnitFailed, Text: s.failed[name].Error()})
		s.watchers.Go(func() { s.awaitOpening(name, err) })
		return nil, s.failed[name]
	}
	s.open.Store(name, u)
	s.watchers.Go(func() { s.watch(u) })
	return u, nil
}

func (s *Set) options(name string) queue.Options {
	opts := s.template
	opts.Name, opts.Dir, opts.DeadQueue = name, s.dir(name), plan.DeadQueue(name)
	return opts
}

// Default returns the unit that every node has.
func (s *Set) Default() (*queue.Unit, error) { return s.Get(plan.DefaultUnit) }

// All returns the open units, by name.
func (s *Set) All() (all []*queue.Unit) {
	for _, u := range s.open.Range {
		all = append(all, u.(*queue.Unit))
	}
	slices.SortFunc(all, func(a, b *queue.Unit) int { return strings.Compare(a.Name(), b.Name()) })
	return all
}

// EachQueue visits every queue of every working unit, with that unit locked.
func (s *Set) EachQueue(visit func(*queue.ReadTx, *queue.Queue)) {
	for _, u := range s.All() {
		u.ViewIfOpen(func(tx *queue.ReadTx) { // Status tells of a unit that is out of service
			for _, q := range tx.Queues() {
				visit(tx, q)
			}
		})
	}
}

// Flows returns the flows of every unit that hold messages for peer.
func (s *Set) Flows(peer string) (flows []*queue.Flow) {
	for _, u := range s.All() {
		for _, f := range u.Flows() {
			if f.Via() == peer {
				flows = append(flows, f)
			}
		}
	}
	return flows
}

// Status describes the open units, and those that would not open.
func (s *Set) Status() (status []admin.Unit) {
	for _, u := range s.All() {
		status = append(status, u.Status())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.failed)) {
		status = append(status, admin.Unit{Name: name, Error: s.failed[name].Error()})
	}
	return status
}

// Close closes every unit. Call it once.
func (s *Set) Close() (err error) {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	close(s.stopping)
	s.watchers.Wait()
	for _, u := range s.All() {
		err = errors.Join(err, u.Close())
	}
	return err
}
