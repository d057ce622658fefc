package psbroker

import (
	"context"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

const (
	minPageBytes = 8 << 10
	maxPageBytes = 256 << 10
	pageTime     = time.Second // a search that takes longer answers with what it has
)

// A pageRequest asks one log for the next part of its history. It carries all the state there is.
type pageRequest struct {
	Log      logID         `json:"log"`
	Patterns []string      `json:"patterns"`
	From     message.From  `json:"from"`
	Ago      time.Duration `json:"ago,omitempty"`
	Cut      []string      `json:"cut,omitempty"` // the neighbours for whose side the broker answers too
	MaxBytes int           `json:"max_bytes"`
	// As the last page gave them.
	At    []byte `json:"at,omitempty"`
	Until []byte `json:"until,omitempty"`
	After string `json:"after,omitempty"`
}

type bodyRequest struct {
	Log    logID  `json:"log"`
	Hash   []byte `json:"hash"`
	Offset int64  `json:"offset"`
	Length int64  `json:"length"`
}

type page struct {
	at, until []byte
	after     string
	done      bool
	entries   []message.Entry
}

func (p *page) encode() []byte {
	b := binenc.AppendBytes(binenc.AppendBytes(binenc.AppendBytes(nil, p.at), p.until), p.after)
	b = binenc.AppendBool(b, p.done)
	for i := range p.entries {
		b = message.AppendEntry(b, &p.entries[i])
	}
	return b
}

func readPage(data []byte) (page, error) {
	in := binenc.NewReader(data)
	p := page{at: slices.Clone(in.Bytes()), until: slices.Clone(in.Bytes()), after: in.Text(), done: in.Bool()}
	for in.Len() > 0 {
		p.entries = append(p.entries, message.ReadEntry(&in))
	}
	return p, in.Err()
}

// RegisterCalls adds what the brokers of other nodes may ask of this one.
func (b *Broker) RegisterCalls(peers admin.Mux) {
	peers[callHistory] = admin.Handler{Run: b.answerPage}
	peers[callBody] = admin.Handler{Run: b.answerBody}
}

func (b *Broker) answerBody(_ context.Context, request []byte) ([]byte, error) {
	var r bodyRequest
	if err := decodeRequest(request, &r); err != nil {
		return nil, err
	}
	l, gone := (*b.logs.Load())[r.Log], fault.New(fault.NotFound, "%s no longer has that body", b.self)
	if len(r.Hash) != len(message.Hash{}) || r.Length < 0 || r.Length > maxPageBytes {
		return nil, fault.New(fault.Invalid, "a request for a body needs its hash, and may ask for %d bytes", maxPageBytes)
	} else if l == nil {
		return nil, gone
	}
	file, err := l.unit.OpenBody(message.Hash(r.Hash))
	if err != nil {
		return nil, gone
	}
	defer file.Close()
	data := make([]byte, r.Length)
	if _, err := file.ReadAt(data, r.Offset); err != nil {
		return nil, gone
	}
	return data, nil
}

// A search is a pageRequest at work. Its cursors are for the kept publications, and then for the log.
type search struct {
	pageRequest
	log       *Log
	at, until [2]queue.Cursor
	page      page
	room      int
	full      bool
}

func (b *Broker) answerPage(ctx context.Context, request []byte) ([]byte, error) {
	var s search
	if err := decodeRequest(request, &s.pageRequest); err != nil {
		return nil, err
	}
	if len(s.Patterns) > MaxPatterns {
		return nil, fault.New(fault.Invalid, "a request for history may have %d patterns", MaxPatterns)
	}
	if s.log = (*b.logs.Load())[s.Log]; s.log == nil {
		return (&page{done: true}).encode(), nil
	}
	s.at, s.until, s.room = readCursors(s.At), readCursors(s.Until), min(max(s.MaxBytes, minPageBytes), maxPageBytes)
	if len(s.Until) == 0 {
		// What is appended but not yet synced might have passed the readers' patterns before they were known.
		err := s.log.unit.UpdateWait(ctx, func(tx *queue.Tx) error {
			s.until = [...]queue.Cursor{tx.End(s.log.kept), tx.End(s.log.queue)}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	step := s.scan
	if s.From == message.FromRetained {
		step = s.walkTopics
	}
	for began := time.Now(); !s.page.done && !s.full && time.Since(began) < pageTime; {
		if err := s.log.unit.View(step); err != nil {
			return nil, err
		}
	}
	s.page.at, s.page.until, s.page.after = appendCursors(s.at), appendCursors(s.until), s.After
	return s.page.encode(), nil
}

func appendCursors(c [2]queue.Cursor) []byte { return c[1].AppendAll(c[0].AppendAll(nil)) }

func readCursors(data []byte) [2]queue.Cursor {
	in := binenc.NewReader(data) // the first request has none, and reads zeros
	return [...]queue.Cursor{queue.ReadAllOfCursor(&in), queue.ReadAllOfCursor(&in)}
}

// add puts a publication on the page if it fits. The first always does.
func (s *search) add(m queue.Logged) bool {
	e := m.Entry()
	if s.room -= len(e.Record); s.room < 0 && len(s.page.entries) > 0 {
		s.full = true
		return false
	}
	s.page.entries = append(s.page.entries, message.Entry{Record: e.Record, Age: e.Age})
	return true
}

func (s *search) scan(tx *queue.Tx) {
	l, t := s.log, s.log.broker.tree.Load()
	var h message.Header
	for i, q := range [...]*queue.Queue{l.kept, l.queue} {
		finished := tx.Scan(q, queue.Span{At: &s.at[i], Until: &s.until[i]}, func(m queue.Logged) queue.Verdict {
			if s.From == message.FromTime && m.Age() > s.Ago || !matchesAny(s.Patterns, m.Topic()) {
				return queue.Pass
			}
			if m.Entry().For != "" {
				// It came from another broker, and is given only if its origin cannot be asked.
				if m.Header(&h); t.toward[h.Origin] != "" && !slices.Contains(s.Cut, t.toward[h.Origin]) {
					return queue.Pass
				}
			}
			if q == l.kept && !l.isLatest(tx, m, true) || s.add(m) {
				return queue.Pass
			}
			return queue.Stop
		})
		if !finished {
			return
		}
	}
	s.page.done = true
}

func (s *search) walkTopics(tx *queue.Tx) {
	topics := s.log.topicsAfter(tx, prefixesOf(s.Patterns), s.After)
	s.page.done = len(topics) == 0
	for _, topic := range topics {
		if matchesAny(s.Patterns, topic) {
			if m, ok := s.log.latestOf(tx, topic, &s.until[1]); ok && !s.add(m) {
				return
			}
		}
		s.After = topic
	}
}
