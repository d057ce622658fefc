// Package trail keeps a node's audit trail, and at the managing node that of the whole network.
//
// A unit numbers and chains its records in the commit of what they tell of (queue/audit.go). The Keeper moves them
// from there into the node's Archive, and applies retention. The Shipper hands them on to the managing node, whose
// Receiver adds them to its own Archive. A node keeps its records after that, so a managing node that has lost some
// gets them again.
//
// Everything is stored in the default unit, through its commits. All types are safe for concurrent use.
package trail

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// An Archive is blocks of records, numbered in the order in which they came, and an index of them.
type Archive struct {
	units  *units.Set
	synced atomic.Uint64 // the blocks below it are on disk, and only those are read

	trimming sync.RWMutex // held to remove blocks, and shared by those who must see them all; taken before mu

	mu      sync.Mutex // guards the fields below; taken before the unit's lock
	unit    *queue.Unit
	extent  audit.Extent
	chains  map[audit.Source]audit.Chain
	volumes []audit.Volume // the full ones
	open    *index
}

// NewArchive returns the archive of a node. It reads nothing until it is used.
func NewArchive(set *units.Set) *Archive { return &Archive{units: set} }

// lock takes a.mu, unless it returns an error.
func (a *Archive) lock() error {
	a.mu.Lock()
	if a.unit != nil {
		return nil
	}
	err := a.load()
	if err != nil {
		a.mu.Unlock()
	}
	return err
}

func (a *Archive) load() error {
	u, err := a.units.Default()
	if err != nil {
		return err
	}
	a.chains, a.volumes = map[audit.Source]audit.Chain{}, nil
	err = u.View(func(tx *queue.ReadTx) {
		notes := tx.AuditNotes()
		a.extent = readExtent(notes)
		for _, key := range queue.AuditChainTable.Keys(notes, "") {
			if c, ok := queue.AuditChainTable.Get(notes, key); ok {
				a.chains[c.Source] = c
			}
		}
		for _, key := range queue.AuditVolumeTable.Keys(notes, "") {
			if v, ok := queue.AuditVolumeTable.Get(notes, key); ok {
				a.volumes = append(a.volumes, v)
			}
		}
	})
	first := a.extent.First
	if len(a.volumes) > 0 {
		first = max(first, a.volumes[len(a.volumes)-1].End)
	}
	if a.extent.End > first+volumeBlocks { // a volume's row is lost, so searches read all its blocks
		first = a.extent.End - volumeBlocks
	}
	a.open = newIndex(first)
	for n := first; n < a.extent.End && err == nil; n++ {
		var block audit.Block
		block, _, err = readBlock(u, n) // one that is missing has no terms
		a.open.add(summarize(&block))
	}
	if err == nil {
		a.unit = u
		a.synced.Store(a.extent.End)
	}
	return err
}

// readExtent finds the blocks by their keys if the row is lost, so that none is written over.
func readExtent(notes queue.NoteReader) audit.Extent {
	extent, ok := queue.AuditExtentTable.Get(notes, "")
	if ok {
		return extent
	}
	if keys := queue.AuditBlockTable.Keys(notes, ""); len(keys) > 0 {
		extent.First, extent.End = audit.KeyNumber(keys[0]), audit.KeyNumber(keys[len(keys)-1])+1
	}
	return extent
}

func readBlock(u *queue.Unit, n uint64) (block audit.Block, found bool, err error) {
	err = u.View(func(tx *queue.ReadTx) { block, found = queue.AuditBlockTable.Get(tx.AuditNotes(), audit.Key(n)) })
	return block, found, err
}

// chain returns what the archive has of a source.
func (a *Archive) chain(source audit.Source) (audit.Chain, error) {
	if err := a.lock(); err != nil {
		return audit.Chain{}, err
	}
	defer a.mu.Unlock()
	return a.chains[source], nil
}

// chainsOf returns a node's chains.
func (a *Archive) chainsOf(node string) ([]audit.Chain, error) {
	if err := a.lock(); err != nil {
		return nil, err
	}
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(a.chains)), func(c audit.Chain) bool { return c.Node != node }), nil
}

// A delivery is consecutive runs of one chain, with the statement about them.
type delivery struct {
	audit.Statement
	runs  []audit.Run
	proof audit.SignedHead
}

// add stores a delivery if the chain is at its After. It returns the chain's head, once that is synced.
func (a *Archive) add(ctx context.Context, d delivery) (head audit.Head, err error) {
	blocks, summaries := make([]audit.Block, len(d.runs)), make([]summary, len(d.runs))
	for i, run := range d.runs {
		blocks[i] = audit.Block{Source: d.Source, Received: d.proof.At, Run: run}
		summaries[i] = summarize(&blocks[i])
	}
	err = a.update(ctx, func(tx *queue.Tx) {
		chain := a.chains[d.Source]
		head = chain.Latest.Head
		if head != d.After || len(blocks) == 0 {
			return
		}
		if d.From != head {
			blocks[0].Before = new(chain.Latest)
		}
		for i, block := range blocks {
			a.store(tx, block, summaries[i])
		}
		chain.Source, chain.Latest, head = d.Source, d.proof, d.To
		a.setChain(tx, chain)
	})
	return head, err
}

// update runs change with the archive and its unit locked, and waits for the commit with neither. If the commit fails
// the node reopens, so nothing that change left in memory outlives it.
func (a *Archive) update(ctx context.Context, change func(*queue.Tx)) error {
	if err := a.lock(); err != nil {
		return err
	}
	var end uint64
	done := make(chan error, 1)
	err := a.unit.Update(func(tx *queue.Tx) error {
		before := a.extent
		change(tx)
		if a.extent != before {
			queue.AuditExtentTable.Set(tx.AuditNotes(), "", a.extent)
		}
		end = a.extent.End
		return nil
	}, func(err error) {
		if err == nil {
			a.synced.Store(end)
		}
		done <- err
	})
	a.mu.Unlock()
	if err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *Archive) store(tx *queue.Tx, block audit.Block, s summary) {
	block.Stored = tx.Now()
	queue.AuditBlockTable.Set(tx.AuditNotes(), audit.Key(a.extent.End), block)
	a.extent.End++
	a.extent.Bytes += cost(&block)
	a.open.add(s)
	if a.open.full() {
		a.open.store(tx.AuditNotes())
		a.volumes, a.open = append(a.volumes, a.open.Volume), newIndex(a.extent.End)
	}
}

func (a *Archive) setChain(tx *queue.Tx, c audit.Chain) {
	a.chains[c.Source] = c
	queue.AuditChainTable.Set(tx.AuditNotes(), c.Node+"/"+c.Unit, c)
}

// cost returns about what a block takes on disk, with its share of the index.
func cost(block *audit.Block) int64 {
	return int64(150 + block.Run.Bytes() + 2*entryBytes*len(block.Run.Records))
}

// Began returns when the oldest block that the archive holds came, or the zero time if there is none.
func (a *Archive) Began(ctx context.Context) (began time.Time, err error) {
	err = a.eachBlock(ctx, blockSearch{}, func(_ uint64, block *audit.Block) bool {
		began = block.Received
		return false
	})
	return began, err
}
