package operate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

func errGone(name string) error {
	return fault.New(fault.NotFound, "that message is no longer in %s", name).WithRemedy("list the messages again")
}

func (b browser) read(ctx context.Context, part admin.MessagePart) (content admin.Content, err error) {
	q, record, err := b.recordOf(part.Queue, part.Ref)
	var h message.Header
	if err == nil {
		err = record.Decode(&h)
	}
	if err != nil {
		return content, err
	}
	if hides(ctx, &h) {
		return content, errGone(part.Queue)
	}
	if part.Member < 0 || part.Member > h.Members || part.Offset < 0 || part.Limit < 0 || part.Limit > admin.MaxPartBytes {
		return content, fault.New(fault.Invalid, "the message has %d members, and at most %d bytes are read at once", h.Members, admin.MaxPartBytes)
	}
	var body io.ReaderAt = bytes.NewReader(record.Body())
	if h.Spooled {
		file, err := q.Unit().OpenBody(h.Hash)
		if errors.Is(err, fs.ErrNotExist) {
			return content, errGone(part.Queue)
		} else if err != nil {
			return content, err
		}
		defer file.Close()
		body = file
	}
	var start int64
	if part.Member > 0 {
		h, start, err = message.LocateMember(body, part.Member)
	} else if h.Kind == message.Group {
		content.Members, err = listMembers(&h, io.NewSectionReader(body, 0, h.Size), part)
		return content, err
	}
	if err == nil && part.Offset < h.Size {
		content.Data = make([]byte, min(h.Size-part.Offset, int64(cmp.Or(part.Limit, admin.MaxPartBytes))))
		_, err = body.ReadAt(content.Data, start+part.Offset)
	}
	return content, err
}

// recordOf returns the message that a ref names.
func (b browser) recordOf(name, ref string) (*queue.Queue, message.Record, error) {
	place, badRef := placeOf(ref)
	queues, err := b.lookUp(name)
	if err := cmp.Or(badRef, err); err != nil {
		return nil, nil, err
	}
	for _, q := range queues {
		var cursor queue.Cursor
		var record message.Record
		if err := q.Unit().View(func(tx *queue.ReadTx) { cursor = tx.End(q) }); err != nil {
			return nil, nil, err
		}
		cursor.MoveTo(place)
		_, err := browseFrom(q, &cursor, message.Selector{}, func(m *queue.Stored) bool {
			if refOf(q, m) == ref {
				record = slices.Clone(m.Record)
			}
			return m.Logged().Place().Lane() != place.Lane() // the others have only what has come since
		})
		if err != nil || record != nil {
			return q, record, err
		}
	}
	return nil, nil, errGone(name)
}

func listMembers(group *message.Header, body io.Reader, part admin.MessagePart) (views []message.View, err error) {
	limit, err := admin.PageLimit(part.Limit)
	if err != nil {
		return nil, err
	}
	members := message.NewGroupReader(group, body)
	for n := 1; n <= group.Members && len(views) < limit; n++ {
		h, err := members.Next()
		if err != nil {
			return nil, err
		}
		if int64(n) <= part.Offset {
			continue
		}
		view := message.NewView(part.Queue, &h, &message.Entry{})
		view.Group = &message.GroupView{ID: group.ID, IDBase64: message.Exact(group.ID), Index: n, Count: group.Members}
		if h.Kind == message.Bytes {
			start, err := io.ReadAll(io.LimitReader(members, admin.PreviewBytes+1))
			if err != nil {
				return nil, err
			}
			setPreview(&view, start)
		}
		views = append(views, view)
	}
	return views, nil
}
