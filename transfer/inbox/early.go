package inbox

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/transfer"
)

const (
	minEarlyBytes = 8 << 20 // a smaller file is copied in no time
	maxExpected   = 64
	earlyChunk    = 1 << 20
	// keepEarlyCopy is how long a finished copy waits for its message.
	keepEarlyCopy = 10 * time.Second
)

// An earlyCopier copies one file at a time while it arrives, so that it can land as soon as its last byte has. That
// only saves time: if anything goes wrong the copy is dropped, and the file is copied from the spool as usual.
type earlyCopier struct {
	location folder.Location
	tokens   tokens
	log      *slog.Logger
	expected chan transfer.Expected
	current  atomic.Pointer[earlyCopy]
}

type earlyCopy struct {
	header *message.Header
	source *spool.Follower
	token  chan string // yields the token of the whole copy, or is closed
}

func newEarlyCopier(location folder.Location, tokens tokens, log *slog.Logger) *earlyCopier {
	return &earlyCopier{location: location, tokens: tokens, log: log, expected: make(chan transfer.Expected, maxExpected)}
}

func (c *earlyCopier) expect(e transfer.Expected) {
	if e.Header.Kind != message.Group && e.Header.Size >= minEarlyBytes {
		select {
		case c.expected <- e:
		default:
		}
	}
}

func (c *earlyCopier) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-c.expected:
			// The spool may share the disk, and the rest of the body comes first.
			if free, err := durable.FreeDisk(c.location.Dir); err != nil || free/4 < e.Header.Size {
				continue
			}
			if source := e.Spool.Follow(e.Peer, e.Header.Hash.String()); source != nil { // else it has come and gone
				c.note(c.offer(ctx, &earlyCopy{&e.Header, source, make(chan string)}))
				source.Close()
			}
		}
	}
}

func (c *earlyCopier) note(err error) {
	if err != nil {
		c.log.Debug("inbox dropped an early copy", "dir", c.location.Dir, "error", err)
	}
}

// offer makes a copy, and keeps it for a while for take.
func (c *earlyCopier) offer(ctx context.Context, early *earlyCopy) error {
	dir, err := c.location.Open()
	if err != nil {
		return err
	}
	defer dir.Close()
	c.current.Store(early)
	defer c.current.Store(nil)
	defer close(early.token)
	token := c.tokens.next()
	err = early.fill(ctx, dir, token, c.location.FileMode != 0)
	if err == nil {
		select {
		case early.token <- token:
			return nil
		case <-ctx.Done():
		case <-time.After(keepEarlyCopy):
		}
	}
	return errors.Join(err, dir.Part(token).Discard())
}

// fill copies the body. With private, the file gets the folder's mode only when it is taken.
func (e *earlyCopy) fill(ctx context.Context, dir *folder.Folder, token string, private bool) error {
	buf, attrs := make([]byte, earlyChunk), folder.Attributes{Executable: e.header.Executable, Private: private}
	for at := int64(0); at < e.header.Size; at += earlyChunk {
		chunk := buf[:min(earlyChunk, e.header.Size-at)]
		if err := e.source.ReadAt(ctx, chunk, at); err != nil {
			return err
		}
		if err := dir.Part(token).Write(ctx, at, bytes.NewReader(chunk), attrs); err != nil {
			return err
		}
		e.source.Uncache(at)
	}
	return e.source.Wait(ctx)
}

// take returns a part that already holds a message's body, or nil. That is of the very bytes whose hash the spool has
// just checked.
func (c *earlyCopier) take(ctx context.Context, dir *folder.Folder, want *message.Header) *folder.Part {
	early := c.current.Load()
	if early == nil || !want.Spooled || want.Kind == message.Group || !early.source.Finished() ||
		early.header.Hash != want.Hash || early.header.Size != want.Size || early.header.Executable != want.Executable {
		return nil
	}
	token, ok := <-early.token
	if !ok {
		return nil
	}
	part := dir.Part(token)
	if err := part.Write(ctx, want.Size, bytes.NewReader(nil), attributes(want)); err != nil {
		c.note(errors.Join(err, part.Discard()))
		return nil
	}
	return part
}
