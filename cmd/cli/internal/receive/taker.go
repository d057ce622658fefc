package receive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
)

const (
	// A batch is written out, and then settled, when it reaches one of these or no further message is at hand.
	batchMessages = 512
	batchBytes    = 1 << 20
	batchTime     = 100 * time.Millisecond
	// A group is held back up to these sizes, so that it is printed only once it has arrived whole.
	heldMembers = 65536
	heldBytes   = 32 << 20

	// redeliveryWait is the least wait for a message whose download was cut, as it returns only after a backoff.
	redeliveryWait = 15 * time.Second
	// maxCutOffs is how many downloads in a row may fail, unless the command waits for ever.
	maxCutOffs = 5
)

// A taker prints or runs what a receiver delivers. It settles a message only after its output is written.
type taker struct {
	tty *terminal.Terminal
	takeOptions
	client *client.Client
	missed func() int64 // nil, except for a subscription

	dir     *folder.Folder // opened for the first file
	batch   []output
	held    []*client.Delivery // to settle once the batch is written
	size    int64
	started time.Time
	text    bytes.Buffer

	taken, failed  int
	reportedMissed int64
	unconfirmed    bool // acknowledgements are under way
}

// An output is a message, or a group's member, that waits to be written.
type output struct {
	*client.Delivery
	whole *client.Delivery // itself, or its group
	part  *folder.Part     // a file's content
	name  string           // where the file landed, below --out
	path  string           // the same, as printed
}

func newTaker(tty *terminal.Terminal, c *client.Client, o takeOptions, missed func() int64) *taker {
	return &taker{tty: tty, takeOptions: o, client: c, missed: missed}
}

func (t *taker) run(ctx context.Context, r *client.Receiver) error {
	err := t.finish(ctx, t.receive(ctx, r))
	switch {
	case err != nil:
		return err
	case t.taken == 0 && t.count > 0:
		return exit.Errorf(exit.Fewer, "no message%s", t.waitHint(ctx))
	case t.taken < t.count:
		return exit.Errorf(exit.Fewer, "got %d of %d messages%s", t.taken, t.count, t.waitHint(ctx))
	}
	return nil
}

func (t *taker) waitHint(ctx context.Context) string {
	switch {
	case ctx.Err() != nil:
		return " before the interruption"
	case t.wait == 0:
		return "; add --wait 30s to wait for more"
	}
	return fmt.Sprintf(" after waiting %s", t.wait)
}

// finish writes what is left, and waits for the node to confirm every acknowledgement.
func (t *taker) finish(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = nil
	}
	ctx, cancel := command.WithGrace(ctx)
	defer cancel()
	err = cmp.Or(err, t.flush(ctx))
	if t.unconfirmed {
		err = cmp.Or(err, t.confirm(ctx))
	}
	if t.dir != nil {
		t.dir.Close()
	}
	if err == nil && t.failed > 0 {
		err = fmt.Errorf("%s could not be handled", terminal.Plural(t.failed, "message"))
	}
	return err
}

func (t *taker) confirm(ctx context.Context) error {
	t.unconfirmed = false
	err := t.client.Flush(ctx)
	if err == nil {
		return nil
	}
	code := exit.Failed
	if errors.Is(err, client.ErrUnreachable) || errors.Is(err, client.ErrUnknown) {
		code = exit.Unreachable
	}
	return exit.Errorf(code, "not every acknowledgement was confirmed, so some messages may come again: %w", err)
}

func (t *taker) receive(ctx context.Context, r *client.Receiver) error {
	for wait, cutOffs := t.wait, 0; t.count == 0 || t.taken < t.count; {
		if err := ctx.Err(); err != nil {
			return err
		}
		if r.Buffered() == 0 || len(t.held) >= batchMessages || t.size >= batchBytes || t.isOverdue() {
			if err := t.flush(ctx); err != nil {
				return err
			}
		}
		d, err := t.next(ctx, r, wait)
		t.reportMissed()
		if errors.Is(err, client.ErrNoMessage) {
			return nil
		} else if err != nil {
			return err
		}
		err = t.take(ctx, d)
		switch {
		case err == nil:
			wait, cutOffs = t.wait, 0
			continue
		case !errors.Is(err, client.ErrLeaseLost):
			return err
		case wait != forever:
			wait, cutOffs = max(t.wait, redeliveryWait), cutOffs+1
		}
		if cutOffs == maxCutOffs {
			return fmt.Errorf("%d downloads in a row were cut off, and their messages stay in the queue: %w", cutOffs, err)
		}
		t.tty.Notef("%s was cut off, and is taken up again: %v", d.ID, err)
	}
	return nil
}

