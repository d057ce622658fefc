package examples

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

// This walk-through runs several processes, and kills the first as a shell's first job.
func TestTheWalkThroughThatKillsALeader(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, read(t, "examples", "replicas", "network.yaml"))
	term := openTerminal(t, network)
	for _, s := range steps(withFreePorts(network, read(t, "examples", "replicas", "README.md"))) {
		if strings.HasSuffix(s.command, "replica ls") {
			awaitShop(t, network)
		}
		s.check(t, term.enter)
	}
}

// awaitShop waits for the start that a reader of the walk-through is too slow to overtake.
func awaitShop(t *testing.T, network *rig.Network) {
	t.Helper()
	rig.Until(t, func() error {
		if r := network.Node("P7431").Try(nil, "status"); r.Code != 0 {
			return fmt.Errorf("the shop says %s", r.Err)
		}
		return nil
	})
}
