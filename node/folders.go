package node

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/session"
	"github.com/postroad-mq/postroad/transfer"
)

const uploadBufferBytes = 1 << 20

// folders runs the inboxes and outboxes of a node's queues, on one trusted session.
type folders struct {
	session  *session.Session
	stateDir string
	log      *slog.Logger

	mu      sync.Mutex
	running map[string]runningFolder // by "inbox QUEUE" or "outbox QUEUE"
}

type runningFolder struct {
	settings *plan.Queue // with only its Inbox or its Outbox
	mover
}

// A mover is an inbox or an outbox.
type mover interface {
	Problems() []admin.Problem
	Close()
}

// apply starts and stops folders to match self. Those whose settings are unchanged go on undisturbed.
func (f *folders) apply(self *plan.Node) {
	wanted := map[string]*plan.Queue{}
	for _, q := range self.Queues {
		if q.Inbox != nil {
			wanted["inbox "+q.Name] = &plan.Queue{Name: q.Name, Inbox: q.Inbox}
		}
		if q.Outbox != nil {
			wanted["outbox "+q.Name] = &plan.Queue{Name: q.Name, Outbox: q.Outbox}
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	kept := map[string]runningFolder{}
	for key, r := range f.running {
		if reflect.DeepEqual(r.settings, wanted[key]) {
			kept[key] = r
		} else {
			r.Close()
		}
	}
	for key, q := range wanted {
		if _, ok := kept[key]; !ok {
			kept[key] = runningFolder{q, f.open(self.Name, q)}
		}
	}
	f.running = kept
}

func (f *folders) open(node string, q *plan.Queue) mover {
	if q.Inbox != nil {
		return transfer.OpenInbox(transfer.InboxOptions{
			Inbox: *q.Inbox, Queue: plan.Address{Queue: q.Name, Node: node}, StateDir: f.stateDir, Logger: f.log,
			Consume: func() (transfer.Consumer, error) { return f.session.Consume(session.Reading{Queue: q.Name}) },
		})
	}
	return transfer.OpenOutbox(transfer.OutboxOptions{
		Outbox: *q.Outbox, Queue: q.Name, Logger: f.log,
		Put: func(ctx context.Context, h *message.Header, body io.Reader, done func(error)) {
			p := &session.Put{To: q.Name, Header: *h}
			if err := f.load(ctx, p, body); err != nil {
				done(err)
				return
			}
			f.session.Put(ctx, session.Number{}, p, func(_ string, err error) { done(err) })
		},
	})
}

// load gives p its body: in memory if it is small, and otherwise as an upload.
func (f *folders) load(ctx context.Context, p *session.Put, body io.Reader) (err error) {
	if p.Header.Size <= message.MaxInline {
		p.Body, err = io.ReadAll(body)
		return err
	}
	p.Upload, err = f.session.Upload(session.UploadRequest{To: p.To, Header: p.Header, Size: p.Header.Size})
	if err != nil {
		return err
	}
	buf := make([]byte, uploadBufferBytes)
	for n := int64(1); n > 0 && err == nil; {
		n, err = io.CopyBuffer(p.Upload, io.LimitReader(body, uploadBufferBytes), buf)
		if err == nil {
			err = ctx.Err()
		}
	}
	if err != nil {
		p.Upload.Abort()
	}
	return err
}

// expect passes word of an arriving body on to the inbox of its queue, if there is one.
func (f *folders) expect(to string, e transfer.Expected) {
	address, err := plan.ParseAddress(to)
	if err != nil {
		return // a broker's
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if inbox, ok := f.running["inbox "+address.Queue].mover.(*transfer.Inbox); ok && inbox.Queue == address {
		inbox.Expect(e)
	}
}

func (f *folders) problems() (all []admin.Problem) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(f.running)) {
		all = append(all, f.running[key].Problems()...)
	}
	return all
}

func (f *folders) close() {
	f.apply(&plan.Node{})
	f.session.Close()
}
