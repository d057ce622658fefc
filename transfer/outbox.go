package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
)

const (
	outboxBatch      = 256      // files whose puts are under way together
	outboxBatchBytes = 16 << 20 // a batch ends here, so that confirmed files do not linger behind large ones

	minOutboxScan = 50 * time.Millisecond
	maxOutboxScan = 500 * time.Millisecond
)

// PutFile puts one file message. It reads body to io.EOF before it returns, and stores nothing if that fails.
// It calls done once, on any goroutine, when the put is confirmed or has failed.
type PutFile func(ctx context.Context, h *message.Header, body io.Reader, done func(error))

// OutboxOptions says which folder an Outbox empties, and how.
type OutboxOptions struct {
	plan.Outbox
	Queue  string
	Put    PutFile
	Logger *slog.Logger
}

// An Outbox puts the files that appear in a folder, and removes each once its put is confirmed.
//
// A message's id stands for one version of one file. So the node drops the repeat that follows a kill between the
// confirmation and the removal, while a file that is dropped again later is a new message.
type Outbox struct {
	OutboxOptions
	worker
	files map[string]*outgoing // by relative path
}

// outgoing is one version of a file in an outbox.
type outgoing struct {
	name      string
	version   folder.Version
	since     time.Time // when this version was first seen
	marker    string    // the file that declares it ready, under a ready_suffix
	confirmed bool

	err     error // of the last try
	wait    time.Duration
	retryAt time.Time
}

// OpenOutbox starts sending files. It cannot fail: what stands in the way is tried again, and shown by Problems.
func OpenOutbox(opts OutboxOptions) *Outbox {
	o := &Outbox{OutboxOptions: opts}
	o.start(o.run)
	return o
}

func (o *Outbox) run(ctx context.Context) {
	for {
		scanTime, err := o.round(ctx)
		if ctx.Err() != nil {
			return
		}
		o.report(err)
		// Polling also works on network file systems. Its share of a core stays under a fifth, however full the folder.
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(min(o.Settle/4, maxOutboxScan), minOutboxScan, 4*scanTime)):
		}
	}
}

// round scans the folder once, and sends what is ready, oldest first.
func (o *Outbox) round(ctx context.Context) (scanTime time.Duration, err error) {
	dir, err := folder.Open(o.Dir)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	now := time.Now()
	err = o.scan(dir)
	scanTime = time.Since(now)

	var ready []*outgoing
	for _, f := range o.files {
		if o.isReady(f, now) {
			ready = append(ready, f)
		}
	}
	slices.SortFunc(ready, func(a, b *outgoing) int {
		return cmp.Or(cmp.Compare(a.version.ModNanos, b.version.ModNanos), cmp.Compare(a.name, b.name))
	})
	for len(ready) > 0 && ctx.Err() == nil {
		n := o.put(ctx, dir, ready)
		err = cmp.Or(err, o.removeConfirmed(dir, ready[:n]))
		for _, f := range ready[:n] {
			f.wait = min(max(2*f.wait, firstFolderRetry), lastFolderRetry)
			f.retryAt = now.Add(f.wait) // From one moment, so that files which failed together keep their order.
		}
		ready = ready[n:]
	}
	return scanTime, err
}

func (o *Outbox) isReady(f *outgoing, now time.Time) bool {
	switch {
	case now.Before(f.retryAt):
		return false
	case f.confirmed:
		return true
	case o.ReadySuffix != "":
		return f.marker != ""
	}
	return now.Sub(f.since) >= o.Settle
}

// put sends a batch from the front of files, waits for each outcome, and returns the batch's length.
func (o *Outbox) put(ctx context.Context, dir *folder.Folder, files []*outgoing) (n int) {
	var puts sync.WaitGroup
	defer puts.Wait()
	var size int64
	for _, f := range files {
		size += f.version.Size
		if n == outboxBatch || n > 0 && size > outboxBatchBytes {
			break
		}
		n++
		if f.confirmed {
			continue
		}
		source, err := dir.OpenSource(f.name, f.version)
		f.err = err
		if err != nil {
			continue
		}
		puts.Add(1)
		o.Put(ctx, &message.Header{
			Kind: message.File, Priority: uint8(o.Priority), ID: "outbox-" + f.version.ID(f.name), OwnID: true,
			Size: f.version.Size, Path: f.name, ModTime: source.ModTime, Executable: source.Executable,
		}, source, func(err error) {
			f.confirmed, f.err = err == nil, err
			puts.Done()
		})
		source.Close()
	}
	return n
}

func (o *Outbox) removeConfirmed(dir *folder.Folder, files []*outgoing) error {
	// All are checked first, since removing one hard link changes the version of the others.
	files = slices.DeleteFunc(slices.Clone(files), func(f *outgoing) bool {
		return !f.confirmed || !dir.Has(f.name, f.version)
	})
	for _, f := range files {
		f.err = o.remove(dir, f)
		if f.err == nil {
			delete(o.files, f.name)
		} else {
			f.err = fmt.Errorf("it was sent, and cannot be removed: %w", f.err)
		}
	}
	return dir.Sync()
}

// remove takes a file and its marker away in steps, each of which a later scan can go on from.
func (o *Outbox) remove(dir *folder.Folder, f *outgoing) error {
	token := f.version.Token()
	if f.marker != "" {
		marker, err := dir.SetAside(f.marker, markerToken+token)
		if err != nil {
			return err
		}
		f.marker = marker
	}
	aside, err := dir.SetAside(f.name, sentToken+token)
	if err != nil {
		return err
	}
	if err := dir.RemoveAside(aside, token, f.name); err != nil || f.marker == "" {
		return err
	}
	return dir.Remove(f.marker)
}

// report turns a failure of the folder, or else of its files, into the outbox's problem.
func (o *Outbox) report(err error) {
	var first *outgoing
	stuck := 0
	for _, f := range o.files {
		if f.err == nil || errors.Is(f.err, folder.ErrChanged) || errors.Is(f.err, fs.ErrNotExist) {
			continue
		}
		stuck++
		if first == nil || f.name < first.name {
			first = f
		}
	}
	p := &admin.Problem{Remedy: "Remove the cause. The files stay in the folder, and are tried again.", Blocked: true}
	switch {
	case err != nil:
		p.What = fmt.Sprintf("The outbox of %s cannot use %s: %v.", o.Queue, o.Dir, err)
	case first != nil:
		p.What = fmt.Sprintf("The outbox of %s is left with %d of the files in %s, such as %q: %v.",
			o.Queue, stuck, o.Dir, first.name, first.err)
	default:
		p = nil
	}
	if o.problem.Swap(p) == nil && p != nil {
		o.Logger.Warn("outbox is blocked", "queue", o.Queue, "problem", p.What)
	}
}
