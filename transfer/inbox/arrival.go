package inbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/zeebo/blake3"
	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// An arrival is a message on its way into an inbox.
type arrival struct {
	message.Delivery
	header message.Header
	key    string // the same at every delivery of this message, and for no other
	target
	put      queue.PutTime
	order    order // against the file that it would replace
	part     *folder.Part
	landedAs string // below the inbox; empty until it has landed, if it is obsolete, or if a kill lost the name
	err      error
}

// A target is what a message needs of the folder.
type target struct {
	name    string // below the inbox
	size    int64
	replace bool // a file of that name
}

// outcome returns how the audit trail records a message that the inbox is done with.
func (a *arrival) outcome() audit.Event {
	if a.order == older {
		return audit.Superseded
	}
	return audit.Landed
}

func newArrival(d message.Delivery) *arrival {
	a := &arrival{Delivery: d}
	if err := d.Record.Decode(&a.header); err != nil {
		a.err = fault.New(fault.Damaged, "the record cannot be read: %v", err)
	}
	h := &a.header
	a.key = shortDigest(fmt.Appendf(nil, "%q %q %d %q %d %s", h.Origin, h.ID, h.PutAt.UnixMilli(), h.Path, h.Size, h.Hash))
	a.put = queue.PutTime{Origin: h.Origin, ByOrigin: h.PutAt.UnixMilli(), ByAge: time.Now().Add(-d.Age).UnixMilli()}
	return a
}

// aim sets the arrival's target. A group never replaces, as that would remove a folder with whatever lies in it.
func (a *arrival) aim(opts *Options, now time.Time) {
	h := &a.header
	name := folder.Fields{Name: ownName(h), Origin: h.Origin, ID: h.ID, PutAt: h.PutAt}.Expand(opts.Path, now)
	a.target = target{name: name, size: h.Size, replace: opts.Replace && h.Kind != message.Group}
	a.err = folder.CheckName(name)
}

// place gives the flushed part its name, unless a newer put has that.
func (a *arrival) place(log *slog.Logger) (err error) {
	switch {
	case a.replace && a.order == newer:
		err = a.part.Replace(a.name)
		if err == nil {
			a.landedAs = a.name
		}
		return err
	case a.replace && a.order == older:
		log.Info("inbox dropped a file, as a newer put has its name", "name", a.name, "id", a.header.ID)
		return nil
	case a.replace:
		log.Warn("inbox cannot tell which put is newer, and keeps both files; unless this one was redriven, check the clocks",
			"name", a.name, "id", a.header.ID, "origin", a.header.Origin)
	}
	a.landedAs, err = a.part.Place(a.name)
	return err
}

// fill writes the arrival's part. A spooled body is checked against its hash beside the copy, which so stays inside
// the kernel.
func (a *arrival) fill(ctx context.Context, consumer *queue.Consumer) error {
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

// ownName is a file's path, or else the message's name, or else its id.
func ownName(h *message.Header) string { return cmp.Or(h.Path, h.Name, folder.IDName(h.ID)) }
