package faults

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
)

// A mention is something that the audit trail can say of a message: an event in a queue.
type mention struct {
	label
	event, queue string
}

// A trailCheck compares the managing node's records with a history whose network has drained.
type trailCheck struct {
	*history
	putAt map[string]string // the node of each stream that has records
	// unseen are the queues whose consumers write no history.
	unseen []string
	// forgetful are the nodes whose disks were replaced. Their records may be missing, or there twice.
	forgetful []string

	counts map[mention]int
	found  []violation
}

func (c *trailCheck) report(format string, args ...any) {
	c.found = append(c.found, violation{misrecorded, fmt.Sprintf(format, args...)})
}

func (c *trailCheck) has(l label, queue string, events ...string) bool {
	return slices.ContainsFunc(events, func(event string) bool { return c.counts[mention{l, event, queue}] > 0 })
}

// check returns where the records, which are those of the history's messages, say more or less than clients saw.
func (c *trailCheck) check(records []admin.AuditRecord, labelOf func(name string) label) []violation {
	c.counts = map[mention]int{}
	puts, expired := map[label]int{}, map[label][]string{}
	for _, r := range records {
		if slices.Contains(c.forgetful, r.Node) {
			continue
		}
		m := mention{labelOf(r.Name), r.Event, r.Queue}
		if r.Event == "moved" {
			m.queue = r.Detail
		} else if r.Event != "put" && !strings.Contains(m.queue, "@") {
			m.queue += "@" + r.Node
		}
		// A node that does not know yet that the next one has a message can see it expire too.
		if r.Event != "expired" || c.counts[m] == 0 || slices.Contains(expired[m.label], r.Node) {
			c.counts[m]++
		}
		if r.Event == "put" && r.Node == c.putAt[m.stream] {
			puts[m.label]++
		}
		if r.Event == "expired" {
			expired[m.label] = append(expired[m.label], r.Node)
		}
	}
	stored, taken := map[label]bool{}, map[mention]bool{}
	for _, l := range c.expiries {
		stored[l] = true
		if expired[l] == nil {
			c.report("%s has a receipt of its expiry, and no record of it", l)
		}
	}
	for _, d := range c.deliveries {
		if c.putAt[d.stream] == "" {
			continue
		}
		stored[d.label] = true
		if _, node, _ := strings.Cut(d.queue, "@"); slices.Contains(c.forgetful, node) {
			continue
		}
		if d.ack != refused {
			taken[mention{label: d.label, queue: d.queue}] = true
		}
		if !c.has(d.label, d.queue, "arrived") || d.ack == confirmed && !c.has(d.label, d.queue, "consumed", "landed") {
			c.report("%s was delivered at %s, and its arrival or its end has no record", d.label, d.queue)
		}
	}
	for _, p := range c.puts {
		want := stored[p.label] || p.outcome == confirmed
		if c.putAt[p.stream] != "" && want != (puts[p.label] > 0) {
			c.report("%s has %d records of its put; was it stored: %t", p.label, puts[p.label], want)
		}
	}
	for m, n := range c.counts {
		c.checkMention(m, n, puts[m.label] > 0, taken[mention{label: m.label, queue: m.queue}])
	}
	return c.found
}

func (c *trailCheck) checkMention(m mention, times int, put, taken bool) {
	var wrong string
	switch {
	case times > 1:
		wrong = fmt.Sprint("is recorded ", times, " times")
	case !put:
		wrong = "follows no put"
	case m.event == "arrived" && !c.has(m.label, m.queue, "consumed", "landed", "expired", "moved"):
		wrong = "has no end, though the queue is empty"
	case (m.event == "consumed" || m.event == "landed") && !taken && !slices.Contains(c.unseen, m.queue):
		wrong = "is recorded, and no client did that"
	case m.event == "expired" && !slices.Contains(c.expiries, m.label):
		wrong = "is recorded, and has no receipt"
	case !slices.Contains([]string{"put", "arrived", "consumed", "landed", "expired", "moved"}, m.event):
		wrong = "has no cause"
	default:
		return
	}
	c.report("%q of %s at %s %s", m.event, m.label, m.queue, wrong)
}

func TestCheckerHoldsTheTrailToTheHistory(t *testing.T) {
	l := label{"s", 1}
	got := func(ack outcome) []delivery { return []delivery{{label: l, queue: "q@b", ack: ack}} }
	for _, c := range []struct {
		name       string
		put        outcome
		deliveries []delivery
		events     string
		right      bool
	}{
		{"all is well", confirmed, got(confirmed), "put arrived consumed", true},
		{"in doubt, and stored", unknown, got(unknown), "put arrived consumed", true},
		{"in doubt, and not stored", unknown, nil, "", true},
		{"a put that did not happen", unknown, nil, "put", false},
		{"a refused put", refused, nil, "put", false},
		{"no put", confirmed, got(confirmed), "arrived consumed", false},
		{"no arrival", confirmed, got(confirmed), "put consumed", false},
		{"no end", confirmed, got(unknown), "put arrived", false},
		{"twice", confirmed, got(confirmed), "put arrived arrived consumed", false},
		{"an end that did not happen", confirmed, got(refused), "put arrived consumed", false},
		{"an expiry that did not happen", confirmed, got(confirmed), "put arrived expired consumed", false},
	} {
		var records []admin.AuditRecord
		for event := range strings.FieldsSeq(c.events) {
			records = append(records, admin.AuditRecord{Node: cmp.Or(map[string]string{"put": "a"}[event], "b"), Event: event, Queue: "q@b"})
		}
		check := trailCheck{history: &history{puts: []put{{label: l, outcome: c.put}}, deliveries: c.deliveries}, putAt: map[string]string{"s": "a"}}
		if found := check.check(records, func(string) label { return l }); c.right != (len(found) == 0) {
			t.Errorf("%s: found %v", c.name, found)
		}
	}
}
