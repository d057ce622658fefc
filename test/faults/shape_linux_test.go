package faults

import (
	"fmt"
	"slices"
	"strings"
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
	replicas   bool // see withReplicas
}

var (
	tree = shape{
		name: "tree", parents: map[string]string{"b": "a", "c": "a", "d": "b"}, links: [][2]string{{"b", "a"}, {"c", "a"}, {"d", "b"}},
		keepsOrder: true, workload: everyKind,
	}
	mesh = shape{name: "mesh", links: [][2]string{{"a", "b"}, {"c", "a"}, {"a", "d"}, {"b", "c"}, {"c", "d"}, {"d", "b"}}, workload: everyKind}
)

// siteNames has those of the nodes, and then those of any further replicas. Addresses are named after them.
func (s shape) siteNames() []string {
	if !s.replicas {
		return nodeNames
	}
	names := append(slices.Clone(nodeNames), "", "")
	for i, site := range replicaSites {
		names[site] = replicated + "_" + replicaNames[i]
	}
	return names
}

// sitesOf returns the names of the sites that run a node.
func (s shape) sitesOf(node string) []string {
	return slices.DeleteFunc(slices.Clone(s.siteNames()), func(name string) bool { return !strings.HasPrefix(name, node) })
}

func proxyName(link int, listener string) string { return fmt.Sprint("proxy_", link, "_", listener) }

// file returns the network file of a site. Successive versions differ in a queue's cap, a spare queue and one channel.
// The files of two sites differ only in the proxies through which they reach replicas.
func (s shape) file(version, site int) string {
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
      capped: {max_messages: %d}, inbox: {inbox: {dir: "inbox/{node}/in", shared: %t}}}
nodes:
`, s.name, s.custody, s.audit, version%2, 3+version%5, s.replicas)
	for _, name := range nodeNames {
		text += fmt.Sprintf("  %s:\n    role: site\n    client: $%[1]s\n    listen: $listen_%[1]s\n    http: $http_%[1]s\n"+
			"    stomp: $stomp_%[1]s\n", name)
		if s.custody && name == restorable {
			text += "    queues: {live: {delta: true, custody: {keep: 1h}}, held: {custody: {keep: 1h}}, jobs: {custody: {keep: 1h}}}\n"
		}
		if s.replicas && name == replicated {
			text += "    replicas:\n" + s.replicaEntries(site)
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
		var lines []string
		for _, listener := range s.sitesOf(link[1]) {
			lines = append(lines, "$"+proxyName(i, listener))
		}
		text += fmt.Sprintf("  - {from: %s, to: %s, lines: [%s], %s}\n", link[0], link[1], strings.Join(lines, ", "), settings)
	}
	return text
}
