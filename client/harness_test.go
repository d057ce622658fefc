package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node"
	"github.com/postroad-mq/postroad/test/rig"
)

// shortLease is the ack_timeout of the queue named short. A busy machine may stall for a good part of it.
const shortLease = 3 * time.Second

const queues = `
    prepare_timeout: 1s
    queues:
      orders:
      results:
      replies:
      apart: {unit: other}
      small: {max_messages: 2}
      quick: {retry_delay: 1ms, max_retry_delay: 1ms}
      short: {ack_timeout: 3s, retry_delay: 1ms}
      slow: {rate: 2/s}
`

// address is that of the node which the examples use.
var address string

func TestMain(m *testing.M) {
	dir := must(os.MkdirTemp("", "postroad-client-"))
	n := newNode(dir, "hq", "")
	address = n.address
	code := m.Run()
	n.stop()
	os.RemoveAll(dir)
	if err := goleak.Find(); err != nil && code == 0 {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A testNode is a real node in this process.
type testNode struct {
	dir, name, address string
	network            *config.Network
	running            *node.Node
}

// newNode starts a node. more follows its `client` line in the network file.
func newNode(dir, name, more string) *testNode {
	n := &testNode{dir: dir, name: name, address: rig.Address()}
	path := filepath.Join(dir, "network.yaml")
	check(os.WriteFile(path, fmt.Appendf(nil, "network: test\nunits: {other: {}}\nnodes:\n  %s:\n    client: %s%s%s",
		name, n.address, queues, more), 0o600))
	n.network = must(config.Load(path))
	must(pki.Init(plan.Open(n.network), 0))
	n.start()
	return n
}

func (n *testNode) start() {
	n.running = must(node.Start(n.network, n.name, node.Options{Logger: slog.New(slog.DiscardHandler)}))
}

func (n *testNode) stop() {
	if n.running != nil {
		check(n.running.Close())
		n.running = nil
	}
}

func startNode(t testing.TB, name, more string) *testNode {
	n := newNode(t.TempDir(), name, more)
	t.Cleanup(n.stop)
	return n
}

// testContext ends a test that hangs.
func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func dial(t testing.TB, addresses string, o client.Options) *client.Client {
	c := must(client.Dial(t.Context(), addresses, o))
	t.Cleanup(func() { c.Close() })
	return c
}

// setup gives a test a node of its own, and a client that reaches it through a proxy.
func setup(t *testing.T) (context.Context, *client.Client, *proxy) {
	t.Parallel()
	p := startProxy(t, startNode(t, "hq", ""))
	return testContext(t), dial(t, p.address, client.Options{}), p
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func text(queue, body string) client.Message { return client.Message{Queue: queue, Body: []byte(body)} }

// drain takes all that a queue holds, and returns the bodies.
func drain(ctx context.Context, c *client.Client, queue string) (bodies []string) {
	r := must(c.OpenReceiver(ctx, queue, client.ReceiveOptions{Prefetch: 1024}))
	defer r.Close()
	for {
		d, err := r.TryReceive(ctx)
		if errors.Is(err, client.ErrNoMessage) {
			return bodies
		}
		check(err)
		bodies = append(bodies, string(d.Body))
		d.AckAsync()
	}
}

func receiveOne(ctx context.Context, c *client.Client, queue string) *client.Delivery {
	return must(must(c.OpenReceiver(ctx, queue, client.ReceiveOptions{Limit: 1})).Receive(ctx))
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{byte(size)}).Read(data))
	return data
}

func writeFile(t testing.TB, name string, data []byte) string {
	path := filepath.Join(t.TempDir(), name)
	check(os.WriteFile(path, data, 0o700))
	return path
}

func waitFor(ctx context.Context, condition func() bool) {
	for !condition() {
		check(ctx.Err())
		time.Sleep(time.Millisecond)
	}
}

// A proxy stands between a client and a node, and breaks their connections on demand.
type proxy struct {
	address string
	node    *testNode
	up      direction // towards the node
	down    direction

	mu     sync.Mutex
	conns  []net.Conn
	latest *abandonable // towards the node
}

// An abandonable connection can be left open, as one is when the network fails without a word.
type abandonable struct {
	net.Conn
	abandoned atomic.Bool
}

func (a *abandonable) Close() error {
	if a.abandoned.Load() {
		return nil
	}
	return a.Conn.Close()
}

// cutClientSide ends the latest connection for the client, and leaves the node unaware.
func (p *proxy) cutClientSide() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest.abandoned.Store(true)
	p.conns[len(p.conns)-2].Close()
}

type direction struct {
	passed  atomic.Int64
	cutAt   atomic.Int64 // if not 0, the connection is cut once this many bytes have passed
	discard atomic.Bool
}

func (d *direction) cutAfter(bytes int64) { d.cutAt.Store(d.passed.Load() + bytes) }

func startProxy(t *testing.T, n *testNode) *proxy {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	p := &proxy{address: listener.Addr().String(), node: n}
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", n.address)
			if err != nil {
				near.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, near, far)
			p.latest = &abandonable{Conn: far}
			far = p.latest
			p.mu.Unlock()
			copying.Go(func() { p.up.copy(far, near) })
			copying.Go(func() { p.down.copy(near, far) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		accepting.Wait()
		p.cut()
		copying.Wait()
	})
	return p
}

func (d *direction) copy(to io.WriteCloser, from io.ReadCloser) {
	defer to.Close()
	defer from.Close()
	buf := make([]byte, 16<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if at := d.cutAt.Load(); at > 0 && d.passed.Load()+int64(n) >= at {
			d.cutAt.Store(0)
			return
		}
		d.passed.Add(int64(n))
		if d.discard.Load() {
			continue
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

// cut ends the present connections. Later ones work.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		conn.Close()
	}
	p.conns = nil
	p.down.discard.Store(false)
}
