// Package track answers `track`: how far a message has come at each destination, as the audit trail has it.
package track

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/trail"
)

// maxRecords bounds the records of one id that are looked at. The newest count.
const maxRecords = 100_000

var states = []string{
	admin.TrackPending, admin.TrackArrived, admin.TrackLanded, admin.TrackConsumed, admin.TrackExpired, admin.TrackDead, admin.TrackSuperseded,
}

// A Tracker follows messages through a node's archive.
type Tracker struct {
	View    func() *router.View
	Archive *trail.Archive
	Calls   *call.Exchange
}

// Track is admin.Track.
func (t Tracker) Track(ctx context.Context, search admin.TrackSearch) (result admin.Tracking, err error) {
	entries, err := t.find(ctx, search)
	if err != nil {
		return result, err
	}
	view := t.View()
	result.Message = new(beginning(entries)).View()
	var page []*row
	page, result.RowCounts, err = admin.PageOf(rowsOf(view, entries), search.RowSearch, states,
		func(r *row) (node, state string) { return r.Node, r.State })
	if err != nil {
		return result, err
	}
	locate(ctx, view, t.Calls, page)
	result.Destinations = make([]admin.Destination, len(page))
	for i, r := range page {
		result.Destinations[i] = r.Destination
	}
	return result, nil
}

// find returns the records of the message, oldest first. There is at least one.
func (t Tracker) find(ctx context.Context, search admin.TrackSearch) (entries []trail.Entry, err error) {
	what := fmt.Sprintf("the id %q", search.ID)
	switch {
	case (search.ID == "") == (search.Name == ""):
		return nil, fault.New(fault.Invalid, "name either an id or a name to track")
	case search.Name != "":
		what = fmt.Sprintf("the name %q", search.Name)
		entries, err = t.latestNamed(ctx, search.Name)
	default:
		entries, err = t.withID(ctx, search.ID)
	}
	if err == nil && len(entries) == 0 {
		err = fault.New(fault.NotFound, "the audit trail at %s has no message with %s", t.View().Self.Name, what).
			WithRemedy("its origin may not have reported it yet, a group is recorded only under its own name, " +
				"and a byte message is recorded only with `audit: true` on its queue")
	}
	return entries, err
}

func (t Tracker) withID(ctx context.Context, id string) (entries []trail.Entry, err error) {
	id, err = t.Archive.RecordedID(ctx, id)
	if err != nil {
		return nil, err
	}
	err = t.Archive.Each(ctx, trail.Query{ID: id, NewestFirst: true}, func(e *trail.Entry) bool {
		entries = append(entries, *e)
		return len(entries) < maxRecords
	})
	slices.Reverse(entries)
	return entries, err
}

// latestNamed goes by the order in which puts were reported, since the clocks of their nodes may be wrong. A message
// whose put is not reported yet, or never will be, counts from its first arrival.
func (t Tracker) latestNamed(ctx context.Context, name string) (latest []trail.Entry, err error) {
	type key struct {
		id    string
		putAt int64
	}
	seen := map[key][]trail.Entry{} // going back in time, the messages whose beginning is still to come
	var failure error
	err = t.Archive.Each(ctx, trail.Query{Name: name, NewestFirst: true}, func(e *trail.Entry) bool {
		k := key{e.ID, e.PutAt}
		if seen[k] == nil {
			seen[k], failure = t.withID(ctx, e.ID)
			seen[k] = slices.DeleteFunc(seen[k], func(other trail.Entry) bool { return other.PutAt != e.PutAt })
		}
		latest = seen[k]
		return failure == nil && len(latest) > 0 && beginning(latest) != *e
	})
	return latest, cmp.Or(err, failure)
}

// beginning returns a message's put, or else its first record.
func beginning(entries []trail.Entry) trail.Entry {
	return entries[max(slices.IndexFunc(entries, func(e trail.Entry) bool { return e.Event == audit.Put }), 0)]
}
