package versions

import (
	"bufio"
	"container/list"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/channel/internal/delta"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
)

// maxDeltaPercent is the size, against its target, past which a delta is given up.
const maxDeltaPercent = 90

// A Delta is a body that turns Base into another. The zero value means that there is none.
type Delta struct {
	Base, Hash message.Hash
	Size       int64
}

type pair struct{ base, target message.Hash }

// A madeDelta is the outcome for one pair. Its Delta is zero if there was no gain.
type madeDelta struct {
	Delta
	pair   pair
	madeAt time.Time
}

func (c *Cache) deltaPath(p pair) string {
	return filepath.Join(c.dir, fmt.Sprintf("delta-%x-%x", p.base[:16], p.target[:16]))
}

func (c *Cache) removeDelta(e *list.Element) {
	d := c.deltas.Remove(e).(*madeDelta)
	delete(c.byPair, d.pair)
	c.bytes -= d.Size
	c.note(os.Remove(c.deltaPath(d.pair)))
}

// OpenDelta opens the delta that Make has returned for a target. It fails if that has been removed since.
func (c *Cache) OpenDelta(d Delta, target message.Hash) (*os.File, error) {
	return os.Open(c.deltaPath(pair{d.Base, target}))
}

// Make returns the delta to a body of the spool, from the first of the bases that this node has. Each is made once,
// however many ask for it. Without a base, or without gain, it returns the zero Delta.
func (c *Cache) Make(ctx context.Context, s *spool.Spool, target message.Hash, bases []message.Hash) Delta {
	for _, hash := range bases {
		p := pair{hash, target}
		if made, ok := c.made(p); ok {
			return made
		}
		// A base moves from the spool to the cache when its message is acknowledged, so it is sought in that order.
		base, err := os.Open(s.Path(hash))
		if err != nil {
			base, err = c.open(hash)
		}
		if err != nil {
			continue
		}
		made, err := c.makeOnce(ctx, p, base, s.Path(target))
		if ctx.Err() == nil {
			c.note(err)
		}
		c.note(base.Close())
		return made
	}
	return Delta{}
}

// made returns the outcome for a pair, if that is known and its file is still there.
func (c *Cache) made(p pair) (Delta, bool) {
	c.lock()
	defer c.mu.Unlock()
	e := c.byPair[p]
	if e == nil {
		return Delta{}, false
	}
	d := e.Value.(*madeDelta).Delta
	if _, err := os.Stat(c.deltaPath(p)); err != nil && d.Size > 0 {
		c.removeDelta(e)
		return Delta{}, false
	}
	return d, true
}

func (c *Cache) makeOnce(ctx context.Context, p pair, base *os.File, targetPath string) (Delta, error) {
	end, err := c.work.begin(ctx, p.target)
	if err != nil {
		return Delta{}, err
	}
	defer end()
	if made, ok := c.made(p); ok {
		return made, nil
	}
	made, err := c.write(ctx, p, base, targetPath)
	if err != nil {
		c.note(os.Remove(c.deltaPath(p)))
		if !errors.Is(err, delta.ErrNoGain) {
			return Delta{}, err
		}
	}
	c.addDelta(p, made)
	return made, nil
}

// addDelta records the outcome for a pair that has none. The caller has the target's turn.
func (c *Cache) addDelta(p pair, d Delta) {
	c.lock()
	defer c.mu.Unlock()
	c.byPair[p] = c.deltas.PushBack(&madeDelta{d, p, time.Now()})
	c.bytes += d.Size
	c.trim(time.Now())
}

// keepDelta keeps a delta that has given its target, so that a relay passes it on and need not make it again.
func (c *Cache) keepDelta(d Delta, target message.Hash, path string) {
	p := pair{d.Base, target}
	if _, ok := c.made(p); ok {
		return
	}
	if err := os.Link(path, c.deltaPath(p)); err != nil {
		c.note(err)
		return
	}
	c.addDelta(p, d)
}

func (c *Cache) write(ctx context.Context, p pair, baseFile *os.File, targetPath string) (Delta, error) {
	targetFile, err := os.Open(targetPath)
	if err != nil {
		return Delta{}, err
	}
	defer targetFile.Close()
	base, errBase := sized(baseFile)
	target, errTarget := sized(targetFile)
	if err := errors.Join(errBase, errTarget, os.MkdirAll(c.dir, 0o700)); err != nil {
		return Delta{}, err
	}
	file, err := os.OpenFile(c.deltaPath(p), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return Delta{}, err
	}
	hasher := blake3.New()
	out := &limitedWriter{to: io.MultiWriter(file, hasher), limit: min(target.Size()/100*maxDeltaPercent, c.freeBytes()/diskShare)}
	if err := errors.Join(delta.Make(ctx, out, base, target), file.Close()); err != nil {
		return Delta{}, err
	}
	return Delta{Base: p.base, Hash: message.Hash(hasher.Sum(nil)), Size: out.written}, nil
}

func sized(file *os.File) (delta.File, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}

// A limitedWriter gives a delta up once it is too large.
type limitedWriter struct {
	to             io.Writer
	limit, written int64
}

func (w *limitedWriter) Write(b []byte) (int, error) {
	w.written += int64(len(b))
	if w.written > w.limit {
		return 0, delta.ErrNoGain
	}
	return w.to.Write(b)
}

// Apply builds the body of a message in a spool, from a delta that peer has sent there, and checks its hash. It reports
// whether it built the body, or found that another had. A base that gives the wrong body is removed.
func (c *Cache) Apply(ctx context.Context, s *spool.Spool, peer string, d Delta, h *message.Header) (pin *spool.Pin, built bool, err error) {
	end, err := c.work.begin(ctx, h.Hash)
	if err != nil {
		return nil, false, err
	}
	defer end()
	if pin := s.Pin(h.Hash); pin != nil {
		return pin, false, nil
	}
	part, err := s.Part(peer, "rebuilt/"+rand.Text())
	if err != nil {
		return nil, false, err
	}
	defer part.Discard() // unless it is finished
	err = c.applyTo(ctx, io.NewOffsetWriter(part, 0), d.Base, s.Path(d.Hash), h.Size)
	if err == nil {
		pin, err = part.Finish(h.Size, h.Hash)
	}
	if errors.Is(err, spool.ErrMismatch) || errors.Is(err, delta.ErrMalformed) {
		c.forget(d.Base)
		err = fmt.Errorf("the earlier version at this node is probably damaged, and was removed: %w", err)
	}
	if err != nil {
		return nil, false, err
	}
	c.keepDelta(d, h.Hash, s.Path(d.Hash))
	return pin, true, nil
}

func (c *Cache) applyTo(ctx context.Context, out io.Writer, baseHash message.Hash, deltaPath string, size int64) error {
	baseFile, err := c.open(baseHash)
	if err != nil {
		return err
	}
	defer baseFile.Close()
	base, err := sized(baseFile)
	if err != nil {
		return err
	}
	deltaFile, err := os.Open(deltaPath)
	if err != nil {
		return err
	}
	defer deltaFile.Close()
	return delta.Apply(ctx, out, base, bufio.NewReader(deltaFile), size)
}
