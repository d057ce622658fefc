package metrics

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/plan"
)

// maxRows bounds the queues and the consumer groups in a scrape. Those with the most messages are kept.
const maxRows = 2000

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
)

// A scrape writes the metrics of one node.
type scrape struct {
	out  chan<- prometheus.Metric
	node prometheus.Labels
}

func (s scrape) desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("postroad_"+name, help, labels, s.node)
}

// A table writes metrics that have a value for each row.
type table[T any] struct {
	scrape
	rows   []T
	labels []string
	values func(T) []string // of the labels
}

func (t table[T]) add(kind prometheus.ValueType, name, help string, value func(T) float64) {
	desc := t.desc(name, help, t.labels...)
	for _, row := range t.rows {
		t.out <- prometheus.MustNewConstMetric(desc, kind, value(row), t.values(row)...)
	}
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}

// fullest returns at most maxRows rows, and writes how many it left out.
func fullest[T any](s scrape, of string, rows []T, messages func(T) int64) []T {
	slices.SortStableFunc(rows, func(a, b T) int { return cmp.Compare(messages(b), messages(a)) })
	kept := min(len(rows), maxRows)
	s.out <- prometheus.MustNewConstMetric(s.desc("metrics_omitted", "Queues or consumer groups left out to bound the labels.", "of"),
		gauge, float64(len(rows)-kept), of)
	return rows[:kept]
}

func (s scrape) ofNode(status *admin.Status) {
	s.out <- prometheus.MustNewConstMetric(
		s.desc("info", "The node's network, release and network file.", "network", "version", "config_digest"),
		gauge, 1, status.Network, status.Version, status.ConfigDigest)
	add := func(name, help string, value float64) {
		s.out <- prometheus.MustNewConstMetric(s.desc(name, help), gauge, value)
	}
	var blocking float64
	for _, p := range status.Problems {
		blocking += oneIf(p.Blocked)
	}
	add("uptime_seconds", "Time since the node started.", status.UptimeSeconds)
	add("clients", "Open client sessions, the scrape among them.", float64(status.Clients))
	add("problems", "Things that need attention.", float64(len(status.Problems)))
	add("blocking_problems", "Problems that hold messages up.", blocking)
	if !status.CertExpires.IsZero() {
		add("certificate_expiry_timestamp_seconds", "When the node's certificate ends.", float64(status.CertExpires.Unix()))
	}
	if !status.TLSCertExpires.IsZero() {
		add("tls_certificate_expiry_timestamp_seconds", "When the certificate named under tls ends.", float64(status.TLSCertExpires.Unix()))
	}
}

func (s scrape) ofUnits(units []admin.Unit) {
	type row = admin.Unit
	t := table[row]{s, units, []string{"unit"}, func(u row) []string { return []string{u.Name} }}
	t.add(gauge, "unit_up", "1 if the unit is in service.", func(u row) float64 { return oneIf(u.Error == "") })
	t.add(gauge, "unit_used_bytes", "Disk that counts against the quota.", func(u row) float64 { return float64(u.UsedBytes) })
	t.add(gauge, "unit_quota_bytes", "The quota. Puts are refused at 80%.", func(u row) float64 { return float64(u.QuotaBytes) })
	t.add(gauge, "unit_free_disk_bytes", "Free space on the unit's disk.", func(u row) float64 { return float64(u.FreeDiskBytes) })
	commits := s.desc("unit_commit_seconds", "Time that synced commits took.", "unit")
	for _, u := range units {
		s.out <- prometheus.MustNewConstSummary(commits, uint64(u.Commits), u.CommitSeconds, nil, u.Name)
	}
}

func (s scrape) ofQueues(queues []admin.Queue) {
	type row = admin.Queue
	stored := slices.DeleteFunc(slices.Clone(queues), func(q row) bool { return q.Kind != "local" && q.Kind != "send" })
	dead := slices.DeleteFunc(slices.Clone(stored), func(q row) bool { return q.Kind != "local" || q.Name != plan.DeadQueue(q.Unit) })
	table[row]{s, dead, []string{"unit"}, func(q row) []string { return []string{q.Unit} }}.
		add(gauge, "dead_letters", "Messages in the unit's dead-letter queue.", func(q row) float64 { return float64(q.Messages) })

	t := table[row]{s, fullest(s, "queues", stored, func(q row) int64 { return q.Messages }),
		[]string{"queue", "kind", "via", "unit"}, func(q row) []string { return []string{q.Name, q.Kind, q.Via, q.Unit} }}
	t.add(gauge, "queue_messages", "Messages in the queue.", func(q row) float64 { return float64(q.Messages) })
	t.add(gauge, "queue_bytes", "Size of those messages.", func(q row) float64 { return float64(q.Bytes) })
	t.add(gauge, "queue_oldest_age_seconds", "Age of the oldest message.", func(q row) float64 { return q.OldestAgeSeconds })
	t.add(gauge, "queue_blocked", "1 if the queue is full, paused or cannot send.", func(q row) float64 { return oneIf(q.Blocked != "") })
	t.add(gauge, "queue_in_custody", "Copies that this node keeps for the destination.", func(q row) float64 { return float64(q.InCustody) })
	t.add(gauge, "queue_unconfirmed", "Those that it has not confirmed.", func(q row) float64 { return float64(q.Unconfirmed) })
	t.add(gauge, "queue_consumers", "Open consumers.", func(q row) float64 { return float64(q.Consumers) })
	t.add(gauge, "queue_leased", "Deliveries that await their acknowledgement.", func(q row) float64 { return float64(q.Leased) })
	t.add(counter, "queue_in_total", "Messages that entered.", func(q row) float64 { return float64(q.In) })
	t.add(counter, "queue_out_total", "Messages consumed or passed on.", func(q row) float64 { return float64(q.Out) })
	t.add(counter, "queue_expired_total", "Messages whose lifetime ended.", func(q row) float64 { return float64(q.Expired) })
	t.add(counter, "queue_dead_total", "Messages that became dead letters.", func(q row) float64 { return float64(q.Dead) })
}

