package config

import (
	"cmp"
	"maps"
	"net"
	"path"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

const maxNodes = 20_000

// build reads the file into a network and checks it. The result is of use only
// if no problem was reported.
func (p *parser) build() *plan.Network {
	f := p.file
	fileShape.apply(p, p.top, f)
	switch {
	case len(f.nodes) > maxNodes:
		p.fail(p.at(&f.nodes), "there are %d nodes, and a network may have %d; split it", len(f.nodes), maxNodes)
		return nil
	case len(f.nodes) == 0 && len(p.problems) == 0:
		p.fail(p.at(&f.nodes), "nodes is empty; name at least one node")
	}
	p.key = "defaults"
	channelSettingsShape.apply(p, f.channelDefaults, plan.NewChannel("", ""))
	f.network.QueueDefaults = plan.NewQueue("")
	queueDefaultsShape.apply(p, f.queueDefaults, f.network.QueueDefaults)

	drafts := p.readNodes()
	p.connect(drafts)
	if !p.countValue() {
		return nil
	}
	f.network.PKIDir = expand(f.pki, "ca")
	for _, t := range f.network.Topics {
		if t.Outbox != nil {
			expandOutbox(&t.Outbox.Outbox, t.Outbox.Node)
		}
	}
	network := plan.New(f.network)
	p.check(network)
	return network
}

// readNodes lays each node's own keys over its role's.
func (p *parser) readNodes() []*draft {
	p.roles = map[string]*yaml.Node{}
	for _, role := range p.file.roles {
		p.key, p.roles[role.key.Value] = role.key.Value, role.value
		roleShape.apply(p, role.value, &draft{Node: plan.NewNode("")}) // Checked even if no node has it.
	}
	var drafts []*draft
	for _, entry := range p.file.nodes {
		d := &draft{Node: plan.NewNode(entry.key.Value)}
		p.key = d.Name
		if role := p.lookup(entry.value, "role"); role != nil && role.Kind == yaml.ScalarNode && !isNull(role) {
			p.checkRole(role, role.Value)
			p.refused[d] = p.roles[role.Value] == nil
			roleShape.apply(p, p.roles[role.Value], d)
		}
		nodeShape.apply(p, entry.value, d)
		p.source[d.Node], p.source[d] = entry.key, entry.value
		p.complete(d.Node)
		drafts, p.file.network.Nodes = append(drafts, d), append(p.file.network.Nodes, d.Node)
	}
	return drafts
}

func (p *parser) checkRole(at *yaml.Node, name string) {
	if p.roles[name] == nil && p.canReport(at) {
		p.fail(at, "unknown role %q%s", name, cmp.Or(names.Suggest(name, slices.Sorted(maps.Keys(p.roles))), "; add it under roles"))
		p.silence(at)
	}
}

// complete fills in what follows from a node's name and other keys.
func (p *parser) complete(node *plan.Node) {
	node.PKIDir, node.DataDir = expand(p.file.pki, node.Name), expand(p.file.data, node.Name)
	if !strings.Contains(p.file.data, "{node}") {
		node.DataDir = path.Join(node.DataDir, node.Name)
	}
	if node.TLS != nil {
		node.TLS.Cert, node.TLS.Key = expand(node.TLS.Cert, node.Name), expand(node.TLS.Key, node.Name)
	}
	for _, q := range node.Queues {
		if q.Inbox != nil {
			q.Inbox.Dir, q.Inbox.Path = expand(q.Inbox.Dir, node.Name), expand(q.Inbox.Path, node.Name)
			for i, argument := range q.Inbox.Exec {
				q.Inbox.Exec[i] = strings.ReplaceAll(argument, "{node}", node.Name)
			}
		}
		if q.Outbox != nil {
			expandOutbox(q.Outbox, node.Name)
		}
		if p.source[&q.MaxRetryDelay] == nil {
			q.MaxRetryDelay = max(q.MaxRetryDelay, q.RetryDelay)
		}
	}

	// A bare port is on loopback, unless peers are told to dial it from outside.
	if node.Listen != "" && node.Advertise != "" && !onLoopback(node.Advertise) &&
		!strings.Contains(unalias(p.at(&node.Listen)).Value, ":") {
		node.Listen = net.JoinHostPort("", portOf(node.Listen))
	}
	p.completeReplicas(node)
	node.Advertise = cmp.Or(node.Advertise, node.Listen)
}

func expandOutbox(o *plan.Outbox, node string) {
	o.Dir, o.Archive = expand(o.Dir, node), expand(o.Archive, node)
}

func expand(template, node string) string {
	if template == "" {
		return ""
	}
	return path.Clean(strings.ReplaceAll(template, "{node}", node))
}
