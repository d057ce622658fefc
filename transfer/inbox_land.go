package transfer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/zeebo/blake3"
	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
)

// An arrival is a message on its way into an inbox.
type arrival struct {
	message.Delivery
	header message.Header
	key    string // the same at every delivery of this message, and for no other
	name   string // below the inbox
	part   *folder.Part
	err    error
}

func newArrivals(deliveries []message.Delivery) []*arrival {
	batch := make([]*arrival, len(deliveries))
	for i, d := range deliveries {
		a := &arrival{Delivery: d}
		if err := d.Record.Decode(&a.header); err != nil {
			a.err = fault.New(fault.Damaged, "the record cannot be read: %v", err)
		}
		h := &a.header
		a.key = shortDigest(fmt.Appendf(nil, "%q %q %d %q %d %s", h.Origin, h.ID, h.PutAt.UnixMilli(), h.Path, h.Size, h.Hash))
		batch[i] = a
	}
	return batch
}

// land writes a batch into the folder. A failure of one message is left in its err; one of all is returned.
func (in *Inbox) land(ctx context.Context, consumer Consumer, batch []*arrival) error {
	// Opened afresh, since an application may replace the whole folder.
	dir, err := folder.Open(in.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	var staged []*arrival
	var parts []*folder.Part
	for _, a := range batch {
		if a.err != nil || in.journal.has(a) {
			continue
		}
		a.name = inboxName(in.Path, &a.header, time.Now())
		a.err = folder.CheckName(a.name)
		if a.err != nil {
			continue
		}
		if !in.takeCopy(ctx, dir, a) {
			a.part = dir.Part(in.newToken())
			a.err = a.stage(ctx, consumer)
			if a.err != nil {
				err = errors.Join(err, a.part.Discard())
				continue
			}
		}
		staged, parts = append(staged, a), append(parts, a.part)
	}
	if err := errors.Join(err, dir.Flush(parts...)); err != nil {
		return err
	}
	if err := in.journal.add(in.Dir, staged); err != nil {
		return err
	}
	var unplaced []*arrival
	for _, a := range staged {
		_, a.err = a.part.Place(a.name)
		if a.err != nil {
			unplaced = append(unplaced, a)
		}
	}
	// In this order: an entry whose part is gone means that the message has landed.
	if err := errors.Join(dir.Sync(), in.journal.withdraw(unplaced)); err != nil {
		return err
	}
	for _, a := range unplaced {
		err = errors.Join(err, a.part.Discard())
	}
	return err
}

func (in *Inbox) newToken() string { return in.owner + "-" + strings.ToLower(rand.Text()[:16]) }

// stage fills the arrival's part. A spooled body is checked against its hash beside the copy, which so stays inside
// the kernel.
func (a *arrival) stage(ctx context.Context, consumer Consumer) error {
	if !a.header.Spooled {
		return a.write(ctx, bytes.NewReader(a.Record.Body()))
	}
	tasks, ctx := errgroup.WithContext(ctx)
	for _, task := range []func(context.Context, io.Reader) error{a.write, a.verify} {
		tasks.Go(func() error {
			body, err := consumer.Open(a.Tag)
			if err != nil {
				return err
			}
			defer body.Close()
			return task(ctx, body)
		})
	}
	return tasks.Wait()
}

func (a *arrival) write(ctx context.Context, body io.Reader) error {
	if a.header.Kind != message.Group {
		return a.part.Write(ctx, 0, body, attributes(&a.header))
	}
	members := message.NewGroupReader(&a.header, body)
	for {
		h, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if h.Name == a.header.Name {
			h.Name = "" // It is the group's, and names the folder.
		}
		if err := a.part.Add(ctx, ownName(&h), members, attributes(&h)); err != nil {
			return err
		}
	}
}

func (a *arrival) verify(ctx context.Context, body io.Reader) error {
	hash, buf := blake3.New(), make([]byte, 256<<10)
	for n := int64(1); n > 0; {
		var err error
		n, err = io.CopyBuffer(hash, io.LimitReader(body, 8<<20), buf)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	if message.Hash(hash.Sum(nil)) != a.header.Hash {
		return fault.New(fault.Damaged, "the stored body does not match its hash").
			WithRemedy("check the node's disk, and send it again")
	}
	return nil
}

func attributes(h *message.Header) folder.Attributes {
	return folder.Attributes{ModTime: h.ModTime, Executable: h.Executable}
}

// inboxName fills in an inbox's path template. What is filled in is not searched for further placeholders.
func inboxName(template string, h *message.Header, now time.Time) string {
	if template == "{name}" || template == "" {
		return ownName(h)
	}
	return strings.NewReplacer(
		"{name}", ownName(h), "{origin}", h.Origin, "{date}", now.Format(time.DateOnly), "{id}", idName(h),
	).Replace(template)
}

// ownName is a file's path, or else the message's name, or else its id.
func ownName(h *message.Header) string { return cmp.Or(h.Path, h.Name, idName(h)) }

func idName(h *message.Header) string { return strings.ReplaceAll(h.ID, "/", "_") }
