// Package inbox lands each message of a queue in a folder exactly once, whenever the node is killed.
//
// It writes a batch under temporary names, commits those names to a journal, renames the files, and then acknowledges
// the messages in the commit that clears the journal. A message that is delivered again is therefore known to have
// landed if the journal has it and its temporary name is gone, even when the application has since taken the file.
//
// Only a name that can never be written, a damaged body or a failed command makes a dead letter. Anything else is a
// reason to wait.
package inbox

import (
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
	"github.com/postroad-mq/postroad/transfer/internal/problems"
)

const remedy = "Correct the folder or its permissions, or free some space. Messages wait in the queue meanwhile."

// Options says what an Inbox reads and where it writes.
type Options struct {
	plan.Inbox
	Queue    plan.Address
	OpenUnit func() (*queue.Unit, error) // of the queue; asked again after each failure
	StateDir string                      // the node's folders may share it
	Turn     uint64                      // higher for each later leader of a node with replicas; otherwise 0
	Log      *slog.Logger
}

func (o *Options) location() folder.Location {
	return folder.Location{Dir: o.Dir, FileMode: o.FileMode, StateDir: o.StateDir}
}

// owner begins the tokens of this inbox's parts and the keys of its rows, as inboxes may share a folder and a unit.
func (o *Options) owner() string { return shortDigest([]byte(o.Queue.String()))[:12] }

func (o *Options) tokens() tokens { return tokens{o.owner(), o.Turn} }

func shortDigest(data []byte) string {
	sum := blake3.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// An Inbox is a running inbox. It is safe for concurrent use.
type Inbox struct {
	opts    Options
	early   *earlyCopier
	board   problems.Board
	backoff problems.Backoff
	stop    context.CancelFunc
	wg      sync.WaitGroup
}

// Open starts landing messages. It cannot fail: what stands in the way is tried again, and shown by Problems.
func Open(opts Options) *Inbox {
	ctx, stop := context.WithCancel(context.Background())
	in := &Inbox{opts: opts, early: newEarlyCopier(opts.location(), opts.tokens(), opts.Log), stop: stop}
	in.wg.Go(func() { in.run(ctx) })
	in.wg.Go(func() { in.early.run(ctx) })
	return in
}

// Close returns when the work has stopped. What has not landed stays in the queue.
func (in *Inbox) Close() {
	in.stop()
	in.wg.Wait()
}

// Problems says what keeps messages from landing.
func (in *Inbox) Problems() []admin.Problem { return in.board.Problems() }

// Expect tells the inbox of a message that is on its way to its queue. It does not block.
func (in *Inbox) Expect(e transfer.Expected) { in.early.expect(e) }

func (in *Inbox) run(ctx context.Context) {
	for {
		err := in.consume(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			continue
		}
		in.board.Post(in.opts.Log, admin.Problem{
			What:   fmt.Sprintf("The inbox of %s cannot write to %s: %v.", in.opts.Queue.Queue, in.opts.Dir, err),
			Remedy: remedy, Blocked: true,
		})
		if !wake.Sleep(ctx, in.backoff.Next()) {
			return
		}
	}
}

// consume reads the queue from its head, and lands batch after batch. It returns an error when nothing can land, and
// nil when the messages that it has passed over are due for another try.
func (in *Inbox) consume(ctx context.Context) error {
	l, err := newLander(ctx, &in.opts, in.early)
	if err != nil {
		return err
	}
	defer l.close()
	var retryAt time.Time // zero while no message waits
	for {
		if !retryAt.IsZero() && time.Now().After(retryAt) {
			if l.waiting.worthRetrying(l.checkAgain) {
				return nil
			}
			retryAt = time.Now().Add(in.backoff.Next())
		}
		batch, err := l.leases.next(ctx, retryAt)
		if err != nil {
			return err
		}
		if err := l.land(ctx, batch); err != nil {
			return err
		}
		l.leases.askForMore(l.waiting.room())
		if l.waiting.count == 0 {
			in.backoff = problems.Backoff{}
		} else if retryAt.IsZero() {
			retryAt = time.Now().Add(in.backoff.Next())
		}
		in.report(&l.waiting)
	}
}

func (in *Inbox) report(waiting *waitList) {
	var all []admin.Problem
	for _, g := range waiting.groups.Sorted() {
		all = append(all, admin.Problem{
			What:   fmt.Sprintf("The inbox of %s cannot write %s to %s: %v.", in.opts.Queue.Queue, g.Names(), in.opts.Dir, g.Err),
			Remedy: remedy, Blocked: true,
		})
	}
	in.board.Post(in.opts.Log, all...)
}