func (s scrape) ofChannels(channels []admin.Channel) {
	type row = admin.Channel
	t := table[row]{s, channels, []string{"peer"}, func(c row) []string { return []string{c.Peer} }}
	t.add(counter, "channel_sent_bytes_total", "Bytes sent to the peer.", func(c row) float64 { return float64(c.SentBytes) })
	t.add(counter, "channel_received_bytes_total", "Bytes received from it.", func(c row) float64 { return float64(c.ReceivedBytes) })
	t.add(counter, "channel_wire_sent_bytes_total", "IP bytes sent to it.", func(c row) float64 { return float64(c.WireSentBytes) })
	t.add(counter, "channel_wire_received_bytes_total", "IP bytes received from it.", func(c row) float64 { return float64(c.WireReceivedBytes) })
	t.add(counter, "channel_delta_saved_bytes_total", "Bytes that deltas saved, in both directions.", func(c row) float64 { return float64(c.SavedBytes) })
	t.add(gauge, "channel_rtt_seconds", "Round trip time.", func(c row) float64 { return c.RTTSeconds })
	t.add(gauge, "channel_clock_difference_seconds", "How far the two clocks differ.", func(c row) float64 { return c.ClockSeconds })
	states := s.desc("channel_state", "1 for the state that the channel is in.", "peer", "state")
	for _, c := range channels {
		for _, state := range []string{"up", "down", "idle", "paused"} {
			s.out <- prometheus.MustNewConstMetric(states, gauge, oneIf(c.State == state), c.Peer, state)
		}
	}
}

func (s scrape) ofConsumers(groups []admin.Consumer) {
	type row = admin.Consumer
	t := table[row]{s, fullest(s, "consumers", groups, func(g row) int64 { return g.Lag }),
		[]string{"consumer"}, func(g row) []string { return []string{g.Name} }}
	t.add(gauge, "consumer_lag", "Publications that the group has not acknowledged.", func(g row) float64 { return float64(g.Lag) })
	t.add(gauge, "consumer_members", "Connected members.", func(g row) float64 { return float64(g.Members) })
	t.add(counter, "consumer_out_total", "Publications acknowledged.", func(g row) float64 { return float64(g.Out) })
	t.add(counter, "consumer_dead_total", "Publications that became dead letters.", func(g row) float64 { return float64(g.Dead) })
	t.add(counter, "consumer_dropped_total", "Publications that a full topic dropped unread.", func(g row) float64 { return float64(g.Dropped) })
}

func (s scrape) ofExpected(counts []admin.LateCount) {
	t := table[admin.LateCount]{s, counts, []string{"queue"}, func(c admin.LateCount) []string { return []string{c.Queue} }}
	t.add(gauge, "expect_late", "Expected senders whose file is overdue.", func(c admin.LateCount) float64 { return float64(c.Late) })
}

func (s scrape) ofReplicas(replicas []admin.Replica) {
	if len(replicas) == 0 {
		return
	}
	type row = admin.Replica
	t := table[row]{s, replicas, []string{"replica"}, func(r row) []string { return []string{r.Replica} }}
	t.add(gauge, "replica_leader", "1 for the replica that leads.", func(r row) float64 { return oneIf(r.Role == admin.ReplicaLeader) })
	t.add(gauge, "replica_up", "1 if the replica counts toward a majority.", func(r row) float64 { return oneIf(r.Counts()) })
	t.add(gauge, "replica_behind_commits", "Commits that it has not stored yet.", func(r row) float64 { return float64(r.Behind) })
	s.out <- prometheus.MustNewConstMetric(s.desc("replicas_spare", "How many more replicas may fail before the node stops."),
		gauge, float64(admin.SpareReplicas(replicas)))
}
