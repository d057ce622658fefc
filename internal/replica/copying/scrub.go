package copying

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/member"
)

const (
	firstScrub = 10 * time.Minute // after the data was opened, so that a start is left in peace
	scrubEvery = 24 * time.Hour
	// scrubRest is how many times longer a scrub rests than it works.
	scrubRest = 20
)

// Scrub reads every key and body once a day, and mends what is damaged. A follower reads nothing otherwise, and its
// damage would be found only when its copy is the last.
func (c *Copier) Scrub(ctx context.Context) {
	for pause := firstScrub; sleep(ctx, pause); pause = scrubEvery {
		c.scrubOnce(ctx)
	}
}

func (c *Copier) scrubOnce(ctx context.Context) {
	for at := new(member.Cursor); at != nil && ctx.Err() == nil; {
		began := time.Now()
		unit, changes, next, err := c.readPage(*at)
		if err != nil {
			c.log.Warn("the check of this replica's data has to wait", "cause", err)
			sleep(ctx, time.Minute)
			continue
		}
		at = next
		sleep(ctx, scrubRest*time.Since(began))
		for _, b := range data.Claimed(unit, changes) {
			began := time.Now()
			if err := c.scrubBody(b); err != nil {
				c.log.Warn("a body could not be checked or mended", "unit", unit, "hash", b.Hash, "cause", err)
			}
			if !sleep(ctx, scrubRest*time.Since(began)) {
				return
			}
		}
	}
}

func (c *Copier) scrubBody(b data.Body) error {
	u := c.data.Find(b.Unit)
	if !u.Claims(b.Hash) {
		return nil // it has been consumed meanwhile
	}
	var size int64 // the hash shows whether it is the right one
	if info, err := os.Stat(u.Spool.Path(b.Hash)); err == nil {
		size = info.Size()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_, err := u.Spool.Mend(b.Hash, size)
	return err
}
