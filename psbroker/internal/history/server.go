package history

import (
	"context"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// pageTime is how long a search goes on before it answers with what it has.
const pageTime = time.Second

// Serve has the exchange answer other brokers' requests for history from the logs.
func Serve(calls *call.Exchange, logs *topiclog.Set, trees *tree.Current) {
	s := server{logs, trees}
	askPage.Handle(calls, s.page)
	askBody.Handle(calls, s.body)
}

type server struct {
	logs  *topiclog.Set
	trees *tree.Current
}

func (s server) body(_ context.Context, _ call.Caller, r bodyRequest) (call.Raw, error) {
	if len(r.Hash) != len(message.Hash{}) {
		return nil, fault.New(fault.Invalid, "a request for a body needs its hash")
	}
	log := s.logs.Find(r.Log)
	if log == nil {
		return nil, fault.New(fault.NotFound, "%s no longer has that body", s.trees.Load().Self)
	}
	return transfer.ReadRange(log.Unit().Spool(), message.Hash(r.Hash), r.Offset, r.Length)
}

func (s server) page(ctx context.Context, _ call.Caller, r Request) (call.Raw, error) {
	if len(r.Patterns) > interest.MaxPatterns {
		return nil, fault.New(fault.Invalid, "a request for history may have %d patterns", interest.MaxPatterns)
	}
	log := s.logs.Find(r.Log)
	if log == nil {
		return (&page{done: true}).encode(), nil
	}
	search := search{
		Request: r, asked: time.Now(), tree: s.trees.Load(), archive: log.Archive(), queue: log.Archive().Queue(r.Kept),
		at: readCursor(r.At), until: readCursor(r.Until), room: min(max(r.MaxBytes, minPageBytes), maxPageBytes),
	}
	if err := search.run(ctx, log.Unit()); err != nil {
		return nil, err
	}
	return search.page.encode(), nil
}

func readCursor(data []byte) queue.Cursor {
	in := binenc.NewReader(data) // the first request has none, and reads zeros
	return queue.ReadAllOfCursor(&in)
}

// A search fills the page for one request.
type search struct {
	Request
	asked     time.Time // Ago counts back from this
	tree      *tree.Tree
	archive   topiclog.Archive
	queue     *queue.Queue
	at, until queue.Cursor
	page      page
	room      int
	full      bool
}

func (s *search) run(ctx context.Context, unit *queue.Unit) error {
	if len(s.Until) == 0 {
		// What is appended but not yet synced might have passed the readers' patterns before they were known.
		err := unit.UpdateWait(ctx, func(tx *queue.Tx) error {
			s.until = tx.End(s.queue)
			return nil
		})
		if err != nil {
			return err
		}
	}
	step := s.scan
	if s.From == message.FromRetained {
		step = s.walkLatest
	} else if err := unit.View(s.skipRemoved); err != nil {
		return err
	}
	for began := time.Now(); !s.page.done && !s.full && time.Since(began) < pageTime; {
		if err := unit.View(step); err != nil {
			return err
		}
	}
	s.page.next = Bookmark{At: s.at.AppendAll(nil), Until: s.until.AppendAll(nil), After: s.After}
	return nil
}

// add puts a publication on the page if it fits. The first always does.
func (s *search) add(m queue.Logged) bool {
	e := m.Entry()
	s.room -= len(e.Record)
	if s.room < 0 && len(s.page.entries) > 0 {
		s.full = true
		return false
	}
	if s.HeadersOnly {
		e.Record = e.Record[:len(e.Record)-len(e.Record.Body())]
	}
	s.page.entries = append(s.page.entries, message.Entry{Record: e.Record, Age: e.Age})
	return true
}

func (s *search) span() queue.Span {
	span := queue.Span{At: &s.at, Until: &s.until, Skip: queue.TransientLanes}
	if s.Transient {
		span.Skip = ^span.Skip
	}
	return span
}

func (s *search) skipRemoved(tx *queue.ReadTx) {
	if removed := tx.SkipRemoved(s.queue, s.span()); len(s.At) > 0 && !s.Kept {
		s.page.removed = removed
	}
}

func (s *search) scan(tx *queue.ReadTx) {
	oldest := s.Ago + time.Since(s.asked)
	s.page.done = tx.Scan(s.queue, s.span(), func(m queue.Logged) queue.Verdict {
		switch {
		case s.From == message.FromTime && m.Age() > oldest, !topiclog.MatchesAny(s.Patterns, m.Topic()):
		case m.Entry().For != "" && !s.standsIn(m):
		case s.Kept && !s.archive.StillLatest(tx, m):
		case !s.add(m):
			return queue.Stop
		}
		return queue.Pass
	})
}

// standsIn reports whether the broker gives its copy of another's publication, because the origin will not.
func (s *search) standsIn(m queue.Logged) bool {
	var h message.Header
	m.Header(&h)
	next := s.tree.Toward(h.Origin)
	return next == "" || slices.Contains(s.Cut, next) || h.PutAt.Add(h.Delay).UnixMilli() < s.Gone[h.Origin]
}

func (s *search) walkLatest(tx *queue.ReadTx) {
	s.page.done = s.archive.WalkLatest(tx, s.Patterns, &s.After, &s.until, s.add)
}
