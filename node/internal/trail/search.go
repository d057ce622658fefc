package trail

import (
	"context"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
)

// An Entry is a record in the archive.
type Entry struct {
	audit.Record
	audit.Source
	Number   uint64 // in its chain
	Received time.Time
}

// View returns the entry as operators see it.
func (e *Entry) View() admin.AuditRecord {
	v := admin.AuditRecord{
		Time: e.Time.UTC(), Received: e.Received.UTC(), Node: e.Node, Event: string(e.Event), Unit: e.Unit, Number: e.Number,
		ID: e.ID, Origin: e.Origin, Queue: strings.TrimSuffix(e.Queue, "@"+e.Node), Topic: e.Topic, Name: e.Name,
		User: e.User, Address: e.Address, Operation: e.Operation, Outcome: e.Outcome, Detail: e.Detail,
		ExactNames:   admin.ExactNames{IDBase64: message.Exact(e.ID), NameBase64: message.Exact(e.Name)},
		DetailBase64: message.Exact(e.Detail),
	}
	if e.ID != "" {
		v.Size = new(e.Size)
	}
	if e.Hash != (message.Hash{}) {
		v.BLAKE3 = e.Hash.String()
	}
	return v
}

// MatchName reports whether a name, with or without its folders, matches a pattern in which * is any text.
func MatchName(pattern, name string) bool {
	return name != "" && (names.Glob(pattern, name) || names.Glob(pattern, baseName(name)))
}

// A Query matches the records that have all of its non-empty fields.
type Query struct {
	ID, Name, Node, User string
	Event                audit.Event
	Since, Until         time.Time
	NewestFirst          bool
}

func (q *Query) blocks() blockSearch {
	s := blockSearch{since: q.Since, until: q.Until, backward: q.NewestFirst}
	switch {
	case q.ID != "":
		s.term = newTerm(idField, q.ID)
	case baseName(q.Name) != "" && !strings.Contains(baseName(q.Name), "*"):
		s.term = newTerm(nameField, baseName(q.Name))
	case q.Node != "":
		s.term = newTerm(nodeField, q.Node)
	case q.User != "":
		s.term = newTerm(userField, q.User)
	case q.Event != "":
		s.term = newTerm(eventField, string(q.Event))
	}
	return s
}

func (q *Query) matches(r *audit.Record) bool {
	return (q.ID == "" || q.ID == r.ID) && (q.User == "" || q.User == r.User) && (q.Event == "" || q.Event == r.Event) &&
		(q.Name == "" || MatchName(q.Name, r.Name)) && !r.Time.Before(q.Since) && (q.Until.IsZero() || r.Time.Before(q.Until))
}

// eachIn visits a block's matching records but the first skip, in the query's direction, until visit returns false.
// visit also gets how many of the block's records have been passed by then. The entry is valid only during a visit.
func (q *Query) eachIn(block *audit.Block, skip int, visit func(e *Entry, passed int) bool) bool {
	if q.Node != "" && q.Node != block.Node {
		return true
	}
	e, records := Entry{Source: block.Source, Received: block.Received}, block.Run.Records
	for passed := skip; passed < len(records); passed++ {
		i := passed
		if q.NewestFirst {
			i = len(records) - 1 - passed
		}
		e.Number = block.Run.From.Next + uint64(i)
		if e.Decode(records[i]) == nil && q.matches(&e.Record) && !visit(&e, passed+1) {
			return false
		}
	}
	return true
}

// Each visits the matching records, until visit returns false. The entry is valid only during a visit.
func (a *Archive) Each(ctx context.Context, q Query, visit func(*Entry) bool) error {
	return a.eachBlock(ctx, q.blocks(), func(_ uint64, block *audit.Block) bool {
		return q.eachIn(block, 0, func(e *Entry, _ int) bool { return visit(e) })
	})
}

// RecordedID returns the id under which a message has its records. For a member of a group, that is the group's.
func (a *Archive) RecordedID(ctx context.Context, id string) (string, error) {
	group, hasOwn, isMember := message.GroupOf(id), false, false
	if group == "" {
		return id, nil
	}
	err := a.Each(ctx, Query{ID: id}, func(*Entry) bool { hasOwn = true; return false })
	if err == nil && !hasOwn {
		err = a.Each(ctx, Query{ID: group}, func(e *Entry) bool { isMember = e.Kind == message.Group; return !isMember })
	}
	if isMember {
		return group, err
	}
	return id, err
}

// A Cursor is how far Follow has come. The zero Cursor is the archive's beginning.
type Cursor struct{ block uint64 }

// Follow visits the matching records that have come since the cursor, oldest first, and moves the cursor.
func (a *Archive) Follow(ctx context.Context, q Query, c *Cursor, visit func(*Entry)) error {
	s, end := q.blocks(), a.synced.Load()
	s.first = c.block
	err := a.eachBlock(ctx, s, func(n uint64, block *audit.Block) bool {
		c.block = n + 1
		return q.eachIn(block, 0, func(e *Entry, _ int) bool { visit(e); return true })
	})
	if err == nil {
		c.block = max(c.block, end)
	}
	return err
}
