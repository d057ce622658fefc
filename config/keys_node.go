package config

import (
	"slices"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/postroad-mq/postroad/internal/plan"
)

// draft is a node while its role and its own keys are read.
type draft struct {
	*plan.Node
	uplinks []*yaml.Node // The role's, then its own.
	queues  map[string]*plan.Queue
}

var roleKeys = []field[draft]{
	key("parent", "Its parent, in a tree.",
		nodeName, func(d *draft) *string { return &d.Parent }),
	key("uplink", "Settings of the channel to its parent or hub.",
		uplinkShape, func(d *draft) *[]*yaml.Node { return &d.uplinks }),
	key("listen", "Where it accepts channels, on UDP and TCP. Without it, the node only dials.",
		listener, func(d *draft) *string { return &d.Listen }),
	key("advertise", "What peers dial, where that differs from listen.",
		dialAddress, func(d *draft) *string { return &d.Advertise }),
	key("client", "Where applications and the command line connect.",
		listener, func(d *draft) *string { return &d.Client }),
	key("http", "Where it serves the console, the HTTP API and metrics.",
		listener, func(d *draft) *string { return &d.HTTP }),
	key("stomp", "Where it serves STOMP.",
		listener, func(d *draft) *string { return &d.STOMP }),
	key("amqp", "Where it serves AMQP 1.0, for JMS and other clients.",
		listener, func(d *draft) *string { return &d.AMQP }),
	key("zeromq", "Where it serves ZeroMQ.",
		zeromqShape, func(d *draft) *plan.ZeroMQ { return &d.ZeroMQ }),
	key("text_hub", "Where it serves the sub, unsub and pub text protocol.",
		listener, func(d *draft) *string { return &d.TextHub }),
	key("tls", "TLS on client listeners: true for the node's own certificate, or cert and key.",
		tlsShape, func(d *draft) **plan.TLS { return &d.TLS }),
	key("insecure", "Allow client listeners off loopback without users or TLS.",
		boolean, func(d *draft) *bool { return &d.Insecure }),
	key("pprof", "Serve Go's profiler on the http listener.",
		boolean, func(d *draft) *bool { return &d.Pprof }),
	key("rate", "Slows all puts and publications to this rate.",
		rate, func(d *draft) *float64 { return &d.Rate }),
	key("max_message_size", "The largest byte message. Files are limited only by disk.",
		sizeIn[int64](1, 1<<30), func(d *draft) *int64 { return &d.MaxMessageSize }),
	key("min_free_disk", "Refuse messages when less disk than this is free.",
		size, func(d *draft) *int64 { return &d.MinFreeDisk }),
	key("max_transient_bytes", "Memory for transient messages.",
		sizeIn[int64](1, 1<<40), func(d *draft) *int64 { return &d.MaxTransientBytes }),
	key("dedup_window", "How long a producer's own id is remembered.",
		period, func(d *draft) *time.Duration { return &d.DedupWindow }),
	key("prepare_timeout", "The wait before asking about an undecided two-phase put.",
		period, func(d *draft) *time.Duration { return &d.PrepareTimeout }),
	key("prepare_checks", "How many times to ask before dead-lettering it.",
		integer(1, 10_000), func(d *draft) *int { return &d.PrepareChecks }),
	key("queues", "Its local and remote queues, by name.",
		named(queueShape.schema, checkQueueName, (*parser).readQueue), itself),
	key("send_queues", "Limits on what waits here for other nodes. The first match applies.",
		listOf(sendQueueShape), func(d *draft) *[]plan.SendQueue { return &d.SendQueues }),
	key("subscriptions", "Queues that are fed from topics.",
		listOf(subscriptionShape), func(d *draft) *[]plan.Subscription { return &d.Subscriptions }),
}

var roleShape = object("a role", roleKeys...)

var nodeShape = object("a node", append([]field[draft]{
	key("role", "The role whose keys it starts from.",
		checked(nameOf("role")), func(d *draft) *string { return &d.Role }),
	key("replicas", "The 3 or 5 machines that run it, by name. One leads, and another takes over if it fails.",
		named(replicaShape.schema, checkReplicaName, (*parser).readReplica), itself),
}, roleKeys...)...)

var uplinkShape = shape[[]*yaml.Node]{channelSettingsShape.schema, func(p *parser, n *yaml.Node, into *[]*yaml.Node) {
	channelSettingsShape.read(p, n, plan.NewChannel("", "")) // Checked even if no channel comes to use it.
	*into = append(*into, n)
}}

var zeromqShape = object("zeromq",
	key("xsub", "Where PUB sockets connect.",
		listener, func(z *plan.ZeroMQ) *string { return &z.XSub }),
	key("xpub", "Where SUB sockets connect.",
		listener, func(z *plan.ZeroMQ) *string { return &z.XPub }),
	key("history", "A new subscriber first gets the retained messages.",
		boolean, func(z *plan.ZeroMQ) *bool { return &z.History }),
)

var tlsShape = either(
	scalar(boolean.schema, func(text string) (*plan.TLS, error) {
		if on, err := parseBool(text); !on {
			return nil, err
		}
		return &plan.TLS{}, nil
	}),
	pointerTo(func() *plan.TLS { return &plan.TLS{} }, object("tls",
		required(key("cert", "A PEM file with the certificate and its chain.",
			filePath, func(t *plan.TLS) *string { return &t.Cert })),
		required(key("key", "A PEM file with its key.",
			filePath, func(t *plan.TLS) *string { return &t.Key })),
	)))

var sendQueueShape = object("a send_queues entry",
	required(key("to", "The destinations, as a pattern like reports@*.",
		queuePattern, func(s *plan.SendQueue) *string { return &s.To })),
	key("max_messages", "The most messages waiting for each.",
		count, func(s *plan.SendQueue) *int64 { return &s.MaxMessages }),
	key("max_bytes", "The most bytes waiting for each.",
		size, func(s *plan.SendQueue) *int64 { return &s.MaxBytes }),
)

var subscriptionShape = object("a subscription",
	required(key("topic", "A topic pattern.",
		topicPattern, func(s *plan.Subscription) *string { return &s.Topic })),
	required(key("to", "The local, remote or cluster queue that gets a copy.",
		checked(checkAddress), func(s *plan.Subscription) *string { return &s.To })),
	key("from", "With retained, a new entry first gets each topic's latest publication.",
		toggle("new", "retained"), func(s *plan.Subscription) *bool { return &s.FromRetained }),
)

func checkAddress(text string) error {
	_, err := plan.ParseAddress(text)
	return err
}

// readQueue lays one layer of keys over a queue, which starts from the defaults.
func (p *parser) readQueue(name, value *yaml.Node, d *draft) {
	q := d.queues[name.Value]
	if q == nil {
		q = plan.NewQueue(name.Value)
		queueDefaultsShape.apply(p, p.file.queueDefaults, q)
		if d.queues == nil {
			d.queues = map[string]*plan.Queue{}
		}
		d.queues[q.Name], d.Queues = q, append(d.Queues, q)
	}
	queueShape.apply(p, value, q)
	p.source[q] = name
	if !q.IsRemote() {
		return
	}
	for _, entry := range p.pairs(value) {
		key := entry.key.Value
		if key != "outbox" && slices.ContainsFunc(queueKeys, func(f field[plan.Queue]) bool { return f.name == key }) {
			p.fail(entry.key, "%s has no effect on the remote queue %q; set it on %s, or limit what waits here with send_queues",
				key, q.Name, q.Remote)
		}
	}
	bare := plan.NewQueue(q.Name)
	bare.Remote, bare.Outbox = q.Remote, q.Outbox
	*q = *bare
}
