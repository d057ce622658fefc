// Package outbox puts the files that appear in a folder, oldest first, and removes each once its put is confirmed.
//
// A put and the row that says "this file is sent" are one commit, and the row goes only after the file has. So a kill
// at any step neither loses a file nor sends it twice, while a file that is dropped again later is a new message.
//
// The folder is polled, which also works on network file systems.
package outbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer/internal/problems"
)

const (
	minPoll = 50 * time.Millisecond
	maxPoll = 500 * time.Millisecond
	// idleShare makes an outbox that can send nothing rest this many times as long as it has tried.
	idleShare = 50
	maxRest   = 10 * time.Second
	// openTooLong is how long a file may stay open for writing, unchanged, before status mentions it.
	openTooLong = 10 * time.Minute
)

// PutFile puts one file message, and calls also inside its commit. It reads body to io.EOF first, and stores nothing
// if that fails. It returns a refusal at once. Otherwise the put is confirmed by the next Sync of the unit that it returns.
type PutFile func(ctx context.Context, h *message.Header, body io.Reader, also func(*queue.Tx, *message.Header)) (*queue.Unit, error)

// Options says which folder an Outbox empties, and how.
type Options struct {
	plan.NodeOutbox
	Put      PutFile
	OpenUnit func() (*queue.Unit, error) // that the puts commit in
	StateDir string                      // the node's folders may share it
	Log      *slog.Logger
}

// An Outbox is a running outbox. It is safe for concurrent use.
type Outbox struct {
	board problems.Board
	stop  context.CancelFunc
	wg    sync.WaitGroup
}

// Open starts sending files. It cannot fail: what stands in the way is tried again, and shown by Problems.
func Open(opts Options) *Outbox {
	ctx, stop := context.WithCancel(context.Background())
	o := &Outbox{stop: stop}
	o.wg.Go(func() { o.run(ctx, &opts) })
	return o
}

// Close returns when the work has stopped. What is not sent stays in the folder.
func (o *Outbox) Close() {
	o.stop()
	o.wg.Wait()
}

// Problems says what keeps files from being sent.
func (o *Outbox) Problems() []admin.Problem { return o.board.Problems() }

func (o *Outbox) run(ctx context.Context, opts *Options) {
	var late lateWrites
	defer late.close()
	s := newSender(opts, &late)
	var backoff problems.Backoff
	for {
		pause, err := s.round(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			backoff = problems.Backoff{}
		} else {
			pause, s = backoff.Next(), newSender(opts, &late) // Only the disk and the unit know where things stand now.
		}
		o.board.Post(opts.Log, describe(opts, s, err)...)
		if !wake.Sleep(ctx, pause) {
			return
		}
	}
}

// describe words a failure of the whole folder, and each kind of failure of its entries.
func describe(opts *Options, s *sender, err error) (all []admin.Problem) {
	const remedy = "Remove the cause. The files stay in the folder, and are tried again."
	add := func(blocked bool, remedy, format string, args ...any) {
		what := "The outbox of " + opts.Name() + " " + fmt.Sprintf(format, args...) + "."
		all = append(all, admin.Problem{What: what, Remedy: remedy, Blocked: blocked})
	}
	if err != nil {
		add(true, remedy, "cannot use %s: %v", opts.Dir, err)
	}
	if s.refusal != nil {
		add(true, remedy, "is left with %d of the files in %s, starting with %q: %v", len(s.files.list), opts.Dir, s.refused, s.refusal)
	}
	for _, g := range s.scanner.failures.Sorted() {
		add(true, remedy, "cannot look at %s in %s: %v", g.Names(), opts.Dir, g.Err)
	}
	for _, g := range s.failures.Sorted() {
		if errors.Is(g.Err, folder.ErrBeingWritten) {
			add(false, "Have that program close the file.", "waits for %s in %s: %v", g.Names(), opts.Dir, g.Err)
		} else {
			add(true, remedy, "is left with %s in %s: %v", g.Names(), opts.Dir, g.Err)
		}
	}
	return all
}
