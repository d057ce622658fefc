package trail

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/queue"
)

// A blockSearch narrows down the blocks that need to be read.
type blockSearch struct {
	term         term
	since, until time.Time // of the records; either may be zero
	first, end   uint64    // an end of 0 is none
	backward     bool
}

func (s *blockSearch) overlaps(v audit.Volume) bool {
	return v.End > s.first && v.First < s.end &&
		(s.since.IsZero() || v.Latest >= s.since.UnixMilli()) && (s.until.IsZero() || v.Earliest <= s.until.UnixMilli())
}

// eachBlock visits the blocks that may match, until visit returns false. It passes over any that are missing, which
// are for Verify to report. No lock is held during a visit.
func (a *Archive) eachBlock(ctx context.Context, s blockSearch, visit func(n uint64, block *audit.Block) bool) error {
	if err := a.lock(); err != nil {
		return err
	}
	u, open, openBucket := a.unit, a.open.Volume, a.open.buckets[byte(s.term)] // a bucket only grows at its end
	volumes := covering(a.extent.First, append(slices.Clone(a.volumes), open))
	s.first = max(s.first, a.extent.First)
	if synced := a.synced.Load(); s.end == 0 || s.end > synced {
		s.end = synced
	}
	a.mu.Unlock()

	if s.backward {
		slices.Reverse(volumes)
	}
	for _, v := range volumes {
		if !s.overlaps(v) {
			continue
		}
		bucket, indexed := openBucket, s.term != anyTerm
		if indexed && v != open {
			err := u.View(func(tx *queue.ReadTx) {
				bucket, indexed = queue.AuditIndexTable.Get(tx.AuditNotes(), bucketKey(v, byte(s.term)))
			})
			if err != nil {
				return err
			}
		}
		blocks := lookUp(v, bucket, s.term)
		if !indexed {
			blocks = allBlocks(v)
		}
		if more, err := s.visitBlocks(ctx, u, blocks, visit); !more {
			return err
		}
	}
	return nil
}

func (s *blockSearch) visitBlocks(ctx context.Context, u *queue.Unit, blocks []uint64, visit func(uint64, *audit.Block) bool) (more bool, err error) {
	if s.backward {
		slices.Reverse(blocks)
	}
	for _, n := range blocks {
		if n < s.first || n >= s.end {
			continue
		}
		block, found, err := readBlock(u, n)
		if err == nil {
			err = ctx.Err()
		}
		if err != nil || found && !visit(n, &block) {
			return false, err
		}
	}
	return true, nil
}

// covering returns volumes, with one that has no index in the place of any whose row is lost.
func covering(first uint64, volumes []audit.Volume) (all []audit.Volume) {
	for _, v := range volumes {
		if v.First > first {
			all = append(all, audit.Volume{First: first, End: v.First, Earliest: math.MinInt64, Latest: math.MaxInt64})
		}
		all, first = append(all, v), v.End
	}
	return all
}
