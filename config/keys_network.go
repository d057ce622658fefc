package config

import (
	"time"

	"gopkg.in/yaml.v3"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

// file is the top of the network file. What depends on other keys, which may
// come later in the file, is kept unread at first.
type file struct {
	network   *plan.Network
	data, pki string

	channelDefaults, queueDefaults *yaml.Node
	roles, nodes                   []pair
	channels                       []*yaml.Node
}

func newFile(path string) *file {
	network := &plan.Network{File: path, Topology: plan.Custom, UnknownDestinationWait: 24 * time.Hour, Audit: plan.DefaultAuditLimits}
	return &file{network: network, data: "data", pki: "pki"}
}

var fileShape = object("the network file",
	required(key("network", "The network's name.",
		checked(nameOf("network")), func(f *file) *string { return &f.network.Name })),
	key("topology", "Which channels exist without being listed.",
		choice(plan.Tree, plan.Star, plan.Mesh, plan.Custom), func(f *file) *plan.Topology { return &f.network.Topology }),
	key("hub", "The centre of a star.",
		nodeName, func(f *file) *string { return &f.network.Hub }),
	key("managed_from", "The node from which the others are operated. Without it, no node obeys another.",
		nodeName, func(f *file) *string { return &f.network.ManagedFrom }),
	key("audit_retain", "How long a node keeps audit records.",
		period, func(f *file) *time.Duration { return &f.network.Audit.Retain }),
	key("audit_max_bytes", "The most audit records that a node keeps; 0 for a tenth of its disk.",
		auditSize, func(f *file) *int64 { return &f.network.Audit.MaxBytes }),
	key("data", "A node keeps its messages in the folder of its name under this one.",
		filePath, func(f *file) *string { return &f.data }),
	key("pki", "The folder of certificates and keys.",
		filePath, func(f *file) *string { return &f.pki }),
	key("revoked", "Serial numbers of certificates that are refused.",
		listOf(scalar(textual(), parseSerial)), func(f *file) *[]string { return &f.network.Revoked }),
	key("naming", "strict enforces the CID_ and PID_ form of group names.",
		toggle("free", "strict"), func(f *file) *bool { return &f.network.StrictNames }),
	key("unknown_destination_wait", "How long a message waits for a node or queue that a relay does not know.",
		duration, func(f *file) *time.Duration { return &f.network.UnknownDestinationWait }),
	key("units", "Stores with their own quota and dead-letter queue, by name.",
		named(unitShape.schema, nameOf("unit"), (*parser).readUnit), func(f *file) *[]*plan.Unit { return &f.network.Units }),
	key("defaults", "Settings that every channel and queue starts from.",
		defaultsShape, itself),
	key("roles", "Sets of node keys, by name.",
		named(roleShape.schema, nameOf("role"), keepPair), func(f *file) *[]pair { return &f.roles }),
	required(key("nodes", "The nodes, by name.",
		named(nodeShape.schema, names.CheckNode, keepPair), func(f *file) *[]pair { return &f.nodes })),
	key("channels", "Adds channels, or tunes those that the topology made.",
		listOf(later(channelShape.schema)), func(f *file) *[]*yaml.Node { return &f.channels }),
	key("clusters", "Names for several queues that share work.",
		named(clusterShape.schema, checkQueueName, (*parser).readCluster), func(f *file) *[]*plan.Cluster { return &f.network.Clusters }),
	key("topics", "Settings for topics. The first matching entry applies.",
		listOf(topicShape), func(f *file) *[]*plan.Topic { return &f.network.Topics }),
	key("users", "Logins for client listeners, by name.",
		named(userShape.schema, nameOf("user"), (*parser).readUser), func(f *file) *[]*plan.User { return &f.network.Users }),
)

var defaultsShape = object("defaults",
	key("channel", "For every channel.",
		later(channelSettingsShape.schema), func(f *file) **yaml.Node { return &f.channelDefaults }),
	key("queue", "For every local queue.",
		later(queueDefaultsShape.schema), func(f *file) **yaml.Node { return &f.queueDefaults }),
)

var unitShape = object("a unit",
	key("max_bytes", "Its quota on each node; 0 for the disk less min_free_disk.",
		size, func(u *plan.Unit) *int64 { return &u.MaxBytes }),
)

// login is a user as written: each entry of allow may name several actions.
type login struct {
	plan.User
	allow []allowance
}

type allowance struct{ put, get, pub, sub, read, as string }

var userShape = object("a user",
	required(key("password_hash", "From `postroad user hash`.",
		checked(checkPasswordHash), func(l *login) *string { return &l.PasswordHash })),
	key("nodes", "Where this login works, by name, pattern or role:NAME.",
		nodePatterns, func(l *login) *[]string { return &l.Nodes }),
	key("admin", "May operate the node.",
		boolean, func(l *login) *bool { return &l.Admin }),
	key("allow", "What this login may do.",
		listOf(allowanceShape), func(l *login) *[]allowance { return &l.allow }),
)

var allowanceShape = object("a grant",
	key("put", "Queues it may put to, as the queue@node that they resolve to.",
		queuePattern, func(a *allowance) *string { return &a.put }),
	key("get", "Queues it may get from.",
		queuePattern, func(a *allowance) *string { return &a.get }),
	key("pub", "Topics it may publish to.",
		topicPattern, func(a *allowance) *string { return &a.pub }),
	key("sub", "Topics it may subscribe to.",
		topicPattern, func(a *allowance) *string { return &a.sub }),
	key("read", "What it may read, without changing anything: the audit trail, or the metrics.",
		choice(plan.ReadAudit, plan.ReadMetrics), func(a *allowance) *string { return &a.read }),
	key("as", "The producer or consumer groups it must use for that.",
		checked(func(text string) error { return names.CheckGlob("group", text) }), func(a *allowance) *string { return &a.as }),
)

func keepPair(_ *parser, name, value *yaml.Node, into *[]pair) {
	*into = append(*into, pair{name, value})
}

func (p *parser) readUnit(name, value *yaml.Node, into *[]*plan.Unit) {
	unit := &plan.Unit{Name: name.Value}
	unitShape.apply(p, value, unit)
	p.source[unit], *into = name, append(*into, unit)
}

func (p *parser) readCluster(name, value *yaml.Node, into *[]*plan.Cluster) {
	cluster := &plan.Cluster{Name: name.Value, Policy: plan.Weighted}
	clusterShape.apply(p, value, cluster)
	p.source[cluster], *into = name, append(*into, cluster)
}

func (p *parser) readUser(name, value *yaml.Node, into *[]*plan.User) {
	l := &login{User: plan.User{Name: name.Value, Nodes: []string{"*"}}}
	userShape.apply(p, value, l)
	var sources []*yaml.Node
	for i := range l.allow {
		a := &l.allow[i]
		grant := func(action plan.Action, pattern *string) {
			if *pattern != "" {
				l.Allow, sources = append(l.Allow, plan.Grant{Action: action, Pattern: *pattern, As: a.as}), append(sources, p.at(pattern))
			}
		}
		grant(plan.Put, &a.put)
		grant(plan.Get, &a.get)
		grant(plan.Pub, &a.pub)
		grant(plan.Sub, &a.sub)
		if a.read != "" {
			l.Allow, sources = append(l.Allow, plan.Grant{Action: plan.Read, Pattern: a.read}), append(sources, p.at(&a.read))
		}
		if !p.refused[a] && p.at(&a.put, &a.get, &a.pub, &a.sub, &a.read) == p.top {
			p.fail(p.at(a), "a grant needs one of put, get, pub, sub and read")
		}
	}
	for i, source := range sources {
		p.source[&l.Allow[i].Pattern] = source
	}
	*into = append(*into, &l.User)
}
