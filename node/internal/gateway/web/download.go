package web

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

type bodyQuery struct {
	Member int `json:"member"`
}

func bodyURL(lease string) string { return "/v1/leases/" + lease + "/body" }

// download sends a leased message's body, a member's, or the list of a group's members.
func (s *server) download(c *call, q bodyQuery) error {
	l := s.leases.find(c.session.User(), c.r.PathValue("lease"))
	if l == nil || !s.leases.extend(l) {
		return errLeaseLost
	}
	var h message.Header
	if l.record.Decode(&h) != nil {
		return fault.New(fault.NotFound, "the body of this message came with it").
			WithRemedy("only one with a body_url is downloaded")
	}
	if q.Member < 0 || q.Member > h.Members {
		return fault.New(fault.NotFound, "the message has %d members, and none with the number %d", h.Members, q.Member)
	}
	var stored io.ReadSeeker = bytes.NewReader(l.record.Body())
	if h.Spooled {
		file, err := l.from.Open(l.tag)
		if err != nil {
			return err
		}
		defer file.Close()
		stored = file
	}
	body := &leasedBody{in: stored, extend: func() { s.leases.extend(l) }, every: l.from.term() / 4, last: time.Now()}
	if h.Kind == message.Group && q.Member == 0 {
		return listMembers(c, l, &h, io.NewSectionReader(body, 0, h.Size))
	}
	var offset int64
	if q.Member > 0 {
		var err error
		h, offset, err = message.LocateMember(body, q.Member)
		if err != nil {
			return err
		}
	}
	// Whatever the body holds, a browser saves it and does not show it.
	header, saveAs := c.w.Header(), map[string]string{}
	if h.Kind == message.File {
		saveAs["filename"] = path.Base(h.Path)
	}
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", saveAs))
	if h.Hash != (message.Hash{}) {
		header.Set("ETag", `"`+h.Hash.String()+`"`)
	}
	http.ServeContent(c.w, c.r, "", h.ModTime, io.NewSectionReader(body, offset, h.Size))
	return nil
}

// A leasedBody keeps its lease going while it is read.
type leasedBody struct {
	in     io.ReadSeeker
	extend func()
	every  time.Duration
	last   time.Time
}

func (b *leasedBody) ReadAt(p []byte, offset int64) (int, error) {
	if time.Since(b.last) > b.every {
		b.last = time.Now()
		b.extend()
	}
	if _, err := b.in.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	return io.ReadFull(b.in, p)
}

func listMembers(c *call, l *lease, group *message.Header, body io.Reader) error {
	c.w.Header().Set("Content-Type", jsonType)
	separator := "["
	err := eachMember(group, body, l.from.queue, l.name, func(m delivery) error {
		if _, err := io.WriteString(c.w, separator); err != nil {
			return err
		}
		separator = ","
		return encode(c.w, m)
	})
	if err == nil {
		_, err = io.WriteString(c.w, "]\n")
	}
	return err
}

// eachMember shows the members of a group that is held under the named lease.
func eachMember(group *message.Header, body io.Reader, queue, lease string, show func(delivery) error) error {
	members := message.NewGroupReader(group, body)
	for n := 1; ; n++ {
		h, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		m := delivery{View: message.NewView(queue, &h, &message.Entry{})}
		m.Group = &message.GroupView{ID: group.ID, Index: n, IDBase64: message.Exact(group.ID), Count: group.Members}
		if h.Kind == message.Bytes && h.Size <= message.MaxInline {
			content := make([]byte, h.Size)
			if _, err := io.ReadFull(members, content); err != nil {
				return err
			}
			m.SetBody(content)
		} else {
			m.BodyURL = bodyURL(lease) + "?member=" + strconv.Itoa(n)
		}
		if err := show(m); err != nil {
			return err
		}
	}
}
