package interest

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/postroad-mq/postroad/psbroker/internal/tree"
)

// withStar runs a test on a star around a that has come to rest, and in which b has a reader.
func withStar(t *testing.T, test func(s *simulation, hub *simNode)) {
	star := simTrees(t)[1]
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{t: t, rng: rand.New(rand.NewPCG(1, 0)), network: star, nodes: map[string]*simNode{}}
		for _, name := range simNames {
			s.start(name, star, newSimStore(), s.newEpoch())
		}
		s.nodes["b"].table.Replace(s.nodes["b"].plain, []string{"z"}, nil)
		s.settle()
		s.checkInterest()
		test(s, s.nodes["a"])
	})
}

func (n *simNode) reloadSameFile() {
	n.table.mu.Lock()
	defer n.table.mu.Unlock()
	n.table.setTreeLocked(tree.New(n.sim.network, n.name))
}

func TestAReloadCallsNoNeighbourThatItLeavesAsItWas(t *testing.T) {
	t.Parallel()
	withStar(t, func(s *simulation, hub *simNode) {
		before := hub.table.all()["b"].told
		hub.reloadSameFile()
		s.settle()
		if after := hub.table.all()["b"].told; after != before {
			s.t.Errorf("the reload has made %d calls to b", after.Call-before.Call)
		}
	})
}

// Here b sees neither a reload nor a new session, as when two reloads at the hub follow each other closely.
func TestANeighbourThatWasDroppedStatesItsPatternsAgain(t *testing.T) {
	t.Parallel()
	withStar(t, func(s *simulation, hub *simNode) {
		hub.table.mu.Lock()
		hub.table.dropLocked(hub.table.all()["b"])
		hub.table.mu.Unlock()
		hub.reloadSameFile()
		s.settle()
		s.checkInterest()
	})
}
