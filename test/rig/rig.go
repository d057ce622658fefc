// Package rig runs networks of the built binary for tests: one process for each node, on free loopback ports.
package rig

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience is how long a condition may take. It is generous, because tests share the machine.
const Patience = 45 * time.Second

// Binary is the postroad binary that networks run. Main sets it.
var Binary string

// buildDir holds the binaries that are built for the tests, until they end.
var buildDir string

// Main builds the binary, runs the tests and exits. Call it from TestMain. POSTROAD_BINARY names one to use instead.
func Main(m *testing.M) {
	// These tests mostly wait, so more of them run at once than there are cores. A -parallel flag still wins.
	_ = flag.Set("test.parallel", strconv.Itoa(max(8, runtime.GOMAXPROCS(0)))) // package testing has defined it
	var err error
	buildDir, err = os.MkdirTemp("", "postroad-test")
	Binary = os.Getenv("POSTROAD_BINARY")
	if err == nil && Binary == "" {
		Binary, err = build(".", buildDir)
	}
	code := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	os.RemoveAll(buildDir)
	os.Exit(code)
}

// build builds the binary of the module around source into dir, with any further build flags. Unlike `go build`,
// `go run` caches what it has linked, which spares each package of tests some seconds.
func build(source, dir string, flags ...string) (string, error) {
	binary := filepath.Join(dir, "postroad")
	args := slices.Concat([]string{"run", "-exec", "cp"}, flags, []string{"github.com/postroad-mq/postroad/cmd/postroad", binary})
	_, err := output(source, "go", args...)
	return binary, err
}

// BuildEdited builds a binary in which passages of a source file are replaced. Each is followed by its replacement.
// The file itself stays as it is.
func BuildEdited(t testing.TB, file string, edits ...string) (binary string) {
	t.Helper()
	original, err := filepath.Abs(file)
	Must(t, err)
	source, err := os.ReadFile(original)
	Must(t, err)
	for edit := range slices.Chunk(edits, 2) {
		if n := strings.Count(string(source), edit[0]); n != 1 {
			t.Fatalf("%s has %q %d times; point the test at the code that now does that job", file, edit[0], n)
		}
	}
	dir := t.TempDir()
	edited, overlay := filepath.Join(dir, "edited.go"), filepath.Join(dir, "overlay.json")
	Must(t, os.WriteFile(edited, []byte(strings.NewReplacer(edits...).Replace(string(source))), 0o600))
	text, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: edited}})
	Must(t, err)
	Must(t, os.WriteFile(overlay, text, 0o600))
	binary, err = build(".", dir, "-overlay", overlay)
	Must(t, err)
	return binary
}

// Until waits for check to return nil, and fails the test with its last error if that takes too long.
func Until(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A Network is a folder with a network file, its certificates and its nodes' data.
type Network struct {
	T   testing.TB
	Dir string

	mu        sync.Mutex
	addresses map[string]string
	nodes     map[string]*Node
}

// New writes a network file and makes its certificates. It starts no node, and ends those that are started when the
// test does. Each $NAME in the file becomes a free address; a node's `client` must be $ and the node's own name.
func New(t testing.TB, file string) *Network {
	t.Helper()
	n := &Network{T: t, Dir: t.TempDir(), addresses: map[string]string{}, nodes: map[string]*Node{}}
	t.Cleanup(n.close)
	n.Write(file)
	return n
}

// Address returns the address for which $name stands.
func (n *Network) Address(name string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.addresses[name] == "" {
		n.addresses[name] = Address()
	}
	return n.addresses[name]
}

// Path returns a path in the network's folder.
func (n *Network) Path(parts ...string) string {
	return filepath.Join(append([]string{n.Dir}, parts...)...)
}

// WriteAs writes a network file under another name than network.yaml, unchecked. $$ stands for a dollar sign.
func (n *Network) WriteAs(name, file string) {
	n.T.Helper()
	text := os.Expand(file, func(name string) string {
		if name == "$" {
			return name
		}
		return n.Address(name)
	})
	Must(n.T, os.WriteFile(n.Path(name), []byte(text), 0o600))
}

// Write replaces network.yaml and makes any missing certificates.
func (n *Network) Write(file string) {
	n.T.Helper()
	n.WriteAs("network.yaml", file)
	n.Run("cert", "init", "-c", "network.yaml")
}

// Node returns the named node, whether or not it is running.
func (n *Network) Node(name string) *Node {
	client := n.Address(name)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.nodes[name] == nil {
		n.nodes[name] = &Node{Name: name, Client: client, File: "network.yaml", network: n}
	}
	return n.nodes[name]
}

// Start starts the named nodes, and waits until each is ready.
func (n *Network) Start(names ...string) {
	n.T.Helper()
	for _, name := range names {
		n.Node(name).Launch()
	}
	for _, name := range names {
		n.Node(name).awaitReady()
	}
}

func (n *Network) close() {
	for _, node := range n.nodes {
		node.Kill()
		log := node.Log()
		if at := regexp.MustCompile(`DATA RACE|\ngoroutine `).FindStringIndex(log); at != nil {
			n.T.Errorf("%s crashed or raced:\n%s", node.Name, log[max(0, at[0]-1500):min(len(log), at[0]+4000)])
		}
		if n.T.Failed() {
			n.T.Logf("log of %s %s:\n%s", node.Name, node.Replica, log[max(0, len(log)-6000):])
		}
	}
}
