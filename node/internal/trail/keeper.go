package trail

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

const (
	gatherTime    = 100 * time.Millisecond // for which records may gather, so that they share a block and a call
	recordWait    = 5 * time.Second        // for the commit of a record of its own
	upkeepEvery   = time.Second
	deliveryBytes = 256 << 10 // at which a delivery takes no more runs
	deliveryRuns  = 1000
)

// Parts are what the trail needs of its node.
type Parts struct {
	Self     string
	Network  func() *plan.Network
	Identity *pki.Identity // nil on a node without a certificate
	Units    *units.Set
	Archive  *Archive
	Log      *slog.Logger
}

// sign returns the proof of a statement.
func (p *Parts) sign(s audit.Statement) (pki.Signed, error) {
	if p.Identity == nil {
		return pki.Signed{Text: s.Append(nil)}, nil
	}
	return p.Identity.Sign(audit.Purpose, s.Append(nil))
}

// A Keeper moves the records of a node's units into its archive.
type Keeper struct {
	Parts
	archived wake.Signal

	collecting sync.Mutex // allows one Collect at a time
}

// NewKeeper returns a keeper that notifies archived whenever it has moved records.
func NewKeeper(parts Parts, archived wake.Signal) *Keeper {
	return &Keeper{Parts: parts, archived: archived}
}

// Record adds a record that belongs to no other commit, and waits until it is on disk.
func (k *Keeper) Record(r audit.Record) { k.commit(r.Event, func(tx *queue.Tx) { tx.Audit(r) }) }

func (k *Keeper) commit(what audit.Event, change func(*queue.Tx)) {
	ctx, cancel := context.WithTimeout(context.Background(), recordWait)
	defer cancel()
	u, err := k.Units.Default()
	if err == nil {
		err = u.UpdateWait(ctx, func(tx *queue.Tx) error { change(tx); return nil })
	}
	if err != nil {
		k.Log.Warn("a record may be missing from the audit trail", "record", what, "cause", err)
	}
}

// Run collects whenever the units notify work, until ctx ends.
func (k *Keeper) Run(ctx context.Context, work wake.Signal) {
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if err := k.Collect(ctx); err != nil {
			k.Log.Debug("audit records stay in their unit for now", "cause", err)
			retry = time.After(upkeepEvery)
		}
		select {
		case <-ctx.Done():
		case <-retry:
		case <-work:
			wake.Sleep(ctx, gatherTime)
		}
	}
}

// Collect archives what the units have committed so far.
func (k *Keeper) Collect(ctx context.Context) (err error) {
	k.collecting.Lock()
	defer k.collecting.Unlock()
	for _, u := range k.Units.All() {
		for more := true; more; {
			var failure error
			more, failure = k.collectSome(ctx, u)
			err = errors.Join(err, failure)
		}
	}
	return err
}

// collectSome archives the start of a unit's journal, and only then deletes it. After a crash between the two, it
// reads the same runs again and finds the archive's head among them.
func (k *Keeper) collectSome(ctx context.Context, u *queue.Unit) (more bool, err error) {
	source := audit.Source{Node: k.Self, Unit: u.Name()}
	keys, runs, more, err := readJournal(u)
	if err != nil || len(keys) == 0 {
		return false, err
	}
	chain, err := k.Archive.chain(source)
	if err != nil {
		return false, err
	}
	runs = runs[slices.IndexFunc(runs, func(r audit.Run) bool { return r.To == chain.Latest.Head })+1:]
	d := delivery{Statement: audit.Statement{Source: source, After: chain.Latest.Head}, runs: merge(runs)}
	if len(runs) > 0 {
		d.From, d.To = runs[0].From, runs[len(runs)-1].To
		d.proof = audit.SignedHead{Head: d.To, At: time.Now()}
		d.proof.Proof, err = k.sign(d.Statement)
	}
	if err == nil {
		_, err = k.Archive.add(ctx, d) // without runs, this waits for those that an interrupted call has added
	}
	if err != nil {
		return false, err
	}
	k.archived.Notify()
	err = u.UpdateWait(ctx, func(tx *queue.Tx) error {
		for _, key := range keys {
			queue.AuditJournalTable.Delete(tx.AuditNotes(), key)
		}
		return nil
	})
	return more && err == nil, err
}

// readJournal returns the unit's first consecutive runs, with their keys and those of any damaged ones among them.
func readJournal(u *queue.Unit) (keys []string, runs []audit.Run, more bool, err error) {
	err = u.View(func(tx *queue.ReadTx) {
		bytes := 0
		for _, key := range queue.AuditJournalTable.KeysFrom(tx.AuditNotes(), "", "", deliveryRuns+1) {
			run, ok := queue.AuditJournalTable.Get(tx.AuditNotes(), key)
			more = len(keys) == deliveryRuns || bytes >= deliveryBytes || ok && len(runs) > 0 && run.From != runs[len(runs)-1].To
			if more {
				return
			}
			keys = append(keys, key)
			if ok {
				runs, bytes = append(runs, run), bytes+run.Bytes()
			}
		}
	})
	return keys, runs, more, err
}

// merge joins consecutive runs for as long as they fit one.
func merge(runs []audit.Run) (merged []audit.Run) {
	bytes := 0
	for _, run := range runs {
		bytes += run.Bytes()
		if n := len(merged) - 1; n >= 0 && len(merged[n].Records)+len(run.Records) <= audit.RunRecords && bytes <= audit.RunBytes {
			merged[n].Records, merged[n].To = append(merged[n].Records, run.Records...), run.To
		} else {
			merged, bytes = append(merged, run), run.Bytes()
		}
	}
	return merged
}
