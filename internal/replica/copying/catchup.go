package copying

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/member"
)

const (
	// saveEvery bounds the work that a learner does again after a restart.
	saveEvery  = 2 * time.Second
	retryPause = 200 * time.Millisecond
)

// CatchUp copies the leader's keys and bodies, a page at a time, while the log goes on being applied between pages.
// So the leader keeps no snapshot, however long it takes. It returns when the copy is complete or ctx ends.
func (c *Copier) CatchUp(ctx context.Context) error {
	state, saved := c.file.State(), time.Now()
	for at, newest := state.Copying, state.CopiedAt; at != nil; {
		began := time.Now()
		answer, changes, err := c.copyKeys(ctx, *at)
		rest := time.Since(began) / 2 // which leaves the leader's disk to its own work
		if err == nil {
			err = c.copyBodies(ctx, data.Claimed(answer.Unit, changes), answer.Index)
		}
		if err != nil {
			c.log.Debug("the copy has to wait", "cause", err)
			rest = retryPause
		} else {
			at, newest = answer.Next, max(newest, answer.Index)
		}
		if err == nil && (at == nil || time.Since(saved) > saveEvery) {
			if err := c.saveProgress(at, newest); err != nil {
				return err
			}
			saved = time.Now()
		}
		if !sleep(ctx, rest) {
			break
		}
	}
	return nil
}

func (c *Copier) copyKeys(ctx context.Context, at member.Cursor) (answer keysAnswer, changes []kv.Change, err error) {
	err = c.data.Import(func(applied uint64) (string, []kv.Change, error) {
		leader, _ := c.mesh.Leader()
		var err error
		answer, changes, err = c.askKeys(ctx, leader, pageService, request{Unit: at.Unit, Key: at.Key, Index: applied})
		return answer.Unit, changes, err
	})
	return answer, changes, err
}

// copyBodies fetches bodies whose keys are stored already.
func (c *Copier) copyBodies(ctx context.Context, bodies []data.Body, index uint64) error {
	fetches, ctx := errgroup.WithContext(ctx)
	fetches.SetLimit(parallelBodies)
	leader, _ := c.mesh.Leader()
	for _, b := range bodies {
		fetches.Go(func() error {
			pin, err := c.obtain(ctx, b, index, c.sources(leader))
			pin.Release()
			return err
		})
	}
	return fetches.Wait()
}

func (c *Copier) saveProgress(at *member.Cursor, newest uint64) error {
	flushed, units, err := c.data.Checkpoint()
	if err != nil {
		return err
	}
	return c.file.Update(func(s *member.State) {
		s.Checkpointed(flushed, units)
		s.Copying, s.CopiedAt = at, newest
	})
}
