package operate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

const (
	peekPageBytes    = 256 << 10 // a page ends with the message that passes this
	peekPageMessages = 500
	// maxPeekedBytes is the largest message or group that is shown with its content.
	maxPeekedBytes = 4 << 20
	maxPeeks       = 256 // that can be continued
)

// A peeker shows the messages of a local queue in pages, as `get --peek` does over a consumer.
type peeker struct {
	router *router.Router
	units  *units.Set

	mu      sync.Mutex   // guards cursors
	cursors []peekCursor // oldest first
}

type peekCursor struct {
	name   string
	queue  *queue.Queue
	cursor queue.Cursor
}

func (p *peeker) peek(_ context.Context, s admin.PeekSearch) (page admin.PeekPage, err error) {
	at, err := p.begin(s)
	if err != nil {
		return page, err
	}
	only, err := newFilter(s.Selection, at.queue)
	if err != nil {
		return page, err
	}
	type peeked struct {
		header message.Header
		entry  message.Entry
	}
	var (
		found           []peeked
		bytes, messages int64
		finished        bool
		limit           = int64(min(cmp.Or(max(s.Limit, 0), peekPageMessages), peekPageMessages))
	)
	hasRoom := func() bool { return bytes < peekPageBytes && messages < limit }
	for !finished && hasRoom() && err == nil {
		err = at.queue.Unit().View(func(tx *queue.ReadTx) {
			finished = tx.Browse(at.queue, &at.cursor, s.Selector, func(m *queue.Stored) bool {
				room := hasRoom()
				if room && m.DueIn <= 0 && only.takes(at.queue, m) {
					e := m.Entry
					e.Record, e.Attempts = slices.Clone(e.Record), e.Attempts+1
					found = append(found, peeked{m.Header, e})
					bytes, messages = bytes+int64(len(e.Record)), messages+m.Header.Count()
					if m.Header.Spooled && m.Header.Kind != message.File {
						bytes += m.Header.Size
					}
				}
				return room
			})
		})
	}
	page = admin.PeekPage{Messages: []message.View{}, More: !finished, Next: p.remember(at)}
	for _, m := range found {
		views, failure := show(at.queue, &m.header, &m.entry)
		page.Messages, err = append(page.Messages, views...), cmp.Or(err, failure)
	}
	return page, err
}

// begin returns where a page starts.
func (p *peeker) begin(s admin.PeekSearch) (peekCursor, error) {
	if s.After != "" {
		p.mu.Lock()
		defer p.mu.Unlock()
		i := slices.IndexFunc(p.cursors, func(c peekCursor) bool { return c.name == s.After })
		if i < 0 {
			return peekCursor{}, fault.New(fault.NotFound, "%s no longer knows where that peek had got to", p.router.Self).WithRemedy("start it again")
		}
		at := p.cursors[i]
		p.cursors = slices.Delete(p.cursors, i, i+1)
		return at, nil
	}
	from, err := p.router.View().Destination(s.Queue)
	if err != nil {
		return peekCursor{}, err
	}
	if from.Address.Node != p.router.Self {
		return peekCursor{}, fault.New(fault.Invalid, "the messages of %s are not delivered at %s", from.Address, p.router.Self).
			WithRemedy("`postroad find %s` shows those that wait here on their way", s.Queue)
	}
	u, err := p.units.Get(from.Unit)
	if err != nil {
		return peekCursor{}, err
	}
	q, err := u.Queue(queue.Name{Queue: from.Address.Queue})
	return peekCursor{queue: q}, err
}

func (p *peeker) remember(at peekCursor) (name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	at.name = rand.Text()
	p.cursors = append(p.cursors[max(0, len(p.cursors)+1-maxPeeks):], at)
	return at.name
}

// show returns a message with its body, or the members of a group. A file has only its name.
func show(q *queue.Queue, h *message.Header, e *message.Entry) ([]message.View, error) {
	whole := message.NewView(q.Name().Queue, h, e)
	if h.Kind == message.File || h.Size > maxPeekedBytes {
		return []message.View{whole}, nil
	}
	var body io.Reader = bytes.NewReader(e.Record.Body())
	if h.Spooled {
		file, err := q.Unit().OpenBody(h.Hash)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil // it has been consumed meanwhile
		} else if err != nil {
			return nil, err
		}
		defer file.Close()
		body = file
	}
	if h.Kind == message.Bytes {
		content, err := io.ReadAll(body)
		whole.SetBody(content)
		return []message.View{whole}, err
	}
	var views []message.View
	for members := message.NewGroupReader(h, body); ; {
		member, err := members.Next()
		if errors.Is(err, io.EOF) {
			return views, nil
		} else if err != nil {
			return nil, err
		}
		view, group := message.NewView(whole.Queue, &member, e), *whole.Group
		group.Index = len(views) + 1
		view.Group = &group
		if member.Kind == message.Bytes {
			content, err := io.ReadAll(members)
			if err != nil {
				return nil, err
			}
			view.SetBody(content)
		}
		views = append(views, view)
	}
}
