package topics

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

// brokers is a tree of seven.
const brokers = `network: acme
topology: tree
nodes:
  hq: {listen: $HQ, client: $hq}
  north: {parent: hq, listen: $NORTH, client: $north}
  south: {parent: hq, listen: $SOUTH, client: $south}
  oslo: {parent: north, client: $oslo}
  riga: {parent: north, client: $riga}
  rome: {parent: south, client: $rome}
  faro: {parent: south, client: $faro}
`

const brokerChain = `network: acme
topology: tree
nodes:
  hq: {listen: $HQ, client: $hq}
  east: {parent: hq, client: $east}
  west: {parent: hq, client: $west}
`

const oneBroker = "network: acme\ntopology: tree\nnodes:\n  hq: {client: $hq, queues: {work: }}\n"

// startBrokers starts nodes, and waits until all their channels are up.
func startBrokers(t *testing.T, file string, names ...string) (*rig.Network, []*rig.Node) {
	network, nodes := rig.StartAll(t, file, names...)
	rig.AwaitChannels(t, nodes...)
	return network, nodes
}

func publish(t *testing.T, n *rig.Node, topic string, lines []string, flags ...string) {
	t.Helper()
	if r := n.Try(strings.NewReader(strings.Join(lines, "\n")), append([]string{"pub", topic, "--lines", "-q"}, flags...)...); r.Code != 0 {
		t.Fatalf("pub at %s: exit %d: %s", n.Name, r.Code, r.Err)
	}
}

func subscribe(t *testing.T, n *rig.Node, o client.SubscribeOptions, patterns ...string) *client.Subscription {
	t.Helper()
	s, err := n.Dial().Subscribe(t.Context(), patterns, o)
	rig.Must(t, err)
	rig.Must(t, s.WaitKnown(t.Context()))
	return s
}

// makeGroup leaves a consumer group with no member.
func makeGroup(n *rig.Node, name, pattern string) { n.Run("sub", pattern, "--consumer", name, "--all") }

// hear returns the bodies of the next n deliveries.
func hear(t *testing.T, s *client.Subscription, n int) (bodies []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	for range n {
		d, err := s.Receive(ctx)
		if err != nil {
			t.Fatalf("after %d of %d: %v", len(bodies), n, err)
		}
		bodies = append(bodies, string(d.Body))
		d.AckAsync()
	}
	return bodies
}

func hearNothing(t *testing.T, s *client.Subscription) {
	t.Helper()
	if d, err := s.TryReceive(t.Context()); !errors.Is(err, client.ErrNoMessage) {
		t.Fatalf("got %+v, %v; want nothing", d, err)
	}
}

func onTopic(topic string, bodies []string) (lines []string) {
	for _, body := range bodies {
		lines = append(lines, topic+": "+body)
	}
	return lines
}

func awaitLag(t *testing.T, n *rig.Node, group string, want int) {
	t.Helper()
	rig.Until(t, func() error {
		groups := rig.Ask(n, admin.ListConsumers, admin.None{})
		if slices.ContainsFunc(groups, func(c admin.Consumer) bool { return c.Name == group && c.Lag == int64(want) && !c.History }) {
			return nil
		}
		return fmt.Errorf("%s has %+v, want a lag of %d for %s", n.Name, groups, want, group)
	})
}

// noise returns n lines of 1 KiB that compress little.
func noise(n int) []string {
	lines := rig.Numbered("", n)
	for i := range lines {
		for len(lines[i]) < 1024 {
			lines[i] += fmt.Sprintf(" %x", rand.Uint64())
		}
	}
	return lines
}

