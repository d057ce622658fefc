package channel

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// An offer is a flow.OfferSource: one message of a relay, for one session.
type offer struct {
	id      queue.FlowID
	entry   message.Entry
	body    *arrivingBody
	session *session

	read, ended atomic.Bool
}

func (o *offer) ID() queue.FlowID    { return o.id }
func (o *offer) Epochs() []uint64    { return nil }
func (o *offer) Resume([]queue.Mark) { o.read.Store(false) }
func (o *offer) Ack(uint64)          {}
func (o *offer) SetBlocked(string)   {}
func (o *offer) Detach()             { o.ended.Store(true) }

// Holds is false once this node has discarded its part of the body, so that the peer does so too.
func (o *offer) Holds(uint64) bool { return !o.body.follower.Discarded() }

func (o *offer) Abandon(_ uint64, _ string, done func(error)) {
	o.ended.Store(true)
	done(nil)
}

// Held is also 0 if the body has stopped arriving before the offer had its turn. The message may have overtaken it, and
// the body would go a second time.
func (o *offer) Held() int64 {
	if o.ended.Load() || !o.read.Load() && !o.body.arriving() {
		return 0
	}
	return 1
}

func (o *offer) Unread() int64 {
	if o.read.Load() || o.Held() == 0 {
		return 0
	}
	return int64(len(o.entry.Record))
}

func (o *offer) ReadWhile(take func(queue.Outgoing) bool) {
	if o.Unread() > 0 && take(queue.Outgoing{Position: queue.Position{Seq: 1}, Entry: o.entry, Spooled: true}) {
		o.read.Store(true)
	}
}

func (o *offer) Arrived() int64 {
	if o.ended.Load() {
		return 0
	}
	return o.body.arrived.Load()
}

// OpenBody prefers the whole body, since the message's own flow may come to share the upload.
func (o *offer) OpenBody(hash message.Hash) (transfer.Body, error) {
	if file, err := os.Open(o.body.spool.Path(hash)); err == nil {
		return file, nil
	}
	return o.body, nil
}

// An arrivingBody is a part of a spool as a transfer.Body, which all offers of a relay share.
type arrivingBody struct {
	spool    *spool.Spool
	follower *spool.Follower
	arrived  atomic.Int64
}

// arriving is true also for a part that has been set aside for a resume.
func (b *arrivingBody) arriving() bool { return !b.follower.Finished() && !b.follower.Discarded() }

// ReadAt fails where the follower would wait.
func (b *arrivingBody) ReadAt(p []byte, offset int64) (int, error) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if err := b.follower.ReadAt(ctx, p, offset); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close leaves the follower to the relay.
func (*arrivingBody) Close() error { return nil }
