package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/wire"
)

// A Node is one node of a Network, across its restarts.
type Node struct {
	Name string
	// Replica, if set, says which of the node's replicas it is.
	Replica string
	Client  string // its address for applications
	File    string // the network file that it runs, in the network's folder
	// Namespace, if set, is the network namespace in which it runs.
	Namespace string
	// Binary, if set, is the program that it runs.
	Binary string
	// Flags are further flags of `run`.
	Flags []string

	network *Network
	cmd     *exec.Cmd
	ended   chan struct{}
	logFrom int // where the log of this start begins
}

func (n *Node) logPath() string { return n.network.Path(n.Name + n.Replica + ".log") }

// Log returns all that the node has logged.
func (n *Node) Log() string {
	log, _ := os.ReadFile(n.logPath()) // one that never ran has none
	return string(log)
}

// DataDir returns the node's data folder, if the file leaves it at the default.
func (n *Node) DataDir() string { return n.network.Path("data", n.Name, n.Replica) }

// Start starts the node and waits until it is ready.
func (n *Node) Start() {
	n.network.T.Helper()
	n.Launch()
	n.awaitReady()
}

// Launch starts the node without waiting for it.
func (n *Node) Launch() {
	t := n.network.T
	t.Helper()
	log, err := os.OpenFile(n.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Must(t, err)
	defer log.Close()
	cmd, ended := n.network.Command("run", "-c", n.File, "--node", n.Name), make(chan struct{})
	cmd.Args = append(cmd.Args, n.Flags...)
	if n.Replica != "" {
		cmd.Args = append(cmd.Args, "--replica", n.Replica)
	}
	if n.Binary != "" {
		cmd.Path, cmd.Args[0] = n.Binary, n.Binary
	}
	if n.Namespace != "" {
		cmd.Path, err = exec.LookPath("ip")
		Must(t, err)
		cmd.Args = append([]string{"ip", "netns", "exec", n.Namespace}, cmd.Args...)
	}
	cmd.Stderr, n.logFrom = log, len(n.Log())
	Must(t, cmd.Start())
	n.cmd, n.ended = cmd, ended
	go func() {
		_ = cmd.Wait() // Stop looks at the exit code
		close(ended)
	}()
}

// LatestLog returns what the node has logged since it was last started.
func (n *Node) LatestLog() string { return n.Log()[n.logFrom:] }

// ExcuseCrash drops the stack dump from LatestLog of a node that has ended, so that it does not fail the test.
func (n *Node) ExcuseCrash() {
	before, _, _ := strings.Cut(n.LatestLog(), "\ngoroutine ")
	Must(n.network.T, os.Truncate(n.logPath(), int64(n.logFrom+len(before))))
}

func (n *Node) awaitReady() {
	t := n.network.T
	t.Helper()
	Until(t, func() error {
		running, log := n.Running(), n.LatestLog()
		if strings.Contains(log, "msg=ready") {
			return nil
		}
		if !running {
			t.Fatalf("%s ended as it started: %s", n.Name, log)
		}
		return fmt.Errorf("%s is not ready", n.Name)
	})
}

// Running reports whether the node's process is alive.
func (n *Node) Running() bool {
	if n.cmd == nil {
		return false
	}
	select {
	case <-n.ended:
		return false
	default:
		return true
	}
}

// PID returns the id of the node's latest process.
func (n *Node) PID() int { return n.cmd.Process.Pid }

// Signal sends a signal to the running node.
func (n *Node) Signal(signal os.Signal) {
	n.network.T.Helper()
	Must(n.network.T, n.cmd.Process.Signal(signal))
}

// Kill ends the node as kill -9 does, if it is running.
func (n *Node) Kill() {
	if n.cmd != nil {
		_ = n.cmd.Process.Kill() // it may have ended
		<-n.ended
	}
}

// Stop ends the node cleanly.
func (n *Node) Stop() {
	t := n.network.T
	t.Helper()
	n.Signal(syscall.SIGTERM)
	Until(t, func() error {
		if n.Running() {
			return fmt.Errorf("%s does not stop", n.Name)
		}
		return nil
	})
	if code := n.cmd.ProcessState.ExitCode(); code != 0 {
		t.Fatalf("%s stopped with exit code %d", n.Name, code)
	}
}

// PeakResident returns the most memory that the running process has had resident, or 0 off Linux.
func (n *Node) PeakResident() int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.cmd.Process.Pid))
	if m := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status); m != nil {
		kib, _ := strconv.ParseInt(string(m[1]), 10, 64)
		return kib << 10
	}
	return 0
}

// Dial returns a client of the node, which is closed when the test ends.
func (n *Node) Dial() *client.Client {
	t := n.network.T
	t.Helper()
	c, err := client.Dial(t.Context(), n.Client, client.Options{Reconnect: Patience})
	Must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// Ask runs an operation at a node. It must succeed.
func Ask[A, R any](n *Node, op admin.Op[A, R], args A) R {
	t := n.network.T
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	operator, err := wire.DialOperator(ctx, wire.Target{Addresses: n.Client})
	Must(t, err)
	defer operator.Close()
	result, err := op.Call(ctx, operator.Call, args)
	Must(t, err)
	return result
}

// Status returns the node's status.
func (n *Node) Status() admin.Status {
	n.network.T.Helper()
	return Ask(n, admin.GetStatus, admin.None{})
}

// Depth returns the messages in a local queue or, for queue@node, in the send queues for it.
func (n *Node) Depth(queue string) (messages int64) {
	n.network.T.Helper()
	for _, q := range Ask(n, admin.ListQueues, admin.None{}) {
		if q.Name == queue {
			messages += q.Messages
		}
	}
	return messages
}

// AwaitDepth waits until Depth is exactly want.
func (n *Node) AwaitDepth(queue string, want int) {
	n.network.T.Helper()
	Until(n.network.T, func() error {
		if got := n.Depth(queue); got != int64(want) {
			return fmt.Errorf("%s at %s holds %d, want %d; problems: %+v", queue, n.Name, got, want, n.Status().Problems)
		}
		return nil
	})
}

// Channel returns the row of `channel ls` for a peer.
func (n *Node) Channel(peer string) admin.Channel {
	n.network.T.Helper()
	for _, c := range Ask(n, admin.ListChannels, admin.None{}) {
		if c.Peer == peer {
			return c
		}
	}
	return admin.Channel{}
}

// AwaitChannel waits until the channel to a peer is in a state.
func (n *Node) AwaitChannel(peer, state string) {
	n.network.T.Helper()
	Until(n.network.T, func() error {
		if c := n.Channel(peer); c.State != state {
			return fmt.Errorf("the channel from %s is %+v, want %s", n.Name, c, state)
		}
		return nil
	})
}

// AwaitLog waits until the node has logged something that matches a regular expression.
func (n *Node) AwaitLog(pattern string) {
	n.network.T.Helper()
	Until(n.network.T, func() error {
		if !regexp.MustCompile(pattern).MatchString(n.Log()) {
			return fmt.Errorf("%s has not logged %q", n.Name, pattern)
		}
		return nil
	})
}
