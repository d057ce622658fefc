package copying

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	pb "go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/peers"
	"github.com/postroad-mq/postroad/internal/spool"
)

const (
	pieceBytes = 256 << 10
	// parallelBodies is how many bodies of one message or page are fetched at once.
	parallelBodies = 4
)

// A bodyAnswer precedes the bytes of a body.
type bodyAnswer struct {
	Has  bool  `json:"has"`
	Size int64 `json:"size"`
	// Removed says that no key claims the body, as of the entry that was asked for or a later one.
	Removed bool `json:"removed"`
}

func bodyOf(r request) (b data.Body) {
	b.Unit = r.Unit
	copy(b.Hash[:], r.Key)
	return b
}

func (c *Copier) serveBody(conn *peers.Conn, r request) error {
	b, applied := bodyOf(r), c.data.Applied()
	u, upToDate := c.data.Find(b.Unit), c.Whole() && applied >= r.Index
	if u == nil {
		return peers.Send(conn, bodyAnswer{Removed: upToDate})
	}
	f, err := os.Open(u.Spool.Path(b.Hash))
	if errors.Is(err, fs.ErrNotExist) {
		return peers.Send(conn, bodyAnswer{Removed: upToDate && !u.Claims(b.Hash) || c.logRemoves(b, max(applied, r.Index))})
	} else if err != nil {
		return err
	}
	defer f.Close()
	pin := u.Spool.Pin(b.Hash)
	if pin == nil {
		return errors.New("the body has just been removed")
	}
	defer pin.Release()
	if err := peers.Send(conn, bodyAnswer{Has: true, Size: pin.Size}); err != nil {
		return err
	}
	buf := make([]byte, min(pieceBytes, pin.Size))
	for at := r.Start; at < pin.Size; at += pieceBytes {
		piece := buf[:min(pieceBytes, pin.Size-at)]
		if _, err := f.ReadAt(piece, at); err != nil {
			return err
		}
		if err := conn.WritePiece(piece); err != nil {
			return err
		}
	}
	return nil
}

// logRemoves reports whether the log removes a body after an entry. A replica that has started again no longer knows
// how far it had applied, and a leader learns that only once a follower has taken the entries that it lacks.
func (c *Copier) logRemoves(b data.Body, after uint64) bool {
	for index := c.entries.Last(); index > after; index-- {
		if e, err := c.entries.Entry(index); err == nil && data.Removes(e, b) {
			return true
		}
	}
	return false
}

// Admit returns nil once the entries that a leader has sent may be stored.
func (c *Copier) Admit(ctx context.Context, leader string, entries []*pb.Entry) error {
	var fetches errgroup.Group
	fetches.SetLimit(parallelBodies)
	for _, e := range entries {
		if e.GetIndex() <= c.data.Applied() {
			continue
		}
		c.data.Hold(e)
		for _, b := range data.BodiesOf(e) {
			fetches.Go(func() error {
				pin, err := c.obtain(ctx, b, e.GetIndex(), c.sources(leader))
				pin.Release()
				c.forgetEarly(b)
				return err
			})
		}
	}
	return fetches.Wait()
}

// obtain pins a body that an entry claims, and fetches it first if need be. With no error, a nil pin means that the
// body cannot be had: it has been removed since that entry, or every source has lost it.
func (c *Copier) obtain(ctx context.Context, b data.Body, index uint64, sources []string) (*spool.Pin, error) {
	u, err := c.data.Unit(b.Unit)
	if err != nil {
		return nil, err
	}
	done, err := c.awaitTurn(ctx, b)
	if err != nil {
		return nil, err
	}
	defer done()
	if pin := u.Spool.Pin(b.Hash); pin != nil {
		return pin, nil
	}
	var unknown error
	for _, name := range sources {
		pin, removed, err := c.fetch(ctx, name, u, b, index)
		if pin != nil || removed {
			return pin, nil
		} else if err != nil {
			unknown = fmt.Errorf("fetch a body from replica %s: %w", name, err)
		}
	}
	return nil, unknown
}

// awaitTurn lets one goroutine at a time fetch a body.
func (c *Copier) awaitTurn(ctx context.Context, b data.Body) (done func(), err error) {
	for {
		c.mu.Lock()
		other := c.fetching[b]
		if other == nil {
			ended := make(chan struct{})
			c.fetching[b] = ended
			c.mu.Unlock()
			return func() {
				c.mu.Lock()
				defer c.mu.Unlock()
				delete(c.fetching, b)
				close(ended)
			}, nil
		}
		c.mu.Unlock()
		select {
		case <-other:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// fetch returns neither a pin nor an error if the replica's copy is missing or damaged.
func (c *Copier) fetch(ctx context.Context, name string, u *data.Unit, b data.Body, index uint64) (pin *spool.Pin, removed bool, err error) {
	part, err := u.Spool.Part(spool.Replica, b.Hash.String())
	if err != nil {
		return nil, false, err
	}
	defer part.Suspend() // unless it has ended otherwise
	start := part.Have().Prefix()
	conn, err := c.ask(ctx, name, bodyService, request{Unit: b.Unit, Key: b.Hash[:], Index: index, Start: start})
	if err != nil {
		return nil, false, err
	}
	defer conn.Close()
	answer, err := peers.Receive[bodyAnswer](conn, peers.Timeout)
	if answer.Removed {
		part.Discard()
	}
	if err != nil || !answer.Has {
		return nil, answer.Removed, err
	}
	if err := receive(conn, part, start, answer.Size); err != nil {
		return nil, false, err
	}
	pin, err = part.Finish(answer.Size, b.Hash)
	if errors.Is(err, spool.ErrMismatch) && start == 0 { // else the fault may lie in what was here before
		c.log.Warn("another replica's copy of a body is damaged", "other", name, "unit", b.Unit, "hash", b.Hash)
		return nil, false, nil
	}
	return pin, false, err
}

func receive(conn *peers.Conn, to io.WriterAt, start, size int64) error {
	buf := make([]byte, min(pieceBytes, max(size, 0)))
	for at := start; at < size; at += pieceBytes {
		piece := buf[:min(pieceBytes, size-at)]
		if err := conn.ReadPiece(piece); err != nil {
			return err
		}
		if _, err := to.WriteAt(piece, at); err != nil {
			return err
		}
	}
	return nil
}