func TestSevenBrokersKilledAndCut(t *testing.T) {
	_, nodes := startBrokers(t, brokers, "hq", "north", "south", "oslo", "riga", "rome", "faro")
	hq, north, south, leaves := nodes[0], nodes[1], nodes[2], nodes[3:]
	readers := []*rig.Node{hq, leaves[0], leaves[2], leaves[3]}
	for _, n := range readers {
		makeGroup(n, "all", "scores.*")
	}
	kill := func(n *rig.Node) func() func() { return func() func() { n.Kill(); return n.Start } }
	cut := func(n *rig.Node, peer string) func() func() {
		return func() func() {
			n.Run("channel", "pause", peer)
			return func() { n.Run("channel", "resume", peer) }
		}
	}
	want := map[string][]string{}
	publishEverywhere := func(round string) {
		for _, n := range append(leaves[:3:3], south) {
			if lines := rig.Numbered(round+" ", 1500); n.Running() {
				publish(t, n, "scores."+n.Name, lines)
				want["scores."+n.Name] = append(want["scores."+n.Name], lines...)
			}
		}
	}
	for i, fault := range []func() func(){kill(north), cut(hq, "south"), kill(hq), kill(leaves[2]), cut(leaves[0], "north"), kill(south)} {
		publishEverywhere(fmt.Sprint("before", i))
		mend := fault()
		publishEverywhere(fmt.Sprint("during", i))
		mend()
	}
	total := 0
	for _, lines := range want {
		total += len(lines)
	}
	for _, n := range readers {
		awaitLag(t, n, "all", total)
		got := map[string][]string{}
		for _, line := range n.Run("sub", "scores.*", "--consumer", "all", "--all").Lines() {
			topic, body, _ := strings.Cut(line, ": ")
			got[topic] = append(got[topic], body)
		}
		for topic, lines := range want {
			rig.SameLines(t, got[topic], lines)
		}
	}
}

func TestEachBrokerOfAChainRestarts(t *testing.T) {
	_, nodes := startBrokers(t, brokerChain, "east", "hq", "west")
	east, west := nodes[0], nodes[2]
	makeGroup(west, "g", "news.**")
	plain := subscribe(t, west, client.SubscribeOptions{}, "news.*")
	var want []string
	for _, n := range nodes {
		n.Kill()
		n.Start()
		if n == west {
			rig.Must(t, plain.WaitKnown(t.Context())) // it has subscribed again by itself
		}
		lines := rig.Numbered("after "+n.Name, 100)
		publish(t, east, "news.today", lines)
		rig.SameLines(t, hear(t, plain, len(lines)), lines)
		want = append(want, lines...)
	}
	hearNothing(t, plain)
	rig.SameLines(t, west.Run("sub", "news.**", "--consumer", "g", "--all").Lines(), onTopic("news.today", want))
}

func TestAPublicationCrossesALinkOnceOrNotAtAll(t *testing.T) {
	_, nodes := startBrokers(t, brokers+"defaults: {channel: {compression: none}}\n", "hq", "north", "south", "oslo", "riga")
	hq, lines := nodes[0], noise(1000)
	const size = 1000 << 10
	var subscribers []*client.Subscription
	for _, n := range []*rig.Node{nodes[1], nodes[3], nodes[3], nodes[4]} {
		subscribers = append(subscribers, subscribe(t, n, client.SubscribeOptions{}, "prices.*", "prices.**"))
	}
	unrelated := subscribe(t, nodes[2], client.SubscribeOptions{}, "news")
	sent := func(peer string) int64 {
		publish(t, hq, "news", []string{"last"})
		hear(t, unrelated, 1)
		return hq.Channel(peer).SentBytes
	}
	publish(t, hq, "prices.tea", lines)
	for _, s := range subscribers {
		rig.SameLines(t, hear(t, s, len(lines)), lines)
	}
	north, south, back := sent("north"), sent("south"), hq.Channel("north").ReceivedBytes
	if north < size || north > size*3/2 || south > size/10 || back > size/10 {
		t.Fatalf("for %d bytes, hq sent %d to north and %d to south, and got %d back", size, north, south, back)
	}

	for _, s := range subscribers {
		rig.Must(t, s.Close())
	}
	rig.Until(t, func() error {
		if row := rig.Ask(hq, admin.ListTopics, admin.TopicSearch{Pattern: "prices.*"}); row[0].Brokers > 0 {
			return fmt.Errorf("still wanted: %+v", row)
		}
		return nil
	})
	publish(t, hq, "prices.tea", lines)
	if more := sent("north") - north; more > size/10 {
		t.Fatalf("hq sent %d bytes that no one wants", more)
	}
}

