// Package history fetches publications from the logs of other brokers, and gives this broker's.
//
// The Server keeps no state: each request says where to go on. A Client asks for single pages and bodies. A Fetch
// merges the pages of every broker in reach, for one reader. CatchUp goes on visiting brokers until each has answered.
package history

import (
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
)

const (
	minPageBytes = 8 << 10
	maxPageBytes = 256 << 10
)

var (
	askPage = call.Method[Request, call.Raw]{Name: "history"}
	askBody = call.Method[bodyRequest, call.Raw]{Name: "history.body"}
)

// A Part is a run of a log's history that is in order by priority and then by age.
type Part struct {
	Kept      bool `json:"kept,omitempty"` // the latest publications that have outlasted retention
	Transient bool `json:"transient,omitempty"`
}

// A Request asks one log for the next page of its history.
type Request struct {
	Part
	Log      topiclog.ID   `json:"log"`
	Patterns []string      `json:"patterns"`
	From     message.From  `json:"from"`
	Ago      time.Duration `json:"ago,omitempty"`
	Cut      []string      `json:"cut,omitempty"` // the neighbours for whose side the broker answers too
	MaxBytes int           `json:"max_bytes"`
	// Gone has, for some origins, the time of put before which the broker gives its copies, as they have none.
	Gone map[string]int64 `json:"gone,omitempty"`
	// HeadersOnly asks for the same page without its inline bodies. A broker of the first release sends them anyway.
	HeadersOnly bool `json:"headers_only,omitempty"`
	Bookmark
}

// A Bookmark says where the next page begins. The zero Bookmark is the start.
type Bookmark struct {
	At    []byte `json:"at,omitempty"`
	Until []byte `json:"until,omitempty"` // the end of the log when the first page was asked for
	After string `json:"after,omitempty"` // for FromRetained, the last topic
}

// A page is the answer to a Request.
type page struct {
	next    Bookmark
	done    bool
	removed int64 // publications, on any topic, that retention took from the rest of the log since the last page
	entries []message.Entry
}

func (p *page) encode() []byte {
	b := binenc.AppendBytes(binenc.AppendBytes(binenc.AppendBytes(nil, p.next.At), p.next.Until), p.next.After)
	b = binenc.AppendUint(binenc.AppendBool(b, p.done), uint64(p.removed))
	for i := range p.entries {
		b = message.AppendEntry(b, &p.entries[i])
	}
	return b
}

func readPage(data []byte) (page, error) {
	in := binenc.NewReader(data)
	p := page{next: Bookmark{At: slices.Clone(in.Bytes()), Until: slices.Clone(in.Bytes()), After: in.Text()}, done: in.Bool()}
	p.removed = in.Max(1 << 40)
	for in.Len() > 0 {
		p.entries = append(p.entries, message.ReadEntry(&in))
	}
	return p, in.Err()
}

// A bodyRequest asks for a range of a spooled body.
type bodyRequest struct {
	Log    topiclog.ID `json:"log"`
	Hash   []byte      `json:"hash"`
	Offset int64       `json:"offset"`
	Length int64       `json:"length"`
}
