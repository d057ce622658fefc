package trail

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

const (
	maxRetryPause = time.Minute
	// minShipmentBytes is what a shipment shrinks to on a line that is too slow for a larger one within a call's time.
	minShipmentBytes = 4 << 10
	// maxCorrections is how often in a row the managing node may answer with another head than was expected.
	maxCorrections = 3
)

// A Way describes the route to a node. Its text changes when a node on it starts. open is false unless a call could
// leave now, without dialling.
type Way func(node string) (text string, open bool)

// A Shipper hands the node's own records to the managing node. It never dials a line for them.
type Shipper struct {
	Parts
	calls   *call.Exchange
	way     Way
	refusal atomic.Pointer[error] // why the managing node did not take the last shipment, if it said

	mu        sync.Mutex // allows one Ship at a time, and guards the fields below
	confirmed string     // the way over which the managing node last had everything
	bytes     int        // for the next shipment
}

// NewShipper returns the shipper of a node.
func NewShipper(parts Parts, calls *call.Exchange, way Way) *Shipper {
	return &Shipper{Parts: parts, calls: calls, way: way, bytes: deliveryBytes}
}

// Run ships what has been archived, and tries again while that fails, until ctx ends.
func (s *Shipper) Run(ctx context.Context, archived wake.Signal) {
	tick := time.NewTicker(upkeepEvery)
	defer tick.Stop()
	var pause time.Duration
	var failedAt time.Time
	var failedWay string
	for ctx.Err() == nil {
		way, open := s.way(s.Network().ManagedFrom)
		if !open || way != failedWay {
			pause = 0
		}
		if time.Since(failedAt) >= pause {
			if err := s.Ship(ctx); err != nil {
				s.Log.Debug("audit records wait for the managing node", "cause", err)
				pause, failedAt, failedWay = min(max(2*pause, gatherTime), maxRetryPause), time.Now(), way
			} else {
				pause = 0
			}
		}
		select {
		case <-ctx.Done():
		case <-archived:
		case <-tick.C:
		}
	}
}

// Ship returns once the managing node has all that is archived. It does nothing if there is no way to one.
func (s *Shipper) Ship(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	manager := s.Network().ManagedFrom
	if manager == "" || manager == s.Self {
		s.refusal.Store(nil)
		return nil
	}
	way, open := s.way(manager)
	if !open {
		return nil
	}
	chains, err := s.Archive.chainsOf(s.Self)
	for i := 0; i < len(chains) && err == nil; i++ {
		// After a start, the managing node may have less than it had.
		err = s.shipChain(ctx, s.calls.To(manager).Waking(), chains[i], way != s.confirmed)
	}
	switch code := fault.CodeOf(err); {
	case err == nil:
		s.confirmed = way
		s.refusal.Store(nil)
	case code == fault.Invalid || code == fault.Denied || code == fault.Full || call.IsUnknownMethod(err):
		s.refusal.Store(&err)
	}
	return err
}

func (s *Shipper) shipChain(ctx context.Context, to call.Target, chain audit.Chain, ask bool) error {
	u, err := s.Units.Default()
	var at audit.Shipped
	if err == nil {
		err = u.View(func(tx *queue.ReadTx) { at, _ = queue.AuditShippedTable.Get(tx.AuditNotes(), chain.Unit) })
	}
	for corrections := 0; err == nil && (ask || at.Head != chain.Latest.Head); ask = false {
		d, next, err := s.gather(ctx, chain.Source, at)
		if err != nil || len(d.runs) == 0 && !ask {
			return err
		}
		head, err := s.send(ctx, to, d)
		switch {
		case err != nil:
			return err
		case head == d.To:
			at, corrections = audit.Shipped{Head: head, Block: next}, 0
		case corrections == maxCorrections:
			return fault.New(fault.Invalid, "the managing node gets other records of unit %s under this node's name", chain.Unit).
				WithRemedy("check that no copy of this node is running")
		default:
			corrections++
			at, err = s.resume(ctx, chain, at, head)
		}
		if err != nil {
			return err
		}
		u.UpdateIfOpen(func(tx *queue.Tx) { queue.AuditShippedTable.Set(tx.AuditNotes(), chain.Unit, at) })
	}
	return err
}

// gather returns the chain's next consecutive runs, and the block from which to go on after them.
func (s *Shipper) gather(ctx context.Context, source audit.Source, at audit.Shipped) (d delivery, next uint64, err error) {
	d.Statement, next = audit.Statement{Source: source, After: at.Head, From: at.Head, To: at.Head}, at.Block
	bytes := 0
	err = s.Archive.eachBlock(ctx, blockSearch{term: newTerm(nodeField, s.Self), first: at.Block}, func(n uint64, block *audit.Block) bool {
		switch {
		case block.Source != source:
			return true
		case !block.Run.Intact(): // it is left out, so both archives report it and the rest can go
			return len(d.runs) == 0
		case len(d.runs) == 0:
			d.From = block.Run.From
		case block.Run.From != d.To:
			return false
		}
		d.runs, d.To, next, bytes = append(d.runs, block.Run), block.Run.To, n+1, bytes+block.Run.Bytes()
		return bytes < s.bytes && len(d.runs) < deliveryRuns
	})
	return d, next, err
}

func (s *Shipper) send(ctx context.Context, to call.Target, d delivery) (head audit.Head, err error) {
	var out shipment
	out.Statement.Text = d.Append(nil)
	if len(d.runs) > 0 {
		out.Runs = pack(d.runs)
		out.Statement, err = s.sign(d.Statement)
	}
	if err != nil {
		return head, err
	}
	began := time.Now()
	answer, err := deliver.Call(ctx, to, out)
	if time.Since(began) > call.Timeout/4 {
		s.bytes = max(s.bytes/4, minShipmentBytes)
	} else if err == nil {
		s.bytes = min(2*s.bytes, deliveryBytes)
	}
	if err != nil {
		return head, err
	}
	in := binenc.NewReader(answer)
	return audit.ReadHead(&in), in.Err()
}

// resume returns where to go on, for a managing node that is at another head than was thought.
func (s *Shipper) resume(ctx context.Context, chain audit.Chain, at audit.Shipped, head audit.Head) (audit.Shipped, error) {
	// If the head is not in this archive, either the managing node lacks all that is here, or this node was wiped or
	// restored and goes on with what it has not shipped.
	at.Head = head
	if head.Next <= chain.Trimmed.Next {
		at.Block = 0
	}
	err := s.Archive.eachBlock(ctx, blockSearch{term: headTerm(head)}, func(n uint64, block *audit.Block) bool {
		found := block.Source == chain.Source && block.Run.To == head
		if found {
			at.Block = n + 1
		}
		return !found
	})
	return at, err
}

// Problems tells of a managing node that refuses the records. A line that is down has a problem of its own.
func (s *Shipper) Problems() []admin.Problem {
	refusal := s.refusal.Load()
	if refusal == nil {
		return nil
	}
	return []admin.Problem{{
		What:   fmt.Sprintf("The audit records of %s do not reach %s: %v.", s.Self, s.Network().ManagedFrom, *refusal),
		Remedy: "They are kept here, up to audit_max_bytes, and go by themselves once that is mended.",
	}}
}