// isOverdue looks at the clock only for files, which unlike bytes can be slow to take.
func (t *taker) isOverdue() bool {
	return t.dir != nil && len(t.held) > 0 && time.Since(t.started) > batchTime
}

func (t *taker) next(ctx context.Context, r *client.Receiver, wait time.Duration) (*client.Delivery, error) {
	if wait == forever {
		return r.Receive(ctx)
	}
	if wait > 0 && r.Buffered() == 0 {
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		if d, err := r.Receive(waiting); !errors.Is(err, context.DeadlineExceeded) {
			return d, err
		}
	}
	d, err := r.TryReceive(ctx)
	if errors.Is(err, client.ErrNoMessage) && t.unconfirmed {
		// On an ordered queue, the next message is free only once the last is acknowledged.
		if err := t.confirm(ctx); err != nil {
			return nil, err
		}
		return r.TryReceive(ctx)
	}
	return d, err
}

func (t *taker) reportMissed() {
	if t.missed == nil {
		return
	}
	if missed := t.missed(); missed > t.reportedMissed {
		t.tty.Notef("missed %s, which retention removed first", terminal.Plural(missed-t.reportedMissed, "publication"))
		t.reportedMissed = missed
	}
}

// take adds a message or a whole group to the batch, or with --exec deals with it at once.
func (t *taker) take(ctx context.Context, d *client.Delivery) error {
	if d.IsGroup() || d.File != nil && d.Size > batchBytes {
		// What is held should not wait behind a download.
		if err := t.flush(ctx); err != nil {
			return err
		}
	}
	if t.exec != "" {
		d.KeepAlive()
	}
	if len(t.held) == 0 {
		t.started = time.Now()
	}
	before := len(t.batch)
	err := t.addAll(ctx, d)
	switch failure, ours := errors.AsType[*messageFailure](err); {
	case err == nil:
		t.held = append(t.held, d)
	case ours:
		t.discard(min(before, len(t.batch)))
		if err := t.returnForRetry(ctx, d, failure); err != nil {
			return err
		}
	default:
		t.discard(min(before, len(t.batch)))
		ctx, cancel := command.WithGrace(ctx)
		defer cancel()
		_ = d.Release(ctx) // If this fails too, the lease's end returns the message.
		return err
	}
	t.taken++
	if d.IsGroup() {
		t.taken += d.Group.Count - 1
	}
	return nil
}

// A messageFailure concerns one message, which goes back for a retry while the others go on.
type messageFailure struct{ error }

func (t *taker) returnForRetry(ctx context.Context, d *client.Delivery, why error) error {
	t.failed++
	t.tty.Notef("%s: %v", d.ID, why)
	ctx, cancel := command.WithGrace(ctx)
	defer cancel()
	return d.Nack(ctx, why.Error())
}

func (t *taker) addAll(ctx context.Context, d *client.Delivery) error {
	if !d.IsGroup() {
		if err := t.add(ctx, d, d); err != nil || t.exec == "" {
			return err
		}
		return t.write(ctx)
	}
	for member, err := range d.Members(ctx) {
		if err == nil {
			err = t.add(ctx, member, d)
		}
		if err == nil && (len(t.batch) >= heldMembers || t.size >= heldBytes) {
			d.KeepAlive()
			err = t.write(ctx)
		}
		if err != nil {
			return err
		}
	}
	d.KeepAlive()
	return t.write(ctx)
}

