package copying

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/peers"
)

const (
	// maxShared is how many bodies a follower fetches ahead of their entries at once. Others wait for their entry.
	maxShared = 64
	// keepEarly is how long such a body waits for its entry. That of a transient message has none.
	keepEarly = 30 * time.Second
)

// unitCopies is the spool.Copies of one unit.
type unitCopies struct {
	copier *Copier
	unit   string
}

// Share asks the other voters to fetch a body, and waits for those that make a majority with this one. That only saves
// the log from waiting: if it fails, they fetch the body when its entry comes.
func (u unitCopies) Share(hash message.Hash) {
	c := u.copier
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	others := c.sources("")
	results := make(chan error, len(others))
	for _, name := range others {
		go func() { results <- c.offer(ctx, name, request{Unit: u.unit, Key: hash[:]}) }()
	}
	needed := c.file.State().Roster.Majority() - 1
	for left := len(others); left > 0 && needed > 0; left-- {
		if err := <-results; err != nil {
			c.log.Debug("a replica did not fetch a new body", "cause", err)
		} else {
			needed--
		}
	}
}

func (c *Copier) offer(ctx context.Context, name string, r request) error {
	conn, err := c.ask(ctx, name, shareService, r)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.ReadFrame(nil, 0)
	return err
}

// serveShare goes on even if the leader has stopped waiting for it.
func (c *Copier) serveShare(ctx context.Context, leader string, conn *peers.Conn, r request) error {
	if !c.sharing.TryAcquire(1) {
		return errors.New("too many bodies are being fetched")
	}
	defer c.sharing.Release(1)
	b := bodyOf(r)
	pin, err := c.obtain(ctx, b, math.MaxUint64, []string{leader})
	if pin == nil {
		return err
	}
	c.mu.Lock()
	if c.early[b] != nil || c.data.Find(b.Unit).Needs(b.Hash) {
		defer pin.Release()
	} else {
		c.early[b] = pin
		time.AfterFunc(keepEarly, func() { c.forgetEarly(b) })
	}
	c.mu.Unlock()
	return conn.WriteFrame(nil)
}

func (c *Copier) forgetEarly(b data.Body) {
	c.mu.Lock()
	pin := c.early[b]
	delete(c.early, b)
	c.mu.Unlock()
	pin.Release()
}

// Fetch replaces a body that is damaged or missing here.
func (u unitCopies) Fetch(hash message.Hash) (found bool, err error) {
	c := u.copier
	pin, err := c.obtain(c.ctx, data.Body{Unit: u.unit, Hash: hash}, c.data.Applied(), c.sources(""))
	if pin == nil {
		return false, err
	}
	pin.Release()
	c.mended.Add(1)
	c.log.Warn("a damaged body has been mended from another replica; check the disk", "unit", u.unit, "hash", hash)
	return true, nil
}
