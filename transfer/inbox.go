package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
)

const inboxBatch = 256 // messages that share their syncs

// Consumer is the part of a session's consumer that an inbox uses.
type Consumer interface {
	Grant(n int)
	Next(ctx context.Context) (message.Batch, error)
	Hold(tags ...uint64)
	LeaseTime() time.Duration
	Open(tag uint64) (io.ReadSeekCloser, error)
	Settle(tags []uint64, outcome message.Outcome, reason string, done func(error))
	Close()
}

// InboxOptions says what an Inbox reads and where it writes.
type InboxOptions struct {
	plan.Inbox
	Queue    plan.Address
	StateDir string // for the journal; the node's inboxes may share it
	Consume  func() (Consumer, error)
	Logger   *slog.Logger
}

// An Inbox lands each message of a queue in a folder exactly once, whenever the node is killed.
//
// It writes a batch under temporary names, notes those in a journal, renames them, and acknowledges. A message that is
// delivered again is therefore known to have landed if the journal has it and its temporary name is gone, even when
// the application has since taken the file away.
type Inbox struct {
	InboxOptions
	worker
	owner   string   // begins this inbox's part tokens, as inboxes may share a folder
	journal *journal // nil until recover has succeeded

	expected chan Expected
	ahead    atomic.Pointer[headStart]
}

// OpenInbox starts landing messages. It cannot fail: what stands in the way is tried again, and shown by Problems.
func OpenInbox(opts InboxOptions) *Inbox {
	in := &Inbox{InboxOptions: opts, owner: shortDigest([]byte(opts.Queue.String()))[:12]}
	in.expected = make(chan Expected, maxExpected)
	in.start(in.run, in.runAhead)
	return in
}

func (in *Inbox) run(ctx context.Context) {
	wait := firstFolderRetry
	for {
		landed, err := in.consume(ctx)
		if ctx.Err() != nil {
			return
		}
		in.fail(err)
		wait = min(2*wait, lastFolderRetry)
		if landed {
			wait = firstFolderRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

func (in *Inbox) fail(err error) {
	p := &admin.Problem{
		What:    fmt.Sprintf("The inbox of %s cannot write to %s: %v.", in.Queue.Queue, in.Dir, err),
		Remedy:  "Free some space or correct the folder's permissions. Messages wait in the queue meanwhile.",
		Blocked: true,
	}
	if in.problem.Swap(p) == nil {
		in.Logger.Warn("inbox is blocked", "queue", in.Queue.Queue, "dir", in.Dir, "error", err)
	}
}

// consume lands batches until one fails, and reports whether any message was disposed of.
func (in *Inbox) consume(ctx context.Context) (progress bool, err error) {
	if err := in.recover(); err != nil {
		return false, err
	}
	consumer, err := in.Consume()
	if err != nil {
		return false, err
	}
	defer consumer.Close()
	consumer.Grant(inboxBatch)
	for {
		deliveries, err := in.next(ctx, consumer)
		if err != nil {
			return progress, err
		}
		batch := newArrivals(deliveries)
		release := keepLeases(consumer, batch)
		err = in.land(ctx, consumer, batch)
		release()
		if err != nil {
			// Closing alone would count an attempt for each message, and in the end dead-letter them.
			return progress, errors.Join(err, settle(consumer, tagsOf(batch), message.Release, ""))
		}
		settled, err := in.settle(consumer, batch)
		progress = progress || settled
		if err != nil {
			return progress, err
		}
		in.problem.Store(nil)
		consumer.Grant(len(batch))
	}
}

// next waits for deliveries. If none comes soon, whatever was blocked has left the queue, and the problem is over.
func (in *Inbox) next(ctx context.Context, consumer Consumer) ([]message.Delivery, error) {
	if in.problem.Load() != nil {
		defer time.AfterFunc(time.Second, func() { in.problem.Store(nil) }).Stop()
	}
	batch, err := consumer.Next(ctx)
	return batch.Deliveries, err
}

// recover undoes the half-done batch that a kill or a failure left.
func (in *Inbox) recover() error {
	dir, err := folder.Open(in.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	in.journal, err = openJournal(in.StateDir, in.owner)
	if err != nil {
		return err
	}
	return dir.Sweep(in.owner)
}

// settle gives each message its outcome. It returns the first failure that may pass.
func (in *Inbox) settle(consumer Consumer, batch []*arrival) (progress bool, err error) {
	var landed, again []*arrival
	for _, a := range batch {
		switch {
		case a.err == nil:
			landed = append(landed, a)
		case errors.Is(a.err, folder.ErrName) || errors.Is(a.err, fault.Invalid) || errors.Is(a.err, fault.Damaged):
			in.Logger.Warn("inbox refused a message", "queue", in.Queue.Queue, "id", a.header.ID, "error", a.err)
			err = cmp.Or(err, settle(consumer, []uint64{a.Tag}, message.Reject, "inbox: "+a.err.Error()))
		default:
			again, err = append(again, a), cmp.Or(err, a.err)
		}
	}
	acked := settle(consumer, tagsOf(landed), message.Ack, "")
	if acked == nil {
		acked = in.journal.forget(landed)
	}
	return len(again) < len(batch), cmp.Or(err, acked, settle(consumer, tagsOf(again), message.Release, ""))
}

func settle(consumer Consumer, tags []uint64, outcome message.Outcome, reason string) error {
	if len(tags) == 0 {
		return nil
	}
	done := make(chan error, 1)
	consumer.Settle(tags, outcome, reason, func(err error) { done <- err })
	return <-done
}

// keepLeases renews the leases of a batch until release is called. A quick batch is never held, so that a kill
// during it costs no attempt.
func keepLeases(consumer Consumer, batch []*arrival) (release func()) {
	stop, tags := make(chan struct{}), tagsOf(batch)
	var wg sync.WaitGroup
	wg.Go(func() {
		for renew := time.Tick(consumer.LeaseTime() / 3); ; {
			select {
			case <-stop:
				return
			case <-renew:
				consumer.Hold(tags...)
			}
		}
	})
	return func() {
		close(stop)
		wg.Wait()
	}
}

func tagsOf(batch []*arrival) []uint64 {
	tags := make([]uint64, len(batch))
	for i, a := range batch {
		tags[i] = a.Tag
	}
	return tags
}
