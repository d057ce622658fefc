//go:build linux

package main

import (
	"slices"
	"sync"
)

// A group is rows that may run side by side, so many at a time. The longest come first.
type group struct {
	atOnce int
	names  []string
}

// stages follow the rows that need the machine to themselves, which are all that are not named here. The groups of one
// stage run together.
var stages = [][]group{
	{
		// These count bytes or memory, not time.
		{2, []string{"replica-copy", "big-delta", "ids", "kill", "delta", "delayed", "wire"}},
	},
	{
		// These are bound by a link of 100 Mbit/s, which takes about half a core.
		{1, []string{"loss-5", "loss-1", "loss-0", "share"}},
		// These mostly wait.
		{3, []string{"metered-idle", "cuts", "relay", "metered-call", "idle-outbox", "expiry", "failover", "leader", "cap", "idle"}},
	},
}

// schedule calls run for each row, at times from several goroutines.
func schedule(rows []row, run func(row)) {
	for _, r := range rows {
		named := func(g group) bool { return slices.Contains(g.names, r.name) }
		if !slices.ContainsFunc(slices.Concat(stages...), named) {
			run(r)
		}
	}
	for _, stage := range stages {
		var running sync.WaitGroup
		for _, g := range stage {
			next := g.among(rows)
			for range g.atOnce {
				running.Go(func() {
					for r := range next {
						run(r)
					}
				})
			}
		}
		running.Wait()
	}
}

// among returns those of the rows that are the group's, in its order.
func (g group) among(rows []row) <-chan row {
	found := make(chan row, len(g.names))
	defer close(found)
	for _, name := range g.names {
		if i := slices.IndexFunc(rows, func(r row) bool { return r.name == name }); i >= 0 {
			found <- rows[i]
		}
	}
	return found
}
