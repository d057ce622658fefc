package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/message"
)

// Numbered returns the lines prefix0 to prefix(n-1).
func Numbered(prefix string, n int) []string {
	lines := make([]string, n)
	for i := range lines {
		lines[i] = fmt.Sprint(prefix, i)
	}
	return lines
}

// SameLines fails at the first difference.
func SameLines(t *testing.T, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("line %d of %d is %.80q, want %.80q", i+1, len(got), got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d lines, want %d", len(got), len(want))
	}
}

// Drain waits until a queue holds exactly as many messages as want, takes them and compares.
func Drain(t *testing.T, n *Node, queue string, want []string) {
	t.Helper()
	n.AwaitDepth(queue, len(want))
	SameLines(t, n.Run("get", queue, "--all").Lines(), want)
}

// AwaitChannels waits until the channels among the nodes are up. Two dials that have crossed can leave the two ends
// up for a moment on different sessions, so they must also agree on the line.
func AwaitChannels(t *testing.T, nodes ...*Node) {
	t.Helper()
	Until(t, func() error {
		for i, n := range nodes {
			for _, peer := range nodes[:i] {
				if near := n.Channel(peer.Name); near.Peer == "" {
					continue
				} else if far := peer.Channel(n.Name); near.State != "up" || far.State != "up" || near.Line != far.Line {
					return fmt.Errorf("%s has %+v, and %s has %+v", n.Name, near, peer.Name, far)
				}
			}
		}
		return nil
	})
}

// AwaitForwarded waits until so many bytes have crossed a link. A busy machine makes the link slow, so each mebibyte
// has the whole patience.
func AwaitForwarded(t *testing.T, link *Proxy, bytes int64) {
	t.Helper()
	for link.Forwarded.Load() < bytes {
		next := min(link.Forwarded.Load()+1<<20, bytes)
		Until(t, func() error {
			if passed := link.Forwarded.Load(); passed < next {
				return fmt.Errorf("%d of %d bytes have passed", passed, bytes)
			}
			return nil
		})
	}
}

// Mentions fails unless the text has each of the parts.
func Mentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// Views runs a command with --json and returns the messages that it prints.
func Views(t *testing.T, n *Node, args ...string) (found []message.View) {
	t.Helper()
	for _, line := range n.Run(append(args, "--json")...).Lines() {
		var v message.View
		Must(t, json.Unmarshal([]byte(line), &v))
		found = append(found, v)
	}
	return found
}

// Restart kills the nodes and starts them again.
func Restart(nodes ...*Node) {
	for _, n := range nodes {
		n.Kill()
		n.Start()
	}
}

// Refused fails unless a command ended with the exit code, and its error has each of the parts.
func Refused(t *testing.T, r Result, code int, parts ...string) {
	t.Helper()
	if r.Code != code {
		t.Fatalf("exit code %d, want %d: %+v", r.Code, code, r)
	}
	Mentions(t, r.Err, parts...)
}

// Needs skips the test unless a command succeeds.
func Needs(t *testing.T, what string, check ...string) {
	t.Helper()
	if exec.Command(check[0], check[1:]...).Run() != nil {
		t.Skip("needs: " + what)
	}
}

func ConnectedOnce(t *testing.T, n *Node) {
	t.Helper()
	if connections := strings.Count(n.Log(), "channel_up"); connections != 1 {
		t.Fatalf("the channel came up %d times", connections)
	}
}

// Patient returns a context that ends with the test, or after Patience.
func Patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}
