package faults

import (
	"fmt"
	"slices"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

// withAudit has the first node gather the audit trail, with the byte messages of every queue.
func (s shape) withAudit() shape {
	s.audit = true
	return s
}

// keepsRecords reports whether no fault takes records from a node before it has handed them over.
func (r *run) keepsRecords(node string) bool {
	return !r.shape.custody || node != destroyable && node != restorable
}

// awaitTrail waits until the managing node has the newest record of every node.
func (r *run) awaitTrail() {
	newest := func(at, of string) (number uint64) {
		for _, record := range ask(r, at, admin.ListAudit, admin.AuditSearch{Node: of, NewestFirst: true, Limit: 1}).Records {
			number = record.Number
		}
		return number
	}
	for _, node := range nodeNames[1:] {
		rig.Until(r.t, func() error {
			if own, gathered := newest(node, node), newest(nodeNames[0], node); own != gathered && r.keepsRecords(node) {
				return fmt.Errorf("%s is at record %d, and the managing node at %d: %+v", node, own, gathered, r.status(node).Problems)
			}
			return nil
		})
	}
}

// messageRecords returns the managing node's records of the messages that producers sent.
func (r *run) messageRecords() (records []admin.AuditRecord) {
	for search, more := (admin.AuditSearch{Name: "*_*", Limit: admin.MaxAuditRows}), true; more; {
		page := ask(r, nodeNames[0], admin.ListAudit, search)
		records, search.After, more = append(records, page.Records...), page.Next, page.Next != ""
	}
	return records
}

// checkTrail holds the audit trail to the history. The chain of each node that has kept its disk must be unbroken too.
func (r *run) checkTrail() []violation {
	r.awaitTrail()
	c := trailCheck{history: &r.history, putAt: map[string]string{}, unseen: []string{ledger}}
	for _, s := range r.workload.streams {
		if s.kind != published { // the bytes of a publication are recorded only for a queue that subscribes to it
			c.putAt[s.name()] = s.from
		}
	}
	verdict, records := ask(r, nodeNames[0], admin.VerifyAudit, admin.None{}), r.messageRecords()
	c.forgetful = slices.DeleteFunc(slices.Clone(nodeNames), r.keepsRecords)
	for _, finding := range slices.Concat(verdict.Faults, verdict.Notes) {
		if r.keepsRecords(finding.Node) {
			c.report("%+v", finding)
		}
	}
	for _, record := range records {
		if record.Event != "landed" {
			continue
		}
		if body := content(parseLabel(record.Name), 0); *record.Size != int64(len(body)) || record.BLAKE3 != fmt.Sprintf("%x", blake3.Sum256(body)) {
			c.report("%s is recorded with another size or hash than it landed with", record.Name)
		}
	}
	r.t.Logf("the audit trail has %d records, of which %d are compared with the history", verdict.Records, len(records))
	return c.check(records, parseLabel)
}
