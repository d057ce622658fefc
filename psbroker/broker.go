// Package psbroker is publish and subscribe. It is a part of the daemon, not an API for other programs: its
// constructor takes internal types.
//
// This package only builds a broker from its parts, and hands each request to one of them. They lie under internal/,
// and each imports only those below it:
//
//	repair      fetches what was lost with a wiped or restored broker
//	subscriber  plain subscribers
//	group       consumer groups
//	feed        the entries of `subscriptions`
//	history     reads the logs of other brokers, and serves this one's
//	arrival     takes publications from neighbours, once each
//	interest    tells the neighbours which patterns are wanted here
//	topiclog    the logs, the readers' positions in them, and retention
//	tree        what the network file means to this broker
//
// Locks are taken in this order: that of group.Groups, feed.Feeds or a Subscriber; interest.Table's; topiclog.Set's;
// a unit's. A Broker and what it returns are safe for concurrent use.
package psbroker

import (
	"context"

	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/psbroker/internal/feed"
	"github.com/postroad-mq/postroad/psbroker/internal/group"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/repair"
	"github.com/postroad-mq/postroad/psbroker/internal/stores"
	"github.com/postroad-mq/postroad/psbroker/internal/subscriber"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/psbroker/internal/worker"
	"github.com/postroad-mq/postroad/queue"
)

type (
	// A Log takes the publications of one `topics` entry.
	Log = topiclog.Log
	// A Subscriber is a plain subscriber.
	Subscriber = subscriber.Subscriber
	// A Member is one consumer of a consumer group.
	Member = group.Member
	// A JoinRequest asks to be one.
	JoinRequest = group.Request
	// A User is who joins or removes a consumer group.
	User = group.User
	// Unsent is the part of the neighbours' send queues that is still in the logs.
	Unsent = topiclog.Unsent
	// A Backlog is that part of one send queue.
	Backlog = topiclog.Backlog
)

// Options are what a broker needs of its node.
type Options struct {
	Network  *plan.Network
	Self     string
	Units    stores.Units
	Channels interest.Channels
	Calls    *call.Exchange
	Router   feed.Router
	// CheckArrival applies the limits that hold for every message from another node.
	CheckArrival func(*queue.Incoming) error
	// Record reports to the operator. It may be called with a unit locked.
	Record func(event.Event)
}

// A Broker is one node's part in publish and subscribe.
type Broker struct {
	opts        Options
	workers     *worker.Pool
	trees       *tree.Current
	logs        *topiclog.Set
	table       *interest.Table
	keeper      *interest.Keeper
	groups      *group.Groups
	feeds       *feed.Feeds
	subscribers *subscriber.Parts
	repair      repair.Parts
}

// New returns a broker that can answer Policy. Everything else needs Start.
func New(o Options) *Broker {
	workers, trees, notes := worker.NewPool(o.Self), tree.NewCurrent(tree.New(o.Network, o.Self)), stores.NewNotes(o.Units)
	logs := topiclog.NewSet(o.Units, trees, workers, o.Record)
	resets := interest.NewResets(notes)
	table := interest.NewTable(interest.Parts{
		Trees: trees, Logs: logs, Notes: notes, Channels: o.Channels, Calls: o.Calls, Workers: workers,
	}, resets)
	surveyor := interest.NewSurveyor(table, o.Units)
	history.Serve(o.Calls, logs, trees)
	past := history.NewClient(o.Calls, trees, surveyor)
	groups := group.New(group.Parts{
		Table: table, Surveyor: surveyor, History: past, Logs: logs, Units: o.Units, Trees: trees, Workers: workers, Record: o.Record,
	})
	feeds := feed.New(feed.Parts{
		Router: o.Router, Table: table, History: past, Logs: logs, Units: o.Units, Notes: notes, Trees: trees, Workers: workers,
	})
	return &Broker{
		opts: o, workers: workers, trees: trees, logs: logs, table: table, groups: groups, feeds: feeds,
		keeper:      interest.NewKeeper(table, surveyor, o.Units),
		subscribers: &subscriber.Parts{Table: table, Surveyor: surveyor, History: past, Units: o.Units, Trees: trees, Workers: workers},
		repair: repair.Parts{
			Resets: resets, Wanted: []repair.Wanted{groups.Wanted, feeds.Wanted}, History: past, Logs: logs, Limits: o.CheckArrival,
			Notes: notes, Trees: trees, Workers: workers, Record: o.Record,
		},
	}
}

// Start restores the logs and their durable readers, and only then sets them going.
func (b *Broker) Start() error {
	if err := b.logs.Restore(); err != nil {
		return err
	}
	b.groups.Restore()
	b.feeds.Apply()
	b.table.Restore()

	b.logs.Start()
	b.table.Start()
	b.groups.Start()
	b.feeds.Start()
	ctx := b.workers.Context()
	b.workers.Go(func() { b.keeper.DialForBacklogs(ctx) })
	b.workers.Go(func() { b.keeper.FinishMoves(ctx) })
	b.workers.Go(func() { repair.Run(ctx, b.repair) })
	return nil
}

// Reload applies a new network file. The caller then has the units ask for their policies again.
func (b *Broker) Reload(network *plan.Network) {
	b.table.SetTree(tree.New(network, b.opts.Self))
	b.feeds.Apply()
	b.logs.Reconfigure()
}

// Close returns when the broker no longer uses the units.
func (b *Broker) Close() { b.workers.Close() }

// Changed says that the state of the channel to peer has changed. It does not block.
func (b *Broker) Changed(peer string) { b.table.Changed(peer) }

// NoticeReset says that a neighbour was wiped or restored. All its neighbours must give that event the same id.
func (b *Broker) NoticeReset(peer string, id uint64) { b.table.NoticeReset(peer, id) }

// Log returns the log that takes this node's publications on a topic.
func (b *Broker) Log(topic string) (*Log, error) { return b.logs.ForTopic(topic) }

// CheckRecord refuses a record whose header has no room for what Log.Publish adds.
func CheckRecord(record message.Record) error { return topiclog.CheckRecord(record) }

// Commit publishes a message that was prepared in tx's unit, if there is room.
func (b *Broker) Commit(tx *queue.Tx, e *message.Entry, h *message.Header) error {
	return b.logs.Commit(tx, e, h)
}

// Subscribe opens a plain subscriber with no credit.
func (b *Broker) Subscribe(patterns []string, start message.Start) (*Subscriber, error) {
	return subscriber.Open(b.subscribers, patterns, start)
}

// Join makes a member of a consumer group, with no credit.
func (b *Broker) Join(r JoinRequest) (*Member, error) { return b.groups.Join(r) }

// GroupPatterns returns what a consumer group reads.
func (b *Broker) GroupPatterns(name string) ([]string, error) { return b.groups.Patterns(name) }

// RemoveGroup deletes a consumer group that has no members, for the user who made it or an admin.
func (b *Broker) RemoveGroup(ctx context.Context, name string, by User) error {
	return b.groups.Remove(ctx, name, by)
}
