package config

import (
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
)

var queueKeys = []field[plan.Queue]{
	key("unit", "The unit that stores its messages at every hop.",
		unitName, func(q *plan.Queue) *string { return &q.Unit }),
	key("max_messages", "The most messages it holds; 0 for no limit of its own.",
		count, func(q *plan.Queue) *int64 { return &q.MaxMessages }),
	key("max_bytes", "The most bytes it holds; 0 for no limit of its own.",
		size, func(q *plan.Queue) *int64 { return &q.MaxBytes }),
	key("rate", "Slows puts to this rate.",
		rate, func(q *plan.Queue) *float64 { return &q.Rate }),
	key("retries", "Deliveries after the first, before the dead-letter queue.",
		integer(0, message.MaxRetries), func(q *plan.Queue) *int { return &q.Retries }),
	key("retry_delay", "The wait before the first retry. It doubles each time.",
		duration, func(q *plan.Queue) *time.Duration { return &q.RetryDelay }),
	key("max_retry_delay", "The longest wait before a retry.",
		duration, func(q *plan.Queue) *time.Duration { return &q.MaxRetryDelay }),
	key("ack_timeout", "How long a consumer may hold a message without answering.",
		period, func(q *plan.Queue) *time.Duration { return &q.AckTimeout }),
	key("ordered", "Deliver one message of a key at a time.",
		boolean, func(q *plan.Queue) *bool { return &q.Ordered }),
	key("delta", "Send a large file as its difference from an earlier version.",
		boolean, func(q *plan.Queue) *bool { return &q.Delta }),
	key("on_expiry", "What becomes of an expired message.",
		toggle("drop", "dead_letter"), func(q *plan.Queue) *bool { return &q.DeadLetterExpired }),
	key("accept_from", "The origin nodes allowed, by name, pattern or role:NAME.",
		nodePatterns, func(q *plan.Queue) *[]string { return &q.AcceptFrom }),
	key("custody", "The origin of a message keeps a copy until this queue has it.",
		custodyShape, func(q *plan.Queue) *plan.Custody { return &q.Custody }),
	key("audit", "Record its byte messages in the audit trail, as files always are.",
		boolean, func(q *plan.Queue) *bool { return &q.Audit }),
	key("expect", "Senders whose files must have arrived by a time of day.",
		listOf(expectationShape), func(q *plan.Queue) *[]plan.Expectation { return &q.Expect }),
	key("inbox", "A folder that arriving files are written to.",
		inboxShape, func(q *plan.Queue) **plan.Inbox { return &q.Inbox }),
	key("outbox", "A folder whose files are put into this queue.",
		outboxShape, func(q *plan.Queue) **plan.Outbox { return &q.Outbox }),
}

// Either form replaces what the defaults or a role said.
var custodyShape = startingFrom(func(c *plan.Custody) { *c = plan.Custody{On: true} }, either(
	shortFor(boolean, func(c *plan.Custody) *bool { return &c.On }),
	object("custody",
		key("keep", "How long the copy is kept after it has arrived, for a destination that is wiped or restored.",
			duration, func(c *plan.Custody) *time.Duration { return &c.Keep }),
	)))

var queueDefaultsShape = object("the queue defaults", queueKeys...)

var queueShape = object("a queue", append(queueKeys,
	key("remote", "Makes this another name for QUEUE@NODE or a cluster.",
		queueAddress, func(q *plan.Queue) *plan.Address { return &q.Remote }),
)...)

var clusterShape = object("a cluster",
	key("policy", "How the sending node picks a member.",
		choice(plan.Weighted, plan.Failover, plan.ByBytes, plan.LeastBacklog, plan.ByKey), func(c *plan.Cluster) *plan.Policy { return &c.Policy }),
	required(key("members", "The queues that share the work.",
		listOf(memberShape), func(c *plan.Cluster) *[]plan.Member { return &c.Members })),
)

var memberShape = startingFrom(func(m *plan.Member) { m.Weight = 1 }, either(
	shortFor(queueAddress, func(m *plan.Member) *plan.Address { return &m.Queue }),
	object("a cluster member",
		required(key("queue", "QUEUE@NODE.",
			queueAddress, func(m *plan.Member) *plan.Address { return &m.Queue })),
		key("weight", "Its share of the messages.",
			integer(1, 1_000_000), func(m *plan.Member) *int { return &m.Weight }),
	)))

var topicShape = pointerTo(func() *plan.Topic { return plan.NewTopic("") }, object("a topic entry",
	required(key("match", "The topics that this entry applies to.",
		topicPattern, func(t *plan.Topic) *string { return &t.Match })),
	key("unit", "The unit that stores them.",
		unitName, func(t *plan.Topic) *string { return &t.Unit }),
	key("retain", "How long history is kept. Each topic's latest message is kept for good.",
		duration, func(t *plan.Topic) *time.Duration { return &t.Retain }),
	key("max_bytes", "The most history kept.",
		size, func(t *plan.Topic) *int64 { return &t.MaxBytes }),
	key("when_full", "What gives way when a durable reader still needs the oldest message.",
		toggle("refuse", "drop_oldest"), func(t *plan.Topic) *bool { return &t.DropOldest }),
	key("rate", "Slows publishers to this rate.",
		rate, func(t *plan.Topic) *float64 { return &t.Rate }),
	key("ordered", "Keep each key with one member of a consumer group.",
		boolean, func(t *plan.Topic) *bool { return &t.Ordered }),
	key("latest_only", "Drop a waiting publication once a newer one has the same topic and file name.",
		boolean, func(t *plan.Topic) *bool { return &t.LatestOnly }),
	key("delta", "Send a large file as its difference from an earlier version.",
		boolean, func(t *plan.Topic) *bool { return &t.Delta }),
	key("publish_from", "The nodes that may publish, by name, pattern or role:NAME.",
		nodePatterns, func(t *plan.Topic) *[]string { return &t.PublishFrom }),
	key("outbox", "A folder whose files are published on one of these topics.",
		topicOutboxShape, func(t *plan.Topic) **plan.TopicOutbox { return &t.Outbox }),
))
