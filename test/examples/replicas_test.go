package examples

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

// This walk-through runs several processes, and kills the first as a shell's first job.
func TestTheWalkThroughThatKillsALeader(t *testing.T) {
	t.Parallel()
	ports := regexp.MustCompile(`127\.0\.0\.1:(\d+)`)
	read := func(file string) string {
		text, err := os.ReadFile(filepath.Join("..", "..", "examples", "replicas", file))
		rig.Must(t, err)
		return string(text)
	}
	network := rig.New(t, ports.ReplaceAllString(read("network.yaml"), "$$P$1"))
	readme := ports.ReplaceAllStringFunc(read("README.md"), func(address string) string {
		return network.Address("P" + ports.FindStringSubmatch(address)[1])
	})
	var jobs []*exec.Cmd
	for _, s := range steps(readme) {
		command, background := strings.CutSuffix(s.command, " &")
		switch {
		case background:
			job := network.Command(strings.Fields(command)[1:]...)
			rig.Must(t, job.Start())
			t.Cleanup(func() { _, _ = job.Process.Kill(), job.Wait() }) // it may have been killed already
			jobs = append(jobs, job)
		case command == "kill -9 %1":
			rig.Must(t, jobs[0].Process.Kill())
		case strings.HasSuffix(command, "replica ls"):
			awaitShop(t, network)
			s.run(t, network)
		default:
			s.run(t, network)
		}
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