func TestAFrozenSubscriberHoldsUpNoOne(t *testing.T) {
	network, nodes := startBrokers(t, oneBroker+"topics: [{match: ticks, max_bytes: 4MiB}]\n", "hq")
	hq, lines := nodes[0], noise(2000)
	// Its output is a pipe that no one reads.
	frozen := network.Command("sub", "ticks", "-s", hq.Client)
	out, err := frozen.StdoutPipe()
	rig.Must(t, err)
	notes, err := frozen.StderrPipe()
	rig.Must(t, err)
	rig.Must(t, frozen.Start())
	said := bufio.NewScanner(notes)
	said.Scan()
	rig.Mentions(t, said.Text(), "subscribed")

	others := []*client.Subscription{
		subscribe(t, hq, client.SubscribeOptions{}, "ticks"), subscribe(t, hq, client.SubscribeOptions{Consumer: "g"}, "ticks"),
	}
	for range 12 {
		publish(t, hq, "ticks", lines)
		for _, s := range others {
			rig.SameLines(t, hear(t, s, len(lines)), lines)
		}
	}
	rig.Until(t, func() error {
		if used := hq.Status().Units[0].UsedBytes; used > 8<<20 {
			return fmt.Errorf("the unit holds %d bytes for it", used)
		}
		return nil
	})
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = io.Copy(io.Discard, out) })
	said.Scan()
	rig.Mentions(t, said.Text(), "missed")
	rig.Must(t, frozen.Process.Kill())
	reading.Wait()
	_ = frozen.Wait() // it was killed
}

func TestThreeMembersGetThreeEach(t *testing.T) {
	_, nodes := startBrokers(t, brokerChain+"naming: strict\n", "east", "hq", "west")
	var members []*client.Subscription
	for range 3 {
		m := subscribe(t, nodes[2], client.SubscribeOptions{Consumer: "CID_billing_invoices"}, "orders.*")
		hearNothing(t, m)
		members = append(members, m)
	}
	want := rig.Numbered("", 9)
	publish(t, nodes[0], "orders.new", want, "--producer", "PID_shop_orders")
	var got []string
	for _, m := range members {
		got = append(got, hear(t, m, 3)...)
	}
	slices.Sort(got)
	rig.SameLines(t, got, want)

	rig.Mentions(t, nodes[2].Try(nil, "sub", "news", "--consumer", "CID_billing_invoices").Err, "[orders.*]", "[news]")
	rig.Mentions(t, nodes[2].Try(nil, "sub", "news", "--consumer", "billing").Err, "CID_APPLICATION_GROUP")
	rig.Mentions(t, nodes[2].Try(nil, "pub", "a-b", "x").Err, "naming is strict")
}

func TestAGroupRetriesDeadLettersAndRedrives(t *testing.T) {
	_, nodes := startBrokers(t, oneBroker+"defaults: {queue: {retry_delay: 1ms}}\n", "hq")
	hq := nodes[0]
	m := subscribe(t, hq, client.SubscribeOptions{Consumer: "g", Retries: new(2)}, "jobs")
	for dead, limit := range [][]string{nil, {"--retries", "0"}} {
		publish(t, hq, "jobs", []string{fmt.Sprint("job", dead)}, limit...)
		for attempt := 1; attempt <= 3-2*dead; attempt++ {
			d, err := m.Receive(t.Context())
			rig.Must(t, err)
			if d.Attempts != attempt {
				t.Fatalf("attempt %d came as %d", attempt, d.Attempts)
			}
			rig.Must(t, d.Nack(t.Context(), "no"))
		}
		hq.AwaitDepth("sys.dead", dead+1)
	}
	rig.Mentions(t, hq.Run("consumer", "redrive", "g").Out, "redrove 2")
	rig.SameLines(t, hear(t, m, 2), []string{"job0", "job1"})
}

