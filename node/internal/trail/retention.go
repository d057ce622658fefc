package trail

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

const (
	trimsPerCommit   = 200
	overflowWarnings = time.Hour // between two events; the trail has a record of each overflow
)

// Retention applies audit_retain and audit_max_bytes. Nothing else removes a record.
type Retention struct {
	Parts
	DataDir string
	Event   func(event.Event)
}

// Run trims the archive until ctx ends.
func (r Retention) Run(ctx context.Context) {
	var warned time.Time
	for wake.Sleep(ctx, upkeepEvery); ctx.Err() == nil; wake.Sleep(ctx, upkeepEvery) {
		overflow, err := r.Trim(ctx)
		if err != nil {
			r.Log.Debug("the audit trail is not trimmed for now", "cause", err)
		}
		if overflow != "" && time.Since(warned) > overflowWarnings {
			warned = time.Now()
			r.Event(event.Event{Kind: event.AuditOverflow, Text: overflow + "; raise it, or shorten audit_retain"})
		}
	}
}

// Trim removes the blocks that are too old, and the oldest if there are too many. It describes any overflow.
func (r Retention) Trim(ctx context.Context) (overflow string, err error) {
	a, network := r.Archive, r.Network()
	t := trim{Archive: a, self: r.Self, retain: network.Audit.Retain, maxBytes: network.Audit.MaxBytes}
	t.ships = network.ManagedFrom != "" && network.ManagedFrom != r.Self
	if t.maxBytes == 0 {
		size, err := durable.DiskSize(r.DataDir)
		if err != nil {
			return "", err
		}
		t.maxBytes = cmp.Or(size/10, math.MaxInt64) // some file systems give no size
	}
	if !a.trimming.TryLock() {
		return "", nil
	}
	defer a.trimming.Unlock()
	for {
		due, err := t.isDue()
		if err != nil || !due {
			return t.overflow, err
		}
		if err := a.update(ctx, t.removeSome); err != nil {
			return t.overflow, err
		}
	}
}

// A trim is one round of retention.
type trim struct {
	*Archive
	self     string
	ships    bool
	retain   time.Duration
	maxBytes int64
	overflow string
}

func (t *trim) isDue() (due bool, err error) {
	if err := t.lock(); err != nil {
		return false, err
	}
	defer t.mu.Unlock()
	err = t.unit.View(func(tx *queue.ReadTx) {
		if t.extent.First < t.extent.End {
			block, found := t.oldest(tx)
			due = t.extent.Bytes > t.maxBytes || found && t.isOld(tx, &block)
		}
	})
	return due, err
}

// oldest returns the first block that is there. A missing one goes with the next, and is reported until then.
func (t *trim) oldest(tx *queue.ReadTx) (audit.Block, bool) {
	for n := t.extent.First; n < t.extent.End; n++ {
		if block, found := queue.AuditBlockTable.Get(tx.AuditNotes(), audit.Key(n)); found {
			return block, true
		}
	}
	return audit.Block{}, false
}

// isOld is false for a block that the managing node has yet to get, however old it is.
func (t *trim) isOld(tx *queue.ReadTx, block *audit.Block) bool {
	if tx.Now()-block.Stored <= t.retain {
		return false
	}
	shipped, _ := queue.AuditShippedTable.Get(tx.AuditNotes(), block.Unit)
	return !t.ships || block.Node != t.self || shipped.Block > t.extent.First
}

// removeSome goes on to nine tenths of the limit after an overflow, so that not every new record makes another.
func (t *trim) removeSome(tx *queue.Tx) {
	limit, lost := t.maxBytes, 0
	if t.extent.Bytes > limit {
		limit -= limit / 10
	}
	for i := 0; i < trimsPerCommit && t.extent.First < t.extent.End; i++ {
		block, _ := t.oldest(tx.ReadTx)
		old := t.isOld(tx.ReadTx, &block)
		if !old && t.extent.Bytes <= limit {
			break
		}
		if records := t.removeFirst(tx); !old {
			lost += records
		}
	}
	if lost > 0 {
		t.overflow = fmt.Sprintf("the oldest %d audit records gave way to audit_max_bytes (%s)", lost, names.FormatSize(t.maxBytes))
		tx.Audit(audit.Record{Event: audit.Overflow, Detail: t.overflow})
	}
}

func (t *trim) removeFirst(tx *queue.Tx) (records int) {
	notes, key := tx.AuditNotes(), audit.Key(t.extent.First)
	block, found := queue.AuditBlockTable.Get(notes, key)
	queue.AuditBlockTable.Delete(notes, key)
	t.extent.First++
	if found {
		chain := t.chains[block.Source]
		chain.Source, chain.Trimmed = block.Source, block.Run.To
		t.setChain(tx, chain)
		t.extent.Bytes -= cost(&block)
	}
	if t.extent.First == t.extent.End {
		t.extent.Bytes = 0 // the cost of a missing block is not known
	}
	if len(t.volumes) > 0 && t.volumes[0].End <= t.extent.First {
		deleteIndex(notes, t.volumes[0])
		t.volumes = t.volumes[1:]
	}
	return len(block.Run.Records)
}
