package transfer

import (
	"bytes"
	"context"
	"time"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/internal/store"
)

const (
	minAheadBytes = 8 << 20 // a smaller file is copied in no time
	maxExpected   = 64
	aheadChunk    = 1 << 20
	// keepAhead is how long a finished copy waits for its message.
	keepAhead = 10 * time.Second
)

// An Expected is a message whose body has just been given a part in a spool, for a peer to fill.
type Expected struct {
	Header message.Header
	Peer   string
	Spool  *spool.Spool
}

// A headStart is a copy of one file that is made while the file arrives, so that it can land as soon as its last byte
// has. It only saves time: if anything goes wrong it is dropped, and the file is copied from the spool as usual.
type headStart struct {
	header *message.Header
	source *spool.Follower
	token  chan string // yields the token of the whole copy, or is closed
}

// Expect tells the inbox of a message that is on its way to its queue. It does not block.
func (in *Inbox) Expect(e Expected) {
	if e.Header.Kind != message.Group && e.Header.Size >= minAheadBytes {
		select {
		case in.expected <- e:
		default:
		}
	}
}

func (in *Inbox) runAhead(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-in.expected:
			// The spool may share the disk, and the rest of the body comes first.
			if free, err := store.FreeDisk(in.Dir); err != nil || free/4 < e.Header.Size {
				continue
			}
			if source := e.Spool.Follow(e.Peer, e.Header.Hash.String()); source != nil { // else it has come and gone
				in.offerCopy(ctx, &headStart{&e.Header, source, make(chan string)})
				source.Close()
			}
		}
	}
}

func (in *Inbox) offerCopy(ctx context.Context, h *headStart) {
	dir, err := folder.Open(in.Dir)
	if err != nil {
		return
	}
	defer dir.Close()
	in.ahead.Store(h)
	defer in.ahead.Store(nil)
	defer close(h.token)
	token := in.newToken()
	if h.copy(ctx, dir, token) == nil {
		select {
		case h.token <- token:
			return
		case <-ctx.Done():
		case <-time.After(keepAhead):
		}
	}
	_ = dir.Part(token).Discard() // otherwise the next start does
}

func (h *headStart) copy(ctx context.Context, dir *folder.Folder, token string) error {
	buf, attrs := make([]byte, aheadChunk), folder.Attributes{Executable: h.header.Executable}
	for at := int64(0); at < h.header.Size; at += aheadChunk {
		chunk := buf[:min(aheadChunk, h.header.Size-at)]
		if err := h.source.ReadAt(ctx, chunk, at); err != nil {
			return err
		}
		if err := dir.Part(token).Write(ctx, at, bytes.NewReader(chunk), attrs); err != nil {
			return err
		}
	}
	return h.source.Wait(ctx)
}

// takeCopy gives the arrival a part that already holds its body, if there is one. That is of the very bytes whose
// hash the spool has just checked.
func (in *Inbox) takeCopy(ctx context.Context, dir *folder.Folder, a *arrival) bool {
	h, want := in.ahead.Load(), &a.header
	if h == nil || !want.Spooled || want.Kind == message.Group || !h.source.Finished() ||
		h.header.Hash != want.Hash || h.header.Size != want.Size || h.header.Executable != want.Executable {
		return false
	}
	token, ok := <-h.token
	if !ok {
		return false
	}
	a.part = dir.Part(token)
	if err := a.part.Write(ctx, want.Size, bytes.NewReader(nil), attributes(want)); err != nil {
		_ = a.part.Discard() // otherwise the next start does
		return false
	}
	return true
}
