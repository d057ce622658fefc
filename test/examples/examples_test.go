package examples

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

// A step is a command of a walk-through, and the lines that it should print in this order. In those, any run of
// spaces matches any other, and "..." matches anything.
type step struct {
	command string
	output  []string
}

func steps(readme string) (all []step) {
	for _, block := range regexp.MustCompile("(?s)```console\n(.*?)\n```").FindAllStringSubmatch(readme, -1) {
		for line := range strings.SplitSeq(block[1], "\n") {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				all = append(all, step{command: command})
			} else {
				all[len(all)-1].output = append(all[len(all)-1].output, line)
			}
		}
	}
	return all
}

func (s step) pattern() *regexp.Regexp {
	pattern := "(?s)"
	for _, line := range s.output {
		words := strings.Fields(regexp.QuoteMeta(line))
		pattern += ".*" + strings.ReplaceAll(strings.Join(words, " +"), `\.\.\.`, ".*")
	}
	return regexp.MustCompile(pattern)
}

// TestWalkThroughs follows the README of each example and of the project, with its ports changed to free ones.
func TestWalkThroughs(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"tree", "star", "mesh", "cluster", "..", "pubsub"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ports := regexp.MustCompile(`127\.0\.0\.1:(\d+)`)
			read := func(file string) string {
				text, err := os.ReadFile(filepath.Join("..", "..", "examples", name, file))
				rig.Must(t, err)
				return string(text)
			}
			var file string
			if inline := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(read("README.md")); inline != nil {
				file = inline[1]
			} else {
				file = read("network.yaml")
			}
			network := rig.New(t, ports.ReplaceAllString(file, "$$P$1"))
			readme := ports.ReplaceAllStringFunc(read("README.md"), func(address string) string {
				return network.Address("P" + ports.FindStringSubmatch(address)[1])
			})
			for _, s := range steps(readme) {
				s.run(t, network)
			}
		})
	}
}

func (s step) run(t *testing.T, network *rig.Network) {
	t.Helper()
	shell := func(command string) *exec.Cmd {
		cmd := exec.Command("sh", "-c", "exec "+command)
		cmd.Dir = network.Dir
		cmd.Env = append(os.Environ(), "POSTROAD_SERVER="+network.Address("P7401"),
			"PATH="+filepath.Dir(rig.Binary)+string(os.PathListSeparator)+os.Getenv("PATH"))
		return cmd
	}
	if command, ok := strings.CutSuffix(s.command, " &"); ok {
		cmd := shell(command)
		log, err := os.Create(network.Path("up.log"))
		rig.Must(t, err)
		defer log.Close()
		cmd.Stdout = log
		rig.Must(t, cmd.Start())
		t.Cleanup(func() {
			rig.Must(t, cmd.Process.Signal(syscall.SIGTERM))
			rig.Must(t, cmd.Wait())
		})
		rig.Until(t, func() error { // it prints its table once every node is ready
			if info, err := log.Stat(); err != nil || info.Size() == 0 {
				return fmt.Errorf("`%s` has printed nothing", command)
			}
			return nil
		})
		awaitLinks(t, network.Node("P7401"))
		return
	}
	// A command that only looks may have to wait for the network to settle.
	looks := slices.ContainsFunc(strings.Fields(s.command), func(w string) bool { return w == "ls" || w == "status" || w == "trace" })
	rig.Until(t, func() error {
		out, err := shell(s.command).CombinedOutput()
		if err == nil && s.pattern().Match(out) {
			return nil
		}
		err = fmt.Errorf("`%s` gave %w and printed:\n%s", s.command, err, out)
		if !looks {
			t.Fatal(err)
		}
		return err
	})
}

// awaitLinks waits for the first dials, which a reader of the walk-through is too slow to overtake.
func awaitLinks(t *testing.T, n *rig.Node) {
	t.Helper()
	rig.Until(t, func() error {
		for _, l := range rig.Ask(n, admin.GetSurvey, admin.None{}).Links {
			if l.State != "up" && l.State != "idle" {
				return fmt.Errorf("a link is %+v", l)
			}
		}
		return nil
	})
}
