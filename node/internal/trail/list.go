package trail

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/fault"
)

const (
	pageTime  = 2 * time.Second // after which a search gives what it has
	pageBytes = 96 << 10        // of records, so that their JSON fits a call between nodes however it is escaped
)

// A place is where a page ends: a block, and how many of its records have been passed.
type place struct {
	block  uint64
	passed int
}

func (p place) String() string { return fmt.Sprintf("%d.%d", p.block, p.passed) }

func parsePlace(text string) (p place, err error) {
	if _, err := fmt.Sscanf(text, "%d.%d", &p.block, &p.passed); err != nil || p.passed < 0 || p.String() != text {
		return p, fault.New(fault.Invalid, "%q is not the end of a page", text).WithRemedy("give the `next` of the page before")
	}
	return p, nil
}

func checkEvent(event string) error {
	var known []string
	for _, e := range audit.Events {
		known = append(known, string(e))
	}
	if event == "" || slices.Contains(known, event) {
		return nil
	}
	return fault.New(fault.Invalid, "there is no event %q", event).WithRemedy("use one of %s", strings.Join(known, ", "))
}

// checkNode refuses a node whose records never come here, since an empty list would say that nothing happened there.
// One that has left the network file may still have records.
func checkNode(parts Parts, node string) error {
	if node == "" || node == parts.Self {
		return nil
	}
	chains, err := parts.Archive.chainsOf(node)
	if err != nil || len(chains) > 0 {
		return err
	}
	network := parts.Network()
	if _, err := network.FindNode(node); err != nil {
		return fault.New(fault.NotFound, "%v", err)
	}
	if network.ManagedFrom != parts.Self {
		return fault.New(fault.NotFound, "%s does not get the records of %s", parts.Self, node).
			WithRemedy("ask %s", cmp.Or(network.ManagedFrom, node))
	}
	return nil
}

// List is admin.ListAudit.
func List(ctx context.Context, parts Parts, search admin.AuditSearch) (admin.AuditPage, error) {
	limit, err := admin.PageLimit(search.Limit)
	if err := cmp.Or(err, checkEvent(search.Event), checkNode(parts, search.Node)); err != nil {
		return admin.AuditPage{}, err
	}
	id, err := parts.Archive.RecordedID(ctx, search.ID)
	if err != nil {
		return admin.AuditPage{}, err
	}
	q := Query{
		ID: id, Name: search.Name, Node: search.Node, User: search.User, Event: audit.Event(search.Event),
		Since: search.Since, Until: search.Until, NewestFirst: search.NewestFirst,
	}
	if search.After == "" {
		return parts.Archive.page(ctx, q, q.blocks(), place{}, limit)
	}
	after, err := parsePlace(search.After)
	if err != nil {
		return admin.AuditPage{}, err
	}
	s := q.blocks()
	if s.backward {
		s.end = after.block + 1
	} else {
		s.first = after.block
	}
	return parts.Archive.page(ctx, q, s, after, limit)
}

// page returns the matching records of some blocks that lie after a place.
func (a *Archive) page(ctx context.Context, q Query, s blockSearch, after place, limit int) (admin.AuditPage, error) {
	page := admin.AuditPage{Records: []admin.AuditRecord{}}
	bytes, deadline := 0, time.Now().Add(pageTime)
	err := a.eachBlock(ctx, s, func(n uint64, block *audit.Block) bool {
		skip := 0
		if n == after.block {
			skip = after.passed
		}
		more := q.eachIn(block, skip, func(e *Entry, passed int) bool {
			if len(page.Records) == limit || bytes >= pageBytes {
				page.Next = place{n, passed - 1}.String()
				return false
			}
			page.Records, bytes = append(page.Records, e.View()), bytes+len(block.Run.Records[e.Number-block.Run.From.Next])
			return true
		})
		if more && time.Now().After(deadline) {
			page.Next, more = place{n, len(block.Run.Records)}.String(), false
		}
		return more
	})
	return page, err
}
