package operate

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/queue"
)

// refOf names one stored message: its place in its queue, and a check that no other message has come to lie there, as
// one can after a restart or a restore.
func refOf(q *queue.Queue, m *queue.Stored) string {
	h := &m.Header
	check := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %d", identityOf(q), h.ID, h.Origin, m.For, h.PutAt.UnixNano()))
	return hex.EncodeToString(append(m.Logged().Place().Append(nil), check[:4]...))
}

func placeOf(ref string) (queue.Place, error) {
	raw, err := hex.DecodeString(ref)
	in := binenc.NewReader(raw)
	place := queue.ReadPlace(&in)
	if err != nil || in.Err() != nil || len(in.Rest()) != 4 {
		return place, fault.New(fault.Invalid, "%q is not the ref of a message", ref).WithRemedy("`postroad find --json` shows each one's")
	}
	return place, nil
}

// identityOf tells a stored queue from the others of its node.
func identityOf(q *queue.Queue) string {
	n := q.Name()
	return fmt.Sprint(n.Kind, " ", n.Queue, " ", n.Via, " ", n.Cluster, " ", q.Unit().Name())
}

// bookmarkAt returns a cursor as text, which a caller keeps between operations. It holds until its unit starts again.
func bookmarkAt(q *queue.Queue, c *queue.Cursor) string {
	return base64.RawURLEncoding.EncodeToString(c.AppendAll(binenc.AppendUint(binenc.AppendBytes(nil, identityOf(q)), q.Unit().Epoch())))
}

// findBookmark reads a bookmark, and returns which of the queues it lies in.
func findBookmark(text string, queues []*queue.Queue) (int, queue.Cursor, error) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	in := binenc.NewReader(raw)
	identity, epoch, cursor := string(in.Bytes()), in.Uint(), queue.ReadAllOfCursor(&in)
	for i, q := range queues {
		if err == nil && in.Err() == nil && identityOf(q) == identity && q.Unit().Epoch() == epoch {
			return i, cursor, nil
		}
	}
	return 0, cursor, fault.New(fault.Conflict, "that list is of another queue, or from before the node restarted").
		WithRemedy("list the messages again from the start")
}

// A filter is a Selection, ready for use. The queue applies its Selector, and takes does the rest.
type filter struct {
	admin.Selection
	counted *queue.Queue // with AsOf
	end     queue.Cursor
}

// newFilter returns the filter for a selection from some queues.
func newFilter(s admin.Selection, queues ...*queue.Queue) (*filter, error) {
	f := &filter{Selection: s}
	if s.Ref != "" {
		if _, err := placeOf(s.Ref); err != nil {
			return nil, err
		}
	}
	if s.AsOf != "" {
		i, end, err := findBookmark(s.AsOf, queues)
		if err != nil {
			return nil, err
		}
		f.counted, f.end = queues[i], end
	}
	return f, nil
}

func (f *filter) takes(q *queue.Queue, m *queue.Stored) bool {
	return (f.Reason == "" || f.Reason == asJSONText(m.Dead)) && (f.For == "" || f.For == m.For) &&
		(f.AsOf == "" || q == f.counted && f.end.Passed(m.Logged().Place())) && (f.Ref == "" || f.Ref == refOf(q, m))
}

// sweep is Queue.Sweep over the selected messages.
func (f *filter) sweep(ctx context.Context, q *queue.Queue, take func(*queue.Tx, *queue.Stored) (bool, error)) (int64, error) {
	return q.Sweep(ctx, f.Selector, func(tx *queue.Tx, m *queue.Stored) (bool, error) {
		if !f.takes(q, m) {
			return false, nil
		}
		return take(tx, m)
	})
}

// asJSONText returns text in a form that comes back from JSON unchanged.
func asJSONText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
