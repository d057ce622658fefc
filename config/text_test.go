package config

import (
	"runtime"
	"strings"
	"testing"
	"time"
)

func TestHugeTextIsRefusedInLittleMemory(t *testing.T) {
	fill := func(part string) string { return strings.Repeat(part, (8<<20)/len(part)) }
	for name, text := range map[string]string{
		"a list":           fill("- 123456789\n"),
		"a bracketed list": "network: n\nrevoked: [" + fill("123456789,") + "]",
		"a mapping":        "nodes:\n" + fill("  node: {a: b}\n"),
		"many short lists": fill("- [" + strings.Repeat("a,", 1000) + "]\n"),
		"nested lists":     fill(strings.Repeat("- ", 1000) + "\n"),
		"opening brackets": fill("["),
		"empty lines":      fill("\n") + "}",
		"many documents":   fill("--- a\n"),
	} {
		data := []byte(text)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, problems := parse("network.yaml", data)
		runtime.ReadMemStats(&after)
		if len(problems) != 1 || !strings.Contains(problems[0].Cause, "has over") {
			t.Errorf("%s: %v", name, problems)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > 64<<20 {
			t.Errorf("%s: %d MiB were allocated", name, used>>20)
		}
	}
}

// Neighbours compare digests, so a file must keep the one that the first release gave it. A new field of package plan
// does not disturb it if it is tagged omitzero, and is zero by default.
func TestDigestStaysAsReleased(t *testing.T) {
	network := load(t, releasedFile)
	equal(t, "digest", network.Digest, "db8586ac62e09078d80e5c8f8fbb1a8b")
}

func TestDigestIsTheSameInEveryTimeZone(t *testing.T) {
	text := strings.Replace(releasedFile, "orders: ,", `orders: {expect: [{from: shop, by: "06:00"}]},`, 1)
	here, local := load(t, text), time.Local
	defer func() { time.Local = local }()
	time.Local = time.FixedZone("Asia/Shanghai", 8*60*60) // as $TZ names it
	equal(t, "digest", load(t, text).Digest, here.Digest)
}

const releasedFile = `network: acme
topology: tree
units: {bulk: }
nodes:
  hq:
    listen: 7400
    tls: true
    queues: {orders: , files: {inbox: in, outbox: out}}
    send_queues: [{to: "*", max_messages: 5}]
    subscriptions: [{topic: "a.*", to: orders}]
  shop:
    parent: hq
    uplink: {schedule: [{start: "08:00", end: "18:00", bandwidth: 2Mbit}]}
clusters: {work: {members: [orders@hq]}}
topics: [{match: "a.*"}]
users:
  app: {password_hash: "$2a$10$81tegoLQMbWZt/dmWugnf.UHYn3lYY0IBJDkVnEM.C8gJiWQ80uuK", allow: [{put: orders}]}
`
