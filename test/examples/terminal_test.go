package examples

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

// A terminal is one bash, in which a walk-through with jobs and variables is typed as it stands.
type terminal struct {
	t        *testing.T
	keyboard io.Writer
	statuses *bufio.Scanner // the exit status of each command
	outputs  string         // a folder with a file for each command
	typed    int
}

// openTerminal starts bash in the network's folder, and ends it with all its jobs when the test ends.
func openTerminal(t *testing.T, network *rig.Network, env ...string) *terminal {
	t.Helper()
	rig.Needs(t, "bash", "bash", "-c", "true")
	outputs := t.TempDir()
	bash := exec.Command("bash")
	bash.Dir, bash.Env = network.Dir, append(environment(network), env...)
	bash.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	keyboard, err := bash.StdinPipe()
	rig.Must(t, err)
	statuses, err := bash.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, bash.Start())
	t.Cleanup(func() {
		// The jobs must be gone before their folder is removed.
		_, _ = io.WriteString(keyboard, "kill -9 $(jobs -p); wait; exit\n")
		stuck := time.AfterFunc(rig.Patience, func() { _ = syscall.Kill(-bash.Process.Pid, syscall.SIGKILL) })
		_ = bash.Wait() // its status is that of a killed job
		stuck.Stop()
	})
	return &terminal{t: t, keyboard: keyboard, statuses: bufio.NewScanner(statuses), outputs: outputs}
}

// enter types a command, and returns what it has printed once the prompt is back.
func (term *terminal) enter(command string) ([]byte, error) {
	if job, ok := strings.CutPrefix(command, "kill -9 "); ok { // a reader is too slow to overtake the job's end
		command += " && { wait " + job + "; true; }"
	}
	term.typed++
	file := filepath.Join(term.outputs, fmt.Sprint(term.typed))
	if _, err := fmt.Fprintf(term.keyboard, "{ %s\n} </dev/null >'%s' 2>&1; echo $?\n", command, file); err != nil {
		return nil, err
	}
	if !term.statuses.Scan() {
		term.t.Fatalf("bash ended at `%s`", command)
	}
	out, err := os.ReadFile(file)
	if status := strings.TrimSpace(term.statuses.Text()); err == nil && status != "0" {
		err = fmt.Errorf("exit status %s", status)
	}
	return out, err
}
