package rig

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// A Result is what a command did.
type Result struct {
	Out, Err string
	Code     int
}

// Lines returns the lines of the standard output.
func (r Result) Lines() []string {
	if r.Out == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(r.Out, "\n"), "\n")
}

// Command returns a command of the binary in the network's folder. It is killed when the test ends.
func (n *Network) Command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithCancel(n.T.Context())
	n.T.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, Binary, args...)
	cmd.Dir, cmd.Env = n.Dir, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Try runs a command to its end. stdin may be nil.
func (n *Network) Try(stdin io.Reader, args ...string) Result {
	var out, errs bytes.Buffer
	cmd := n.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &out, &errs
	if err := cmd.Run(); cmd.ProcessState == nil {
		return Result{Err: err.Error(), Code: -1}
	}
	return Result{out.String(), errs.String(), cmd.ProcessState.ExitCode()}
}

// Run runs a command that must succeed.
func (n *Network) Run(args ...string) Result {
	n.T.Helper()
	return n.succeeded(n.Try(nil, args...), args)
}

func (n *Network) succeeded(r Result, args []string) Result {
	n.T.Helper()
	if r.Code != 0 {
		n.T.Fatalf("postroad %s: exit %d: %s", strings.Join(args, " "), r.Code, r.Err)
	}
	return r
}

// Try runs a client command at the node.
func (n *Node) Try(stdin io.Reader, args ...string) Result {
	return n.network.Try(stdin, append(slices.Clip(args), "-s", n.Client)...)
}

// Run runs a client command at the node, which must succeed.
func (n *Node) Run(args ...string) Result {
	n.network.T.Helper()
	return n.network.succeeded(n.Try(nil, args...), args)
}

// PutLines puts each line as a message.
func (n *Node) PutLines(queue string, lines []string, flags ...string) Result {
	n.network.T.Helper()
	args := append([]string{"put", queue, "--lines"}, flags...)
	return n.network.succeeded(n.Try(strings.NewReader(strings.Join(lines, "\n")+"\n"), args...), args)
}
