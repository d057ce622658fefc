// Package copying moves between replicas what their log does not carry: bodies, a learner's first copy of the keys, and
// sound copies of what is damaged.
//
// It keeps one rule. An entry reaches a replica's log only once the replica has synced its bodies, or a later entry
// that removes them is committed, or no voter has them any more.
package copying

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/peers"
	"github.com/postroad-mq/postroad/internal/replica/raftlog"
	"github.com/postroad-mq/postroad/internal/spool"
)

const (
	bodyService  peers.Service = "body"
	shareService peers.Service = "share"
	pageService  peers.Service = "page"
	valueService peers.Service = "value"
)

// A Copier is one member's part in copying, for as long as its data is open. It is safe for concurrent use.
type Copier struct {
	ctx     context.Context // ends before the data is closed
	self    string
	mesh    *peers.Mesh
	file    *member.File
	data    *data.Data
	entries *raftlog.Log
	log     *slog.Logger

	mended  atomic.Int64
	sharing *semaphore.Weighted

	mu       sync.Mutex                  // guards this group
	fetching map[data.Body]chan struct{} // closed when the fetch ends
	early    map[data.Body]*spool.Pin    // bodies that have come before their entry
}

// New returns a copier, and the data that it serves. That has no unit open yet.
func New(ctx context.Context, mesh *peers.Mesh, file *member.File, entries *raftlog.Log, opts data.Options) (*Copier, *data.Data) {
	c := &Copier{
		ctx: ctx, self: opts.Dir.Replica, mesh: mesh, file: file, entries: entries, log: opts.Log, sharing: semaphore.NewWeighted(maxShared),
		fetching: map[data.Body]chan struct{}{}, early: map[data.Body]*spool.Pin{},
	}
	opts.Copies = func(unit string) spool.Copies { return unitCopies{c, unit} }
	c.data = data.New(opts)
	return c, c.data
}

// Mended returns how many damaged values and bodies have been replaced.
func (c *Copier) Mended() int64 { return c.mended.Load() }

// Whole reports whether the member has all of the node's data, as of the entry that it has applied.
func (c *Copier) Whole() bool {
	s := c.file.State()
	return s.Copying == nil && c.data.Applied() >= s.CopiedAt
}

// A request is the first frame to each service.
type request struct {
	Group uint64 `json:"group,string"`
	Unit  string `json:"unit"`
	Key   []byte `json:"key"`              // or a body's hash
	Index uint64 `json:"index,omitempty"`  // the answer must be as of this entry, or a later one
	Start int64  `json:"offset,omitempty"` // in a body
}

// Serve answers another replica. It hangs up on a request that it cannot answer now.
func (c *Copier) Serve(ctx context.Context, from string, service peers.Service, conn *peers.Conn) error {
	r, err := peers.Receive[request](conn, peers.Timeout)
	if err != nil {
		return err
	}
	if r.Group != c.file.State().Roster.Group {
		return errors.New("it is of another group")
	}
	switch service {
	case bodyService:
		return c.serveBody(conn, r)
	case shareService:
		return c.serveShare(ctx, from, conn, r)
	case pageService:
		return c.servePage(ctx, conn, r)
	case valueService:
		return c.serveValue(ctx, conn, r)
	}
	return fmt.Errorf("there is no service %q", service)
}

func (c *Copier) ask(ctx context.Context, name string, service peers.Service, r request) (*peers.Conn, error) {
	conn, err := c.mesh.Dial(ctx, name, service)
	if err != nil {
		return nil, err
	}
	r.Group = c.file.State().Roster.Group
	if err := peers.Send(conn, r); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// sources returns the other voters, after first if that is not "". One that has started again empty is left out, as
// waiting for its answer could hold up the entry that removes it.
func (c *Copier) sources(first string) (names []string) {
	if first != "" {
		names = append(names, first)
	}
	others := c.mesh.Peers()
	for _, m := range c.file.State().Roster.Voters() {
		if m.Name != c.self && m.Name != first && others[m.Name].Phase != peers.Empty {
			names = append(names, m.Name)
		}
	}
	return names
}

// sleep reports whether ctx outlasted the pause.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
