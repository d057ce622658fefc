package rollout

import (
	"reflect"
	"sync"

	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/queue"
)

// Limits on a report, and on the reports in one call. A neighbour's are cut to them.
const (
	maxReasonBytes    = 1000
	maxWordBytes      = 300
	maxReportLines    = 16
	maxReportsPerCall = 100
)

// The board holds the latest report of this node and of each that reports through it. The managing node stores them.
type board struct {
	self  string
	parts Parts

	mu      sync.Mutex // guards what follows
	reports map[string]revision.Report
	unsent  map[string]bool // the nodes whose reports the next hop does not have
}

func newBoard(self string, parts Parts) *board {
	return &board{self: self, parts: parts, reports: map[string]revision.Report{}, unsent: map[string]bool{}}
}

// post takes a report, and returns whether it says anything new. One that was relayed may have been overtaken.
func (b *board) post(r revision.Report, relayed bool) bool {
	r = trimmed(r)
	b.mu.Lock()
	defer b.mu.Unlock()
	before, had := b.reports[r.Node]
	if had && relayed && r.Time.Before(before.Time) && r.Received <= before.Received {
		return false
	}
	before.Time = r.Time
	if had && reflect.DeepEqual(before, r) {
		return false
	}
	b.reports[r.Node] = r
	if b.parts.Network().ManagedFrom != b.self {
		b.unsent[r.Node] = true
	} else if unit, err := b.parts.Unit(); err == nil {
		// Nobody waits for the commit: after a crash, the neighbours send their reports again.
		unit.UpdateIfOpen(func(tx *queue.Tx) { queue.RevisionReportTable.Set(tx.Notes(false), r.Node, r) })
	}
	return true
}

func trimmed(r revision.Report) revision.Report {
	cut := func(text string, limit int) string { return text[:min(len(text), limit)] }
	r.Reason, r.Release, r.Digest = cut(r.Reason, maxReasonBytes), cut(r.Release, maxWordBytes), cut(r.Digest, maxWordBytes)
	r.State = revision.State(cut(string(r.State), maxWordBytes))
	var lines []string
	for _, line := range r.Lines[:min(len(r.Lines), maxReportLines)] {
		lines = append(lines, cut(line, maxWordBytes))
	}
	r.Lines = lines
	return r
}

// takeUnsent returns some of the reports that the next hop lacks. If they do not reach it, call resendAll.
func (b *board) takeUnsent() (reports []revision.Report) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for node := range b.unsent {
		if len(reports) == maxReportsPerCall {
			break
		}
		reports = append(reports, b.reports[node])
		delete(b.unsent, node)
	}
	return reports
}

func (b *board) resendAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for node := range b.reports {
		b.unsent[node] = true
	}
}

// latest returns the reports of the named nodes, from before the start if none has come since.
func (b *board) latest(nodes []string) (map[string]revision.Report, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	found := make(map[string]revision.Report, len(nodes))
	return found, view(b.parts, func(notes queue.NoteReader) {
		for _, node := range nodes {
			r, ok := b.reports[node]
			if !ok {
				r, ok = queue.RevisionReportTable.Get(notes, node)
			}
			if ok {
				found[node] = r
			}
		}
	})
}
