package config

import (
	"cmp"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

// maxTopicEntries bounds the entries that a publication is matched against.
const maxTopicEntries = 1000

// check reports names that lead nowhere and settings that contradict each other.
func (p *parser) check(n *plan.Network) {
	nodes, units := map[string]string{}, map[string]string{}
	for _, unit := range n.Units {
		p.checkCase(units, "unit", unit.Name, p.at(unit))
	}
	for _, node := range n.Nodes {
		p.checkCase(nodes, "node", node.Name, p.at(node))
		p.checkListeners(n, node)
		p.checkReplicas(n, node)
		for _, q := range node.Queues {
			p.checkQueue(n, node, q)
		}
		for i := range node.SendQueues {
			p.checkQueuePattern(n, &node.SendQueues[i].To)
		}
		for i := range node.Subscriptions {
			s := &node.Subscriptions[i]
			p.checkTopicPattern(n, &s.Topic)
			p.resolve(n, node.Name, s.To, p.at(&s.To))
		}
	}
	for _, cluster := range n.Clusters {
		p.checkCluster(n, cluster)
	}
	p.checkTopics(n)
	p.checkFolders(n)
	for _, user := range n.Users {
		p.checkNodePatterns(n, user.Nodes)
		for i := range user.Allow {
			if g := &user.Allow[i]; g.Action == plan.Put || g.Action == plan.Get {
				p.checkQueuePattern(n, &g.Pattern)
			}
		}
	}
}

// checkCase refuses names that would share files where case is ignored.
func (p *parser) checkCase(seen map[string]string, kind, name string, at *yaml.Node) {
	folded := strings.ToLower(name)
	if other, ok := seen[folded]; ok {
		p.fail(at, "the %ss %q and %q differ only in case, so their files could clash; rename one", kind, other, name)
	}
	seen[folded] = name
}

func (p *parser) checkListeners(n *plan.Network, node *plan.Node) {
	var lacks []string
	if len(n.Users) == 0 {
		lacks = append(lacks, "`users`")
	}
	if node.TLS == nil && !p.refused[&node.TLS] {
		lacks = append(lacks, "`tls: true`")
	}
	all, keys := node.Listeners(), plan.ListenerKeys
	for i, address := range all {
		if *address == "" {
			continue
		}
		for j, other := range all[:i] {
			if clash(*address, *other) {
				p.fail(p.at(address), "%s and %s both use port %s; give each its own", keys[j], keys[i], portOf(*address))
			}
		}
		if address != &node.Listen && !onLoopback(*address) && len(lacks) > 0 && !node.Insecure {
			p.fail(p.at(address), "%s: %s is not a loopback address, so it needs %s; or accept the risk with `insecure: true`",
				keys[i], *address, strings.Join(lacks, " and "))
		}
	}
	if node.Advertise != "" && node.Listen == "" && !p.refused[&node.Listen] {
		p.fail(p.at(&node.Advertise), "advertise has no effect without `listen`; add the address to listen on")
	}
	if node.Pprof && p.source[&node.HTTP] == nil {
		p.fail(p.at(&node.Pprof), "pprof is served on the http listener; add `http`")
	}
}

func clash(a, b string) bool {
	host := func(address string) string { return strings.Replace(hostOf(address), "localhost", "127.0.0.1", 1) }
	return portOf(a) == portOf(b) && portOf(a) != "0" && (host(a) == host(b) || onEveryInterface(a) || onEveryInterface(b))
}

func (p *parser) checkQueue(n *plan.Network, node *plan.Node, q *plan.Queue) {
	if n.Cluster(q.Name) != nil {
		p.fail(p.at(q), "%q is also the name of a cluster, so a put to it would be ambiguous; rename one", q.Name)
	}
	if q.IsRemote() {
		if q.Remote.Node == "" && q.Remote.Queue == q.Name {
			p.fail(p.at(&q.Remote), "the remote queue %q points at itself; write %s@NODE", q.Name, q.Name)
		} else if next := n.Queue(plan.Address{Queue: q.Remote.Queue, Node: cmp.Or(q.Remote.Node, node.Name)}); next == nil || next.IsRemote() {
			p.resolve(n, node.Name, q.Remote.String(), p.at(&q.Remote))
		}
		return
	}
	p.checkUnit(n, &q.Unit)
	p.checkNodePatterns(n, q.AcceptFrom)
	for i := range q.Expect {
		from := &q.Expect[i].From
		p.checkNodePatterns(n, *from)
		if len(*from) == 0 && !p.refused[from] && p.source[from] != nil {
			p.fail(p.at(from), `from names no sender; write nodes, or "*" for all`)
		}
	}
	if q.RetryDelay > q.MaxRetryDelay && !p.refused[&q.MaxRetryDelay] && p.source[&q.RetryDelay] != nil {
		p.fail(p.at(&q.RetryDelay), "retry_delay %v is longer than max_retry_delay %v; raise that too", q.RetryDelay, q.MaxRetryDelay)
	}
}

// resolve reports an address that leads nowhere. An empty one was refused already.
func (p *parser) resolve(n *plan.Network, node, address string, at *yaml.Node) (plan.Destination, bool) {
	if address == "" || !p.canReport(at) {
		return plan.Destination{}, false
	}
	d, err := n.Resolve(node, address)
	if err != nil {
		p.fail(at, "%v", err)
		p.silence(at)
	}
	return d, err == nil
}

func (p *parser) checkUnit(n *plan.Network, name *string) {
	if n.Unit(*name) != nil || !p.canReport(p.at(name)) {
		return
	}
	var known []string
	for _, unit := range n.Units {
		known = append(known, unit.Name)
	}
	p.fail(p.at(name), "unknown unit %q%s", *name, cmp.Or(names.Suggest(*name, known), "; add it under units"))
}

func (p *parser) checkNodePatterns(n *plan.Network, patterns []string) {
	for i, pattern := range patterns {
		p.checkNodePattern(n, pattern, p.at(&patterns[i]))
	}
}

func (p *parser) checkNodePattern(n *plan.Network, pattern string, at *yaml.Node) {
	if role, ok := strings.CutPrefix(pattern, "role:"); ok {
		p.checkRole(at, role)
	} else if pattern != "" && !strings.Contains(pattern, "*") && p.canReport(at) {
		if _, err := n.FindNode(pattern); err != nil {
			p.fail(at, "%v", err)
			p.silence(at)
		}
	}
}

// checkQueuePattern reports a pattern that names one queue but can never match.
func (p *parser) checkQueuePattern(n *plan.Network, pattern *string) {
	at := p.at(pattern)
	_, node, qualified := strings.Cut(*pattern, "@")
	if !qualified || strings.ContainsAny(*pattern, "*:") {
		p.checkNodePattern(n, node, at)
	} else if d, ok := p.resolve(n, node, *pattern, at); ok && d.Address.String() != *pattern {
		p.fail(at, "%q never matches, as a queue is matched by where it leads; write %q", *pattern, d.Address)
	}
}

func (p *parser) checkCluster(n *plan.Network, c *plan.Cluster) {
	if len(c.Members) == 0 && p.source[&c.Members] != nil {
		p.fail(p.at(&c.Members), "cluster %q has no members; list at least one", c.Name)
	}
	seen := map[plan.Address]bool{}
	for i := range c.Members {
		address, at := c.Members[i].Queue, p.at(&c.Members[i].Queue)
		if address.Queue != "" && address.Node == "" {
			p.fail(at, "the member %q needs its node; write %s@NODE", address, address)
			continue
		}
		switch d, ok := p.resolve(n, "", address.String(), at); {
		case !ok:
		case d.Cluster != nil:
			p.fail(at, "%q leads to a cluster, which cannot be a member; list its queues", address)
		case seen[d.Address]:
			p.fail(at, "%s is a member of %q twice; list it once, with a weight", d.Address, c.Name)
		case d.Unit != c.Unit:
			p.fail(at, "%s is in unit %q, but the first member of %q is in %q; put all members in one unit", d.Address, d.Unit, c.Name, c.Unit)
		default:
			seen[d.Address] = true
		}
	}
}

func (p *parser) checkTopics(n *plan.Network) {
	written := n.Topics[:len(n.Topics)-1]
	if len(written) > maxTopicEntries {
		p.fail(p.at(&n.Topics), "topics has %d entries, and may have %d; let one pattern cover many topics", len(written), maxTopicEntries)
		return
	}
	for i, t := range written {
		p.checkTopicPattern(n, &t.Match)
		p.checkUnit(n, &t.Unit)
		p.checkNodePatterns(n, t.PublishFrom)
		for _, earlier := range written[:i] {
			if t.Match != "" && earlier.Match != "" && names.Covers(earlier.Match, t.Match) {
				p.fail(p.at(&t.Match), "this entry never applies, as %q on line %d matches first; move it above that one",
					earlier.Match, p.at(&earlier.Match).Line)
				break
			}
		}
	}
}

func (p *parser) checkTopicPattern(n *plan.Network, pattern *string) {
	if err := names.CheckPattern(*pattern, n.StrictNames); err != nil && *pattern != "" {
		p.fail(p.at(pattern), "%v", err)
	}
}