func TestOneFileToEveryBranchWithProof(t *testing.T) {
	const file = `network: acme
topology: tree
roles:
  branch: {queues: {files: {inbox: "in/{node}"}}, subscriptions: [{topic: "prices.*", to: files}]}
nodes:
  hq: {listen: $HQ, client: $hq, queues: {proof: }}
  north: {parent: hq, listen: $NORTH, client: $north}
  oslo: {parent: north, role: branch, client: $oslo}
  riga: {parent: north, role: branch, client: $riga}
`
	network, nodes := startBrokers(t, file, "hq", "north", "oslo")
	hq, hash := nodes[0], rig.RandomFile(t, network.Path("list.bin"), 4<<20)
	hq.Run("pub", "prices.list", "--file", "list.bin", "--receipt", "proof")
	network.Start("riga") // for the first time
	hq.AwaitDepth("proof", 4)
	var proofs []string
	for _, line := range hq.Run("get", "proof", "--all").Lines() {
		var receipt struct{ Node, Event string }
		rig.Must(t, json.Unmarshal([]byte(line), &receipt))
		proofs = append(proofs, receipt.Node+" "+receipt.Event)
	}
	slices.Sort(proofs)
	rig.SameLines(t, proofs, []string{"oslo arrived", "oslo consumed", "riga arrived", "riga consumed"})
	for _, branch := range []string{"oslo", "riga"} {
		if rig.HashFile(t, network.Path("in", branch, "list.bin")) != hash {
			t.Fatalf("the file at %s differs", branch)
		}
	}
	if sent := hq.Channel("north").SentBytes; sent > 6<<20 {
		t.Fatalf("hq sent %d bytes", sent)
	}
}

func TestFeedsAndGroupsAcrossUnitsAndNodes(t *testing.T) {
	const file = `network: acme
topology: tree
units: {billing: {}}
topics: [{match: "bills.**", unit: billing}]
clusters: {work: {members: [{queue: jobs@hq}, {queue: jobs@east}]}}
nodes:
  hq:
    listen: $HQ
    client: $hq
    queues: {jobs: , narrow: {max_messages: 10}}
    subscriptions:
      - {topic: "bills.*", to: narrow}
      - {topic: "bills.**", to: narrow}
      - {topic: "bills.*", to: copy@east}
      - {topic: news, to: work}
  east: {parent: hq, client: $east, queues: {jobs: , copy: }}
`
	_, nodes := startBrokers(t, file, "hq", "east")
	hq, east, lines := nodes[0], nodes[1], rig.Numbered("", 100)
	makeGroup(hq, "g", "**")
	publish(t, east, "bills.new", lines)
	publish(t, east, "news", lines)
	rig.Drain(t, east, "copy", lines)
	rig.SameLines(t, hq.Run("get", "narrow", "-n", "100", "--wait", "1m").Lines(), lines)
	hq.AwaitDepth("jobs", 50)
	east.AwaitDepth("jobs", 50)
	awaitLag(t, hq, "g", 200)
	got := hq.Run("sub", "**", "--consumer", "g", "--all").Lines()
	slices.SortStableFunc(got, func(a, b string) int { return int(a[0]) - int(b[0]) })
	rig.SameLines(t, got, append(onTopic("bills.new", lines), onTopic("news", lines)...))
}

func TestSubscriptionsFollowAChangedTree(t *testing.T) {
	network, nodes := startBrokers(t, brokers, "hq", "north", "south", "oslo", "riga")
	north, oslo, riga := nodes[1], nodes[3], nodes[4]
	makeGroup(oslo, "g", "a.*")
	makeGroup(riga, "g", "a.*")
	var want []string
	publishBoth := func(round string) {
		for _, n := range []*rig.Node{oslo, riga} {
			publish(t, n, "a."+n.Name, rig.Numbered(round, 200))
			want = append(want, onTopic("a."+n.Name, rig.Numbered(round, 200))...)
		}
	}
	publishBoth("before")
	// Some are left waiting on both sides of the link that goes.
	north.Run("channel", "pause", "oslo")
	publishBoth("stranded")
	network.Write(strings.Replace(brokers, "oslo: {parent: north", "oslo: {parent: south", 1))
	for _, n := range []*rig.Node{oslo, nodes[2], north, riga, nodes[0]} {
		n.Run("reload")
		publishBoth("moving " + n.Name)
	}
	rig.AwaitChannels(t, nodes...)
	plain := subscribe(t, oslo, client.SubscribeOptions{}, "b")
	publishBoth("after")
	publish(t, riga, "b", []string{"1"})
	rig.SameLines(t, hear(t, plain, 1), []string{"1"})

	slices.Sort(want)
	for _, n := range []*rig.Node{oslo, riga} {
		awaitLag(t, n, "g", len(want))
		rig.SameLines(t, slices.Sorted(slices.Values(n.Run("sub", "a.*", "--consumer", "g", "--all").Lines())), want)
	}
	hearNothing(t, plain)
}

