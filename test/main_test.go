// Package test holds the tests that run the built binary, with a process for each node.
package test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// numbered returns the lines prefix0 to prefix(n-1).
func numbered(prefix string, n int) []string {
	lines := make([]string, n)
	for i := range lines {
		lines[i] = fmt.Sprint(prefix, i)
	}
	return lines
}

// sameLines fails at the first difference.
func sameLines(t *testing.T, got, want []string) {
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

// drain waits until a queue holds exactly as many messages as want, takes them and compares.
func drain(t *testing.T, n *rig.Node, queue string, want []string) {
	t.Helper()
	n.AwaitDepth(queue, len(want))
	sameLines(t, n.Run("get", queue, "--all").Lines(), want)
}

// awaitChannels waits until the channels among the nodes are up. Two dials that have crossed can leave the two ends
// up for a moment on different sessions, so they must also agree on the line.
func awaitChannels(t *testing.T, nodes ...*rig.Node) {
	t.Helper()
	rig.Until(t, func() error {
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

// awaitForwarded waits until so many bytes have crossed a link. A busy machine makes the link slow, so each mebibyte
// has the whole patience.
func awaitForwarded(t *testing.T, link *rig.Proxy, bytes int64) {
	t.Helper()
	for link.Forwarded.Load() < bytes {
		next := min(link.Forwarded.Load()+1<<20, bytes)
		rig.Until(t, func() error {
			if passed := link.Forwarded.Load(); passed < next {
				return fmt.Errorf("%d of %d bytes have passed", passed, bytes)
			}
			return nil
		})
	}
}

func mentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// randomFile writes size bytes that do not compress and that no other file has, and returns their hash.
func randomFile(t *testing.T, path string, size int64) string {
	t.Helper()
	f, err := os.Create(path)
	rig.Must(t, err)
	_, err = io.CopyN(f, rand.NewChaCha8(blake3.Sum256([]byte(path))), size)
	rig.Must(t, err)
	rig.Must(t, f.Close())
	return hashFile(t, path)
}

func hashFile(t *testing.T, path string) string {
	t.Helper()
	f, err := os.Open(path)
	rig.Must(t, err)
	defer f.Close()
	hasher := blake3.New()
	_, err = io.Copy(hasher, f)
	rig.Must(t, err)
	return fmt.Sprintf("%x", hasher.Sum(nil))
}

// copyDir replaces to with a copy of from.
func copyDir(t *testing.T, from, to string) {
	t.Helper()
	rig.Must(t, os.RemoveAll(to))
	rig.Must(t, os.CopyFS(to, os.DirFS(from)))
}
