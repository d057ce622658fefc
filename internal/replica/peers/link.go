package peers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

const (
	linkService Service = "link"

	reportEvery = 100 * time.Millisecond
	// maxSilence is how long a link lasts without a report.
	maxSilence  = 2 * time.Second
	redialPause = 100 * time.Millisecond

	maxQueued = 2048 // messages; Raft sends again what is dropped
	// writeBytes is how much is gathered for one write, and the largest buffer that is kept is a few times that.
	writeBytes = 1 << 20
)

// A link is the connection that this replica keeps to another. It carries Raft's messages there, and reports back.
type link struct {
	name, address string
	queued        chan *pb.Message
	stop          context.CancelFunc
	session       atomic.Pointer[session] // nil while the link is down
	failure       atomic.Pointer[error]   // why it last went down
}

// A session is a link that is up, with the latest report.
type session struct {
	ctx    context.Context // ends when the link goes down
	report Report
}

func (m *Mesh) keepLink(ctx context.Context, l *link) {
	for ctx.Err() == nil {
		err := m.useLink(ctx, l)
		l.failure.Store(&err)
		if l.session.Swap(nil) != nil && ctx.Err() == nil {
			m.opts.Log.Warn("lost another replica", "other", l.name, "cause", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(redialPause):
		}
	}
}

func (m *Mesh) useLink(ctx context.Context, l *link) error {
	var writer sync.WaitGroup
	defer writer.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c, err := dial(ctx, m.opts.Identity, m.opts.Node, l.address, hello{From: m.opts.Self, To: l.name, Service: linkService})
	if err != nil {
		return err
	}
	defer c.Close()
	writer.Go(func() { cancel(l.write(ctx, c)) })
	for {
		report, err := Receive[Report](c, maxSilence)
		if err != nil {
			cancel(err)
			return context.Cause(ctx)
		}
		report.Received = time.Now()
		l.session.Store(&session{ctx, report})
	}
}

func (l *link) write(ctx context.Context, c *Conn) (err error) {
	var buf []byte
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case msg := <-l.queued:
			start := len(buf)
			buf, err = proto.MarshalOptions{}.MarshalAppend(beginFrame(buf), msg)
			if err != nil {
				return err
			}
			endFrame(buf, start)
		}
		if len(l.queued) > 0 && len(buf) < writeBytes {
			continue
		}
		if err := c.WritePiece(buf); err != nil {
			return err
		}
		buf = buf[:0]
		if cap(buf) > 4*writeBytes {
			buf = nil
		}
	}
}

// serveLink is the other end of a link.
func (m *Mesh) serveLink(ctx context.Context, from string, c *Conn) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() {
		defer c.Close()
		tick := time.NewTicker(reportEvery)
		defer tick.Stop()
		for Send(c, m.report()) == nil {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
			}
		}
	})
	appends := newAppendQueue()
	running.Go(func() { appends.drain(ctx, func(msg *pb.Message) { m.opts.Receive(ctx, from, msg) }) })
	for buf := []byte(nil); ; {
		frame, err := c.ReadFrame(buf, 0)
		if err != nil {
			return err
		}
		if cap(frame) <= 4*writeBytes {
			buf = frame
		}
		msg := &pb.Message{}
		if err := proto.Unmarshal(frame, msg); err != nil {
			return err
		}
		if msg.GetType() == pb.MsgApp {
			appends.add(msg, len(frame))
		} else {
			m.opts.Receive(ctx, from, msg)
		}
	}
}

// maxWaitingBytes is twice what a leader sends without an answer.
const maxWaitingBytes = 32 << 20

// An appendQueue lets heartbeats and votes pass entries that wait for their bodies.
type appendQueue struct {
	waiting chan sizedMessage
	bytes   atomic.Int64
}

type sizedMessage struct {
	*pb.Message
	bytes int64
}

func newAppendQueue() *appendQueue { return &appendQueue{waiting: make(chan sizedMessage, maxQueued)} }

// add drops the message if the queue is full. Only one goroutine may call it.
func (q *appendQueue) add(msg *pb.Message, bytes int) {
	if q.bytes.Load() < maxWaitingBytes && len(q.waiting) < cap(q.waiting) {
		q.bytes.Add(int64(bytes))
		q.waiting <- sizedMessage{msg, int64(bytes)}
	}
}

func (q *appendQueue) drain(ctx context.Context, receive func(*pb.Message)) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case next := <-q.waiting:
			receive(next.Message)
			q.bytes.Add(-next.bytes)
		}
	}
}
