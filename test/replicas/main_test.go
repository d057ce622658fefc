// Package replicas runs the procedures of docs/guides/replicas.md on the built binary. Package faults has the random faults.
package replicas

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

var abc = []string{"a", "b", "c"}

// file is a head office with replicas and a shop. more is further keys of the head office.
func file(replicas, more string) string {
	return fmt.Sprintf(`network: acme
topology: tree
nodes:
  hq:
    replicas: %s
    queues: {orders: {}, files: {}%s}
  shop:
    parent: hq
    client: $shop
    queues: {prices: {}}
`, replicas, more)
}

var usual = file(rig.ReplicasOf("hq", abc, "listen", "http", "stomp"), "")

// start founds the head office's group, and starts nothing else.
func start(t *testing.T, text string) (*rig.Network, rig.Group) {
	t.Helper()
	n := rig.New(t, text)
	hq := n.Group("hq", abc...)
	hq.Found()
	return n, hq
}

func numbered(prefix string, count int) (lines []string) {
	for i := range count {
		lines = append(lines, fmt.Sprint(prefix, i))
	}
	return lines
}

// put puts each text, through any failover.
func put(t *testing.T, c *client.Client, queue string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		_, err := c.PutAsync(t.Context(), client.Message{Queue: queue, Body: []byte(text)})
		rig.Must(t, err)
	}
	rig.Must(t, c.Flush(t.Context()))
}

// large is a text that goes to the spool.
func large(seed uint64) string {
	body := make([]byte, 600<<10)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(body) // it cannot fail
	return string(body)
}

// mustHold takes messages from a queue, and fails unless they are exactly want. A failover may repeat a delivery
// whose acknowledgement was under way, but then it repeats no more than that one.
func mustHold(t *testing.T, c *client.Client, queue string, want ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	put(t, c, queue, "end")
	consumer, err := c.OpenReceiver(ctx, queue, client.ReceiveOptions{})
	rig.Must(t, err)
	defer consumer.Close()
	var got, ids []string
	for ended := false; !ended; {
		d, err := consumer.Receive(ctx)
		rig.Must(t, err)
		body, err := d.Open(ctx)
		var text []byte
		if err == nil {
			text, err = io.ReadAll(body)
			body.Close()
		}
		if err != nil {
			t.Logf("a delivery was cut short: %v", err)
			continue
		}
		ended = string(text) == "end"
		if !ended && !slices.Contains(ids, d.ID) {
			got, ids = append(got, string(text)), append(ids, d.ID)
		}
		d.AckAsync()
	}
	if err := c.Flush(ctx); err != nil {
		t.Logf("the last acknowledgements: %v", err)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%s holds %d messages, want %d: %.20q", queue, len(got), len(want), got[:min(len(got), 30)])
	}
}

func mustFail(t *testing.T, r rig.Result, mentions string) {
	t.Helper()
	if r.Code == 0 || !strings.Contains(r.Err, mentions) {
		t.Fatalf("exit %d and %q, want a failure that mentions %q", r.Code, r.Err, mentions)
	}
}

func awaitProblem(t *testing.T, at *rig.Node, mentions string) {
	t.Helper()
	rig.Until(t, func() error {
		if r := at.Try(nil, "status"); !strings.Contains(r.Out, mentions) {
			return fmt.Errorf("the status does not mention %q: %+v", mentions, r)
		}
		return nil
	})
}

func awaitDepth(t *testing.T, at *rig.Node, queue string, want int) {
	t.Helper()
	rig.Until(t, func() error {
		if r := at.Try(nil, "get", queue, "--peek", "--all", "--json"); r.Code != 0 || len(r.Lines()) != want {
			return fmt.Errorf("%s holds %d, want %d: %s", queue, len(r.Lines()), want, r.Err)
		}
		return nil
	})
}

func mustNotLog(t *testing.T, text string, nodes ...*rig.Node) {
	t.Helper()
	for _, n := range nodes {
		if strings.Contains(n.Log(), text) {
			t.Errorf("%s %s has logged %q", n.Name, n.Replica, text)
		}
	}
}
