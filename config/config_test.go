package config

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/postroad-mq/postroad/internal/plan"
)

func sample(t testing.TB) string {
	data, err := os.ReadFile("../examples/network.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// load reads text from a folder of its own.
func load(t testing.TB, text string) *plan.Network {
	t.Helper()
	path := filepath.Join(t.TempDir(), "network.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	network, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return plan.Open(network)
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		g, _ := json.Marshal(got)
		w, _ := json.Marshal(want)
		t.Errorf("%s:\n got %s\nwant %s", what, g, w)
	}
}

func beside(n *plan.Network, path string) string { return filepath.Join(filepath.Dir(n.File), path) }

func lines(addresses ...string) (all []plan.Line) {
	for _, address := range addresses {
		all = append(all, plan.Line{Address: address, Bandwidth: plan.NoCap})
	}
	return all
}

func TestSampleShowsTheDefaults(t *testing.T) {
	n := load(t, sample(t))
	hq, shop := n.Node("hq"), n.Node("shop")
	equal(t, "queue", hq.Queue("orders"), plan.NewQueue("orders"))
	outbox, topic := plan.NewOutbox(beside(n, "out")), plan.NewTopic("prices.**")
	outbox.Archive, outbox.Receipt = beside(n, "sent"), "orders"
	topic.Outbox = &plan.TopicOutbox{Outbox: *plan.NewOutbox(beside(n, "publish")), Node: "hq", Topic: "prices.lists"}
	equal(t, "outbox", hq.Queue("reports").Outbox, outbox)
	equal(t, "exec_timeout", hq.Queue("uploads").Inbox.ExecTimeout, new(plan.Inbox).ExecLimit())
	equal(t, "topic", n.Topics[0], topic)
	limits := func(n *plan.Node) string {
		return fmt.Sprint(n.Rate, n.MaxMessageSize, n.MinFreeDisk, n.MaxTransientBytes, n.DedupWindow, n.PrepareTimeout, n.PrepareChecks, n.TLS)
	}
	equal(t, "node", limits(hq), limits(shop))

	channel := plan.NewChannel("depot", "hq")
	channel.Lines = append(lines("127.0.0.1:7400"), plan.Line{Address: "127.0.0.1:7500", Bandwidth: 125_000})
	channel.Schedule = []plan.Window{{Start: 8 * time.Hour, End: 18 * time.Hour, Bandwidth: 250_000}}
	channel.Heartbeat, channel.MaxStripes = channel.IdleHeartbeat(), 128
	equal(t, "channel", n.Channel("hq", "depot"), channel)
	equal(t, "grants", n.User("app").Allow[1:3], []plan.Grant{
		{Action: plan.Get, Pattern: "reports@role:branch"}, {Action: plan.Pub, Pattern: "prices.**", As: "PID_shop_*"}})
}

func TestYAMLInTheManualLoads(t *testing.T) {
	page, err := os.ReadFile("../docs/reference/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```yaml(.*?)```").FindAllStringSubmatch(string(page), -1)
	equal(t, "examples", len(blocks), 2)
	for _, block := range blocks {
		equal(t, "name", load(t, block[1]).Name, "acme")
	}
}

func TestOwnKeysWinOverRolesAndThoseOverDefaults(t *testing.T) {
	n := load(t, `
network: n
topology: star
hub: hq
nodes:
  hq: {role: branch, listen: 7400, http: off}
  a: {role: branch}
  b:
    uplink: {cost: 3}
    queues:
      q: {retries: 3, inbox: {path: "{node}-{id}"}}
      r: {remote: q@hq}
    role: branch
  c: {role: branch, uplink: {cost: 3}}
channels: [{from: c, to: hq, cost: 4}]
roles:
  branch:
    http: 7402
    uplink: {cost: 2, mode: on_demand}
    queues: {q: {retries: 2, inbox: "in/{node}"}, r: {inbox: r}}
units: {u: }
defaults: {channel: {cost: 9, idle: 1m}, queue: {retries: 1, unit: u, retry_delay: 1h}}
`)
	for name, cost := range map[string]int{"a": 2, "b": 3, "c": 4} {
		c := n.Channel(name, "hq")
		equal(t, name, fmt.Sprint(c.Cost, c.OnDemand, c.Idle), fmt.Sprint(cost, true, time.Minute))
	}
	a, b := n.Node("a"), n.Node("b")
	equal(t, "retries", []int{a.Queue("r").Retries, a.Queue("q").Retries, b.Queue("q").Retries}, []int{1, 2, 3})
	equal(t, "longest delay", a.Queue("q").MaxRetryDelay, time.Hour)
	equal(t, "a's inbox", *a.Queue("q").Inbox, plan.Inbox{Dir: beside(n, "in/a"), Path: "{name}"})
	equal(t, "b's inbox", *b.Queue("q").Inbox, plan.Inbox{Dir: beside(n, "in/b"), Path: "b-{id}"})
	equal(t, "remote's inbox", b.Queue("r").Inbox, nil)
	equal(t, "remote's unit", b.Queue("r").Unit, "u")
	equal(t, "http", []string{n.Node("hq").HTTP, a.HTTP}, []string{"", "127.0.0.1:7402"})
	equal(t, "parents", []string{n.Node("hq").Parent, a.Parent}, []string{"", "hq"})
}

func TestWhoDials(t *testing.T) {
	const a, b = "127.0.0.1:1", "127.0.0.1:2"
	for text, want := range map[string][2][]plan.Line{
		"topology: tree\nnodes: {a: {listen: 1}, b: {parent: a, listen: 2}}":                                {nil, lines(a)},
		"topology: tree\nnodes: {a: , b: {parent: a, listen: 2}}":                                           {lines(b), nil},
		"topology: tree\nnodes: {a: {listen: 1}, b: {parent: a, listen: 2, uplink: {mode: on_demand}}}":     {lines(b), lines(a)},
		"topology: tree\nnodes: {a: {listen: 1}, b: {parent: a, listen: 2}}\nchannels: [{from: a, to: b}]":  {lines(b), nil},
		"topology: star\nhub: a\nnodes: {a: {listen: ':9'}, b: {uplink: {lines: [1, 2]}}}":                  {nil, lines(a, b)},
		"topology: mesh\nnodes: {a: {listen: 1}, b: {listen: 2}}":                                           {lines(b), lines(a)},
		"topology: mesh\nnodes: {a: {listen: 1}, b: }":                                                      {nil, lines(a)},
		"topology: mesh\nnodes: {a: {listen: 9}, b: {listen: 2}}\nchannels: [{from: b, to: a, lines: [1]}]": {nil, lines(a)},
		"nodes: {a: {listen: '0.0.0.0:9', advertise: 'A.example:1'}, b: }\nchannels: [{from: b, to: a}]":    {nil, lines("a.example:1")},
	} {
		c := load(t, "network: n\n"+text).Channel("a", "b")
		equal(t, text, [2][]plan.Line{c.LinesFrom("a"), c.LinesFrom("b")}, want)
	}
}

func TestAddressesAndPaths(t *testing.T) {
	n := load(t, `
network: 2026
topology: Star
hub: 总部
data: "my data/{node}/state"
pki: keys/{node}
revoked: ["0A:1B", 0x00ff, 1234]
nodes:
  总部: {listen: 7400, advertise: "hq.example:7400", client: "[::1]:7401"}
  007: {client: "0.0.0.0:7401", insecure: yes, tls: {cert: "{node}.pem", key: "{node}.key"}}
  no: {client: 7401, tls: true}
`)
	equal(t, "nodes", n.NodeNames(), []string{"007", "no", "总部"})
	equal(t, "listeners", []string{n.Node("总部").Listen, n.Node("总部").Client, n.Node("no").Client}, []string{":7400", "[::1]:7401", "127.0.0.1:7401"})
	equal(t, "folders", []string{n.Node("no").DataDir, n.Node("no").PKIDir, n.PKIDir, n.Node("007").TLS.Cert},
		[]string{beside(n, "my data/no/state"), beside(n, "keys/no"), beside(n, "keys/ca"), beside(n, "007.pem")})
	equal(t, "own certificate", n.Node("no").TLS, &plan.TLS{})
	equal(t, "revoked", n.Revoked, []string{"1234", "a1b", "ff"})
}

func encodeUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	text := sample(t)
	want := load(t, text).Digest
	swap := func(pairs ...string) string {
		for i := 0; i < len(pairs); i += 2 {
			if !strings.Contains(text, pairs[i]) {
				t.Fatalf("the sample has no %q", pairs[i])
			}
		}
		return strings.NewReplacer(pairs...).Replace(text)
	}
	for name, saved := range map[string]string{
		"elsewhere":         text,
		"byte-order mark":   "\ufeff" + text,
		"CRLF and Ctrl-Z":   swap("\n", "\r\n") + "\x1a",
		"CR":                swap("\n", "\r"),
		"UTF-16LE":          encodeUTF16("\ufeff"+swap("\n", "\r\n"), binary.LittleEndian),
		"UTF-16BE":          encodeUTF16("\ufeff"+text, binary.BigEndian),
		"UTF-16 unmarked":   encodeUTF16(text, binary.LittleEndian),
		"GBK comments":      swap("# example", "# \xd7\xdc\xb2\xbf"),
		"tabs in no indent": swap("\n\n", "\n\t\n\t# note\n", "retries: 16 ", "retries:\t16\t"),
		"document markers":  "---\n" + text + "...\n---\n",
		"no comments":       regexp.MustCompile(`(?m)(^| +)#.*`).ReplaceAllString(text, ""),
		"spellings": swap("topology: tree", "topology: Tree", "mode: on_demand", "mode: On-Demand", "4MiB ", "4 mib ", "72h", "3d",
			"2Mbit", "2 Mbps", "10m\n", "10 minutes\n", "ordered: false", "ordered: No", `["*"]`, `"*"`, "127.0.0.1:7401", "7401", `"08:00"`, "8:00"),
		"anchors": swap("{mode: on_demand}", "&slow {mode: on_demand}", "uplink: {} ", "uplink: {<<: [{cost: 1}, *slow], mode: persistent} "),
	} {
		equal(t, name, load(t, saved).Digest, want)
	}
	for _, changed := range []string{swap("retries: 16", "retries: 15"), swap("dir: out", "dir: other"), swap("Local ", "UTC ")} {
		if load(t, changed).Digest == want {
			t.Error("a change of meaning kept the digest")
		}
	}
}

func largeTree(nodes int) string {
	var text strings.Builder
	text.WriteString(`network: large
topology: tree
roles:
  branch: {listen: 7400, uplink: {bandwidth: 2Mbit}, queues: {orders: {remote: orders@n0}, files: {inbox: "in/{node}"}}}
nodes:
  n0: {listen: 7400, queues: {orders: }}
`)
	for i := 1; i < nodes; i++ {
		fmt.Fprintf(&text, "  n%d: {role: branch, parent: n%d}\n", i, i/20)
	}
	return text.String()
}

func TestLargeTree(t *testing.T) {
	n := load(t, largeTree(5000))
	equal(t, "channels", len(n.Channels), 4999)
	equal(t, "neighbours", n.Neighbours("n4999"), []string{"n249"})
}

func BenchmarkTreeOf5000(b *testing.B) {
	data := []byte(largeTree(5000))
	for b.Loop() {
		if _, problems := parse("f", data); problems != nil {
			b.Fatal(problems)
		}
	}
}
