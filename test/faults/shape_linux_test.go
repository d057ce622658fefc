package faults

import (
	"fmt"
	"slices"
)

var nodeNames = []string{"a", "b", "c", "d"}

// A shape is a topology of the four nodes. The last of its links is TCP, and the others are QUIC.
type shape struct {
	name       string
	parents    map[string]string
	links      [][2]string // who dials whom
	keepsOrder bool        // its routes are fixed, and nothing is sent again
	workload   workload
	custody    bool // see withCustody
	audit      bool // see withAudit
}

var (
	tree = shape{
		name: "tree", parents: map[string]string{"b": "a", "c": "a", "d": "b"}, links: [][2]string{{"b", "a"}, {"c", "a"}, {"d", "b"}},
		keepsOrder: true, workload: everyKind,
	}
	mesh = shape{name: "mesh", links: [][2]string{{"a", "b"}, {"c", "a"}, {"a", "d"}, {"b", "c"}, {"c", "d"}, {"d", "b"}}, workload: everyKind}
)

// file returns the network file. Successive versions differ in a queue's cap, a spare queue and one channel.
func (s shape) file(version int) string {
	text := fmt.Sprintf(`network: faults
topology: %s
data: "disk/{node}"
defaults: {queue: {custody: %t, audit: %t, retries: 10000, retry_delay: 20ms, max_retry_delay: 100ms}}
clusters: {work: {members: [{queue: jobs@a}, {queue: jobs@c}, {queue: jobs@d}]}}
topics: [{match: "ticks.*", retain: 1m, delta: true}]
roles:
  site:
    min_free_disk: 64MiB
    dedup_window: 1m
    queues: {live: {delta: true}, held: {}, jobs: {}, ledger: {}, books: {}, spare%d: {},
      parked: {}, brief: {}, receipts: {},
      capped: {max_messages: %d}, inbox: {inbox: "inbox/{node}/in"}}
nodes:
`, s.name, s.custody, s.audit, version%2, 3+version%5)
	for _, name := range nodeNames {
		text += fmt.Sprintf("  %s:\n    role: site\n    client: $%[1]s\n    listen: $listen_%[1]s\n    http: $http_%[1]s\n"+
			"    stomp: $stomp_%[1]s\n", name)
		if s.custody && name == restorable {
			text += "    queues: {live: {delta: true, custody: {keep: 1h}}, held: {custody: {keep: 1h}}, jobs: {custody: {keep: 1h}}}\n"
		}
		if parent := s.parents[name]; parent != "" {
			text += "    parent: " + parent + "\n"
		}
	}
	if s.audit {
		text += "managed_from: " + nodeNames[0] + "\naudit_max_bytes: 1GiB\n"
	}
	text += "channels:\n"
	for i, link := range s.links {
		settings := "transport: quic"
		if i == len(s.links)-1 {
			settings = "transport: tcp"
		} else if i == 0 {
			settings += fmt.Sprintf(", chunk_size: %dKiB", 16<<(version%3))
		} else if i == 1 {
			settings += ", bandwidth: 200Mbit" // so that a large file is relayed while it arrives
		}
		if s.custody && !slices.Contains(link[:], destroyable) {
			settings += ", cost: 5" // so that a mesh too goes through the relay
		}
		text += fmt.Sprintf("  - {from: %s, to: %s, lines: [$proxy_%d], %s}\n", link[0], link[1], i, settings)
	}
	return text
}