func TestEveryKindOfPublicationInAMesh(t *testing.T) {
	const file = `network: acme
topology: mesh
nodes:
  a: {listen: $A, client: $a}
  b: {listen: $B, client: $b}
  c: {listen: $C, client: $c}
topics: [{match: "orders.**", publish_from: [b]}]
`
	_, nodes := startBrokers(t, file, "a", "b", "c")
	b, c := nodes[1], nodes[2]
	s := subscribe(t, c, client.SubscribeOptions{}, "orders.*")
	rig.Mentions(t, c.Try(nil, "pub", "orders.new", "x").Err, "publish_from")

	producer := b.Dial()
	for _, decision := range []client.Decision{client.Rollback, client.Commit} {
		id, err := producer.Prepare(t.Context(), client.Message{Topic: "orders.new", Producer: "p", Body: fmt.Append(nil, decision)})
		rig.Must(t, err)
		b.Kill()
		b.Start()
		rig.Must(t, producer.Decide(t.Context(), id, decision))
	}
	rig.SameLines(t, hear(t, s, 1), []string{fmt.Sprint(client.Commit)})

	began := time.Now()
	b.Run("pub", "orders.new", "late", "--delay", "500ms")
	rig.SameLines(t, hear(t, s, 1), []string{"late"})
	if time.Since(began) < 500*time.Millisecond {
		t.Fatal("the delayed publication came early")
	}
	b.Run("pub", "orders.new", "transient", "--transient")
	rig.SameLines(t, hear(t, s, 1), []string{"transient"})
	large := strings.Repeat("x", 1<<20)
	for range 2 {
		_, err := producer.Put(t.Context(), client.Message{Topic: "orders.new", ID: "mine", Key: "k", Body: []byte(large)})
		rig.Must(t, err)
	}
	rig.SameLines(t, hear(t, s, 1), []string{large})
	rig.Mentions(t, c.Run("find", "--key", "k").Out, "mine", "orders.new")

	members := rig.Numbered("member ", 20_000)
	publish(t, b, "orders.bulk", members, "--group")
	rig.SameLines(t, c.Run("sub", "orders.bulk", "--from", "retained", "--all").Lines(), onTopic("orders.bulk", members))
	rig.Mentions(t, b.Run("topic", "ls").Out, "orders.bulk", "orders.new")
}

func TestATopicsRateChangesByReload(t *testing.T) {
	network, nodes := startBrokers(t, oneBroker+"topics: [{match: slow, rate: 10/s}]\n", "hq")
	hq, began := nodes[0], time.Now()
	publish(t, hq, "slow", rig.Numbered("", 6))
	if time.Since(began) < 450*time.Millisecond {
		t.Fatal("six publications passed faster than the rate")
	}
	// At the old rate, each of these would outlast the test.
	publish(t, hq, "other", rig.Numbered("", 10_000))
	network.Write(oneBroker + "topics: [{match: slow}]\n")
	hq.Run("reload")
	publish(t, hq, "slow", rig.Numbered("", 10_000))
}

func TestTenThousandPatternsReachABrokerThatStartsLater(t *testing.T) {
	network, nodes := startBrokers(t, brokerChain, "hq", "west")
	var last *client.Subscription
	for i := range 10 {
		last = subscribe(t, nodes[1], client.SubscribeOptions{}, rig.Numbered(fmt.Sprint("t", i, "."), 1000)...)
	}
	network.Start("east")
	east := network.Node("east")
	rig.AwaitChannels(t, nodes[0], east)
	rig.Must(t, subscribe(t, east, client.SubscribeOptions{}, "other").Close())
	publish(t, east, "t9.999", []string{"1"})
	rig.SameLines(t, hear(t, last, 1), []string{"1"})
}
