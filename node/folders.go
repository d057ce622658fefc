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
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
	"github.com/postroad-mq/postroad/transfer/inbox"
	"github.com/postroad-mq/postroad/transfer/outbox"
)

const uploadBufferBytes = 1 << 20

// folders runs the inboxes and outboxes of a node, on one trusted session.
type folders struct {
	session  *session.Session
	units    *units.Set
	stateDir string
	turn     uint64 // see inbox.Options
	log      *slog.Logger

	mu      sync.Mutex               // guards running
	running map[string]runningFolder // by "inbox QUEUE" or "outbox NAME"
}

type runningFolder struct {
	settings folderSettings
	mover
}

// folderSettings are those of an inbox, or else of an outbox.
type folderSettings struct {
	inbox  *plan.Inbox
	queue  plan.Address // the inbox's
	unit   string
	outbox plan.NodeOutbox
}

// A mover is an inbox or an outbox.
type mover interface {
	Problems() []admin.Problem
	Close()
}

// apply starts and stops folders to match self. Those whose settings are unchanged go on undisturbed.
func (f *folders) apply(self *plan.Node) {
	wanted := map[string]folderSettings{}
	for _, q := range self.Queues {
		if q.Inbox != nil {
			wanted["inbox "+q.Name] = folderSettings{inbox: q.Inbox, queue: plan.Address{Queue: q.Name, Node: self.Name}, unit: q.Unit}
		}
	}
	for _, o := range self.Outboxes() {
		wanted["outbox "+o.Name()] = folderSettings{outbox: o, unit: o.Unit}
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
	for key, settings := range wanted {
		if _, ok := kept[key]; !ok {
			kept[key] = runningFolder{settings, f.open(settings)}
		}
	}
	f.running = kept
}

func (f *folders) open(s folderSettings) mover {
	unit := func() (*queue.Unit, error) { return f.units.Get(s.unit) }
	if s.inbox != nil {
		return inbox.Open(inbox.Options{Inbox: *s.inbox, Queue: s.queue, Turn: f.turn, OpenUnit: unit, StateDir: f.stateDir, Log: f.log})
	}
	return outbox.Open(outbox.Options{
		NodeOutbox: s.outbox, Put: filePutter{f.session, s.outbox.Queue}.put, OpenUnit: unit, StateDir: f.stateDir, Log: f.log,
	})
}

// A filePutter puts an outbox's files through a session.
type filePutter struct {
	session *session.Session
	queue   string // empty for a topic
}

// put is an outbox.PutFile.
func (f filePutter) put(ctx context.Context, h *message.Header, body io.Reader, also func(*queue.Tx, *message.Header)) (*queue.Unit, error) {
	p := &session.Put{To: f.queue, Header: *h}
	if err := f.load(ctx, p, body); err != nil {
		return nil, err
	}
	return f.session.PutWith(ctx, p, also)
}

// load gives p its body: in memory if it is small, and otherwise as an upload.
func (f filePutter) load(ctx context.Context, p *session.Put, body io.Reader) (err error) {
	if p.Header.Size <= message.MaxInline {
		p.Body, err = io.ReadAll(body)
		return err
	}
	request := session.UploadRequest{To: p.To, Topic: p.Header.Topic, Header: p.Header, Size: p.Header.Size}
	request.Header.ID = "" // With an id it might be a repeat, and a full queue would refuse it only once it is written.
	p.Upload, err = f.session.Upload(request)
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
	if r, ok := f.running["inbox "+address.Queue]; ok && r.settings.queue == address {
		r.mover.(*inbox.Inbox).Expect(e)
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
