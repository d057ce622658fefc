package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// ErrLost says that a publication's body cannot be had: it is gone or damaged, or can never fit the unit.
var ErrLost = errors.New("the body is lost")

// A Client asks other brokers for their history. It is safe for concurrent use.
type Client struct {
	calls    *call.Exchange
	trees    *tree.Current
	surveyor *interest.Surveyor
}

// NewClient returns the client of one broker.
func NewClient(calls *call.Exchange, trees *tree.Current, surveyor *interest.Surveyor) *Client {
	return &Client{calls, trees, surveyor}
}

// An Item is a publication that has been fetched.
type Item struct {
	Header message.Header
	Born   time.Time // when it was put, by this node's clock
	record message.Record
	node   string
	log    topiclog.ID
}

// Entry returns the publication with its present age.
func (i *Item) Entry() message.Entry { return message.Entry{Record: i.record, Age: time.Since(i.Born)} }

// A Page is some of one log's history.
type Page struct {
	Items   []Item
	Next    Bookmark
	Done    bool
	removed int64
}

// Page asks a broker for one page. It leaves out what does not match the request, or no producer could have sent.
func (c *Client) Page(ctx context.Context, node string, r Request) (Page, error) {
	r.MaxBytes = cmp.Or(r.MaxBytes, maxPageBytes)
	answer, err := askPage.Call(ctx, c.calls.To(node).Waking(), r)
	if err != nil {
		return Page{}, err
	}
	p, err := readPage(answer)
	if err != nil {
		return Page{}, err
	}
	decode := message.Record.Decode
	if r.HeadersOnly {
		decode = message.Record.DecodeHeader
	}
	now, items := time.Now(), make([]Item, 0, len(p.entries))
	for _, e := range p.entries {
		i := Item{record: e.Record, Born: now.Add(-e.Age), node: node, log: r.Log}
		if err := decode(e.Record, &i.Header); err != nil {
			return Page{}, err
		}
		if h := &i.Header; h.Check() == nil && names.CheckTopic(h.Topic, false) == nil && topiclog.MatchesAny(r.Patterns, h.Topic) {
			items = append(items, i)
		}
	}
	return Page{Items: items, Next: p.next, Done: p.done, removed: p.removed}, nil
}

// Body brings an item's spooled body into a unit's spool, or returns nil if it has none. After an error other than
// ErrLost, a call with the same owner goes on where this one stopped.
func (c *Client) Body(ctx context.Context, i *Item, unit *queue.Unit, owner string) (*spool.Pin, error) {
	h := &i.Header
	if !h.Spooled {
		return nil, nil
	}
	if pin := unit.Spool().Pin(h.Hash); pin != nil {
		return pin, nil
	}
	var room *queue.Reservation
	err := unit.Update(func(tx *queue.Tx) (err error) {
		room, err = tx.Reserve(tx.Queue(i.log.FetchQueue()), queue.Load{Disk: h.Size}, queue.StepTransit)
		return err
	}, nil)
	if fault.CodeOf(err) == fault.TooLarge {
		return nil, ErrLost
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoRoom, err)
	}
	defer room.Cancel()
	pin, err := transfer.Fetch(ctx, unit.Spool(), "history/"+owner, h, func(ctx context.Context, offset, length int64) ([]byte, error) {
		return askBody.Call(ctx, c.calls.To(i.node).Waking(), bodyRequest{i.log, h.Hash[:], offset, length})
	})
	if fault.CodeOf(err) == fault.NotFound || errors.Is(err, spool.ErrMismatch) {
		return nil, ErrLost
	}
	return pin, err
}

// errNoRoom marks a failure to fetch a body that is this node's, and not the source's.
var errNoRoom = errors.New("a body cannot be fetched now")
