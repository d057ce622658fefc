package psbroker

import (
	"context"
	"slices"
	"time"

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
	part
	Log      logID         `json:"log"`
	Patterns []string      `json:"patterns"`
	From     message.From  `json:"from"`
	Ago      time.Duration `json:"ago,omitempty"`
	Cut      []string      `json:"cut,omitempty"` // the neighbours for whose side the broker answers too
	MaxBytes int           `json:"max_bytes"`
	// Gone has, for some origins, the time of put before which the broker gives its copies, as they have none.
	Gone map[string]int64 `json:"gone,omitempty"`
	// As the last page gave them.
	At    []byte `json:"at,omitempty"`
	Until []byte `json:"until,omitempty"`
	After string `json:"after,omitempty"`
}

type page struct {
	at, until []byte
	after     string
	done      bool
	removed   int64 // publications, on any topic, that retention took from the rest of the log since the last page
	entries   []message.Entry
}

func (p *page) encode() []byte {
	b := binenc.AppendBytes(binenc.AppendBytes(binenc.AppendBytes(nil, p.at), p.until), p.after)
	b = binenc.AppendUint(binenc.AppendBool(b, p.done), uint64(p.removed))
	for i := range p.entries {
		b = message.AppendEntry(b, &p.entries[i])
	}
	return b
}

func readPage(data []byte) (page, error) {
	in := binenc.NewReader(data)
	p := page{at: slices.Clone(in.Bytes()), until: slices.Clone(in.Bytes()), after: in.Text(), done: in.Bool()}
	p.removed = in.Max(1 << 40)
	for in.Len() > 0 {
		p.entries = append(p.entries, message.ReadEntry(&in))
	}
	return p, in.Err()
}

// A search is a pageRequest at work.
type search struct {
	pageRequest
	asked     time.Time // Ago counts back from this
	log       *Log
	queue     *queue.Queue
	at, until queue.Cursor
	page      page
	room      int
	full      bool
}

func (b *Broker) answerPage(ctx context.Context, request []byte) ([]byte, error) {
	s := search{asked: time.Now()}
	if err := decodeRequest(request, &s.pageRequest); err != nil {
		return nil, err
	}
	if len(s.Patterns) > MaxPatterns {
		return nil, fault.New(fault.Invalid, "a request for history may have %d patterns", MaxPatterns)
	}
	s.log = (*b.logs.Load())[s.Log]
	if s.log == nil {
		return (&page{done: true}).encode(), nil
	}
	s.queue = s.log.queue
	if s.Kept {
		s.queue = s.log.kept
	}
	s.at, s.until, s.room = readCursor(s.At), readCursor(s.Until), min(max(s.MaxBytes, minPageBytes), maxPageBytes)
	if len(s.Until) == 0 {
		// What is appended but not yet synced might have passed the readers' patterns before they were known.
		err := s.log.unit.UpdateWait(ctx, func(tx *queue.Tx) error {
			s.until = tx.End(s.queue)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	step := s.scan
	if s.From == message.FromRetained {
		step = s.walkTopics
	} else if err := s.log.unit.View(s.skipRemoved); err != nil {
		return nil, err
	}
	for began := time.Now(); !s.page.done && !s.full && time.Since(began) < pageTime; {
		if err := s.log.unit.View(step); err != nil {
			return nil, err
		}
	}
	s.page.at, s.page.until, s.page.after = s.at.AppendAll(nil), s.until.AppendAll(nil), s.After
	return s.page.encode(), nil
}

func readCursor(data []byte) queue.Cursor {
	in := binenc.NewReader(data) // the first request has none, and reads zeros
	return queue.ReadAllOfCursor(&in)
}

// add puts a publication on the page if it fits. The first always does.
func (s *search) add(m queue.Logged) bool {
	e := m.Entry()
	s.room -= len(e.Record)
	if s.room < 0 && len(s.page.entries) > 0 {
		s.full = true
		return false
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
	t, oldest := s.log.broker.tree.Load(), s.Ago+time.Since(s.asked)
	var h message.Header
	s.page.done = tx.Scan(s.queue, s.span(), func(m queue.Logged) queue.Verdict {
		if s.From == message.FromTime && m.Age() > oldest || !matchesAny(s.Patterns, m.Topic()) {
			return queue.Pass
		}
		if m.Entry().For != "" {
			m.Header(&h)
			if !s.standsIn(t, &h) {
				return queue.Pass
			}
		}
		if s.Kept && !s.log.isLatest(tx, m, true) || s.add(m) {
			return queue.Pass
		}
		return queue.Stop
	})
}

// standsIn reports whether the broker gives its copy of another's publication, because the origin will not.
func (s *search) standsIn(t *tree, h *message.Header) bool {
	next := t.toward[h.Origin]
	return next == "" || slices.Contains(s.Cut, next) || h.PutAt.Add(h.Delay).UnixMilli() < s.Gone[h.Origin]
}

func (s *search) walkTopics(tx *queue.ReadTx) {
	topics := s.log.topicsAfter(tx, prefixesOf(s.Patterns), s.After)
	s.page.done = len(topics) == 0
	for _, topic := range topics {
		if matchesAny(s.Patterns, topic) {
			if m, ok := s.log.latestOf(tx, topic, &s.until); ok && !s.add(m) {
				return
			}
		}
		s.After = topic
	}
}
