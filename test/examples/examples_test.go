package examples

import (
	"cmp"
	"errors"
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

var errOtherOutput = errors.New("it printed something else")

// check runs the step's command through enter. One that only looks is repeated until the network has settled.
func (s step) check(t *testing.T, enter func(command string) ([]byte, error)) {
	t.Helper()
	looks := slices.ContainsFunc(strings.Fields(s.command), func(word string) bool {
		return slices.Contains([]string{"ls", "status", "trace", "find", "cat"}, word)
	})
	rig.Until(t, func() error {
		out, err := enter(s.command)
		if err == nil && s.pattern().Match(out) {
			t.Logf("$ %s\n%s", s.command, out)
			return nil
		}
		err = fmt.Errorf("`%s`: %w:\n%s", s.command, cmp.Or(err, errOtherOutput), out)
		if !looks {
			t.Fatal(err)
		}
		return err
	})
}

// read returns a file of the repository.
func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", filepath.Join(path...)))
	rig.Must(t, err)
	return string(text)
}

var loopbackPort = regexp.MustCompile(`127\.0\.0\.1:(\d+)`)

// newNetwork sets up a network file with its ports changed to free ones.
func newNetwork(t *testing.T, file string) *rig.Network {
	t.Helper()
	return rig.New(t, loopbackPort.ReplaceAllString(file, "$$P$1"))
}

// withFreePorts changes the ports of a page to those that the network uses for them.
func withFreePorts(network *rig.Network, page string) string {
	return loopbackPort.ReplaceAllStringFunc(page, func(address string) string {
		return network.Address("P" + loopbackPort.FindStringSubmatch(address)[1])
	})
}

// environment lets a shell find the binary, and the node that stands for the default one.
func environment(network *rig.Network) []string {
	return append(os.Environ(), "POSTROAD_SERVER="+network.Address("P7401"),
		"PATH="+filepath.Dir(rig.Binary)+string(os.PathListSeparator)+os.Getenv("PATH"))
}

// TestWalkThroughs follows the README of each example and of the project, with its ports changed to free ones.
func TestWalkThroughs(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"tree", "star", "mesh", "cluster", "..", "pubsub"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			readme := read(t, "examples", name, "README.md")
			var file string
			if inline := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(readme); inline != nil {
				file = inline[1]
			} else {
				file = read(t, "examples", name, "network.yaml")
			}
			network := newNetwork(t, file)
			for _, s := range steps(withFreePorts(network, readme)) {
				s.run(t, network)
			}
		})
	}
}

func (s step) run(t *testing.T, network *rig.Network) {
	t.Helper()
	shell := func(command string) *exec.Cmd {
		cmd := exec.Command("sh", "-c", "exec "+command)
		cmd.Dir, cmd.Env = network.Dir, environment(network)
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
	s.check(t, func(command string) ([]byte, error) { return shell(command).CombinedOutput() })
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