func (t *taker) add(ctx context.Context, d, whole *client.Delivery) (err error) {
	o := output{Delivery: d, whole: whole}
	if d.File != nil && !t.leaveFile {
		o.part, err = t.download(ctx, d)
		if err != nil {
			return err
		}
	}
	t.batch, t.size = append(t.batch, o), t.size+int64(len(d.Body))
	return nil
}

// discard drops the batch from an index on, with the files that have not landed.
func (t *taker) discard(from int) {
	for _, o := range t.batch[from:] {
		if o.part != nil && o.path == "" {
			_ = o.part.Discard() // The failure that led here is the one to report.
		}
	}
	clear(t.batch[from:])
	t.batch = t.batch[:from]
	if from == 0 {
		t.size = 0
	}
}

// flush writes the batch and settles its messages.
func (t *taker) flush(ctx context.Context) error {
	if len(t.held) == 0 {
		return nil
	}
	// The reader of standard output may be slow, and the leases must outlast it.
	var renewing sync.WaitGroup
	held := append([]*client.Delivery(nil), t.held...)
	renewing.Add(1)
	slow := time.AfterFunc(batchTime, func() {
		defer renewing.Done()
		for _, d := range held {
			d.KeepAlive()
		}
	})
	err := t.write(ctx)
	if !slow.Stop() {
		renewing.Wait()
	}
	ctx, cancel := command.WithGrace(ctx)
	defer cancel()
	written := err == nil
	for _, d := range t.held {
		switch {
		case !written:
			_ = d.Release(ctx) // If this fails too, the lease's end returns the message.
		case t.outcome == message.Nack:
			err = cmp.Or(err, d.Nack(ctx, "returned with get --nack"))
		case t.outcome == message.Reject:
			err = cmp.Or(err, d.Reject(ctx, "with get --reject"))
		default:
			d.AckAsync()
			t.unconfirmed = true
		}
	}
	t.held = t.held[:0]
	return err
}

// write lands the batch's files, and prints it or runs the command for each message.
func (t *taker) write(ctx context.Context) error {
	defer t.discard(0)
	if err := t.landFiles(ctx); err != nil {
		return err
	}
	if t.exec != "" {
		return t.runCommands(ctx)
	}
	t.text.Reset()
	for _, o := range t.batch {
		if err := t.format(o); err != nil {
			return err
		}
	}
	_, err := t.text.WriteTo(t.tty.Stdout)
	return err
}

func (t *taker) format(o output) error {
	if t.tty.JSON {
		return terminal.PrintJSON(&t.text, o.view())
	}
	if o.Queue == "" {
		t.text.WriteString(o.Topic)
		t.text.WriteString(": ")
	}
	if o.File != nil {
		t.text.WriteString(terminal.Escape(cmp.Or(o.path, o.File.Name)))
	} else {
		t.text.Write(o.Body)
	}
	return t.text.WriteByte('\n')
}

func (o output) view() message.View {
	v := message.View{
		ID: o.ID, Origin: o.Origin, Queue: o.Queue, Topic: o.Topic, Priority: o.Priority, Persistent: !o.Transient,
		PutAt: o.PutAt.UTC(), Size: o.Size, Attempts: o.Attempts, Key: o.Key, Name: o.Name, Type: o.Type,
		Producer: o.Producer, Headers: o.Headers, ReplyTo: o.ReplyTo, CorrelationID: o.CorrelationID, SenderID: o.SenderID,
		TTLSeconds: o.TTL.Seconds(),
	}
	if o.File != nil {
		v.File = &message.FileView{Name: o.File.Name, Size: o.Size, BLAKE3: o.File.BLAKE3, Path: o.path}
		v.SetBody([]byte(cmp.Or(o.path, o.File.Name)))
	} else {
		v.SetBody(o.Body)
	}
	if o.Group != nil {
		v.Group = &message.GroupView{ID: o.Group.ID, Index: o.Group.Index, Count: o.Group.Count}
	}
	if o.Dead != nil {
		v.Dead = &message.DeadView{Reason: o.Dead.Reason, Queue: o.Dead.Queue}
	}
	v.SetExact()
	return v
}
