package cli

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/test/rig"
)

// TestFoldersSurviveKills moves files from an outbox to an inbox, and kills the node whenever some more have left or
// landed. An application takes each file as it appears, so a second copy cannot be told by its name being taken.
func TestFoldersSurviveKills(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the node's readiness comes over a Unix socket")
	}
	t.Parallel()
	const files, killEvery = 1200, 110
	dir, address := t.TempDir(), rig.Address()
	in, out := filepath.Join(dir, "in"), filepath.Join(dir, "out")
	rig.Must(t, os.WriteFile(filepath.Join(dir, "network.yaml"), fmt.Appendf(nil, `network: acme
nodes:
  hq: {client: %q, queues: {files: {inbox: in, outbox: {dir: out, settle: 0}}}}
`, address), 0o666))
	rig.Must(t, exec.Command("postroad", "cert", "init", "-c", filepath.Join(dir, "network.yaml")).Run())
	rig.Must(t, os.Mkdir(out, 0o777))
	for n := range files {
		rig.Must(t, os.WriteFile(filepath.Join(out, fmt.Sprint(n)), fmt.Append(nil, n), 0o666))
	}

	n, err := startNode(dir, "hq")
	rig.Must(t, err)
	defer func() { n.kill() }()
	taken, lastKill := map[string]bool{}, 0
	for deadline := time.Now().Add(rig.Patience); ; time.Sleep(time.Millisecond) {
		waiting, _ := os.ReadDir(out)
		landed, _ := os.ReadDir(in) // It may not exist yet.
		progress := files - len(waiting) + len(taken)
		for _, entry := range landed {
			if !strings.HasPrefix(entry.Name(), ".") {
				progress++
			}
		}
		killed := progress >= lastKill+killEvery
		if killed {
			n.kill()
			lastKill = progress
		}
		for _, entry := range landed {
			if name := entry.Name(); !strings.HasPrefix(name, ".") {
				content, err := os.ReadFile(filepath.Join(in, name))
				rig.Must(t, err)
				if string(content) != name || taken[name] {
					t.Fatalf("%s holds %q; landed before: %v", name, content, taken[name])
				}
				taken[name] = true
				rig.Must(t, os.Remove(filepath.Join(in, name)))
			}
		}
		if killed {
			restarted, err := startNode(dir, "hq")
			rig.Must(t, err)
			n, deadline = restarted, time.Now().Add(rig.Patience)
		}
		if len(waiting)+len(landed) == 0 && isDrained(t, address) {
			if rest, _ := os.ReadDir(in); len(rest) == 0 {
				break
			}
		}
		if time.Now().After(deadline) {
			t.Fatalf("%d files have landed; the outbox holds %d entries and the inbox %d", len(taken), len(waiting), len(landed))
		}
	}
	if len(taken) != files {
		t.Errorf("%d of %d files landed", len(taken), files)
	}
}

func isDrained(t *testing.T, address string) bool {
	tty := &terminal.Terminal{Stdout: io.Discard, Stderr: io.Discard}
	return execute(t.Context(), tty, []string{"find", "files", "-s", address}) == exit.Fewer
}
