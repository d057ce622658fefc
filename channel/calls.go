package channel

import (
	"context"
	"math"
	"sync"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/pack"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wake"
)

const (
	maxCallBytes = 1 << 20 // of a request, and of a reply
	maxNameBytes = 128
	maxCalls     = 64 // unanswered, in each direction
)

// calls are a session's requests and replies. They travel as control frames, cut to what the link offers, and several
// take turns. A call holds a slot at both ends until the last frame of its reply, also if it is cancelled.
type calls struct {
	*handshake
	wakePump wake.Signal
	answer   func(ctx context.Context, name string, request []byte) ([]byte, error)
	slots    chan struct{}
	running  sync.WaitGroup

	mu       sync.Mutex // guards the fields below, and the calls in them
	last     uint64
	asked    map[uint64]*outCall
	serving  map[uint64]*inCall
	outgoing []*frame.Frame // each holds all that is left to send of a request or reply
}

type outCall struct {
	reply     []byte
	err       error
	done      chan struct{}
	cancelled bool
}

type inCall struct {
	request []byte
	cancel  context.CancelFunc // set once the request is whole
}

func newCalls(h *handshake, wakePump wake.Signal, answer func(context.Context, string, []byte) ([]byte, error)) *calls {
	return &calls{
		handshake: h, wakePump: wakePump, answer: answer, slots: make(chan struct{}, maxCalls),
		asked: map[uint64]*outCall{}, serving: map[uint64]*inCall{},
	}
}

func errNotUp(peer string) error {
	return fault.New(fault.Closed, "the channel to %s is not up", peer).WithRemedy("`postroad channel ls` says why")
}

func errCallSize(what string, size int) error {
	return fault.New(fault.TooLarge, "a %s of %d bytes is over the limit of %d between neighbours", what, size, maxCallBytes)
}

func (c *calls) call(ctx context.Context, name string, request []byte) ([]byte, error) {
	if len(request) > maxCallBytes || len(name) > maxNameBytes {
		return nil, errCallSize("request", len(name)+len(request))
	}
	select {
	case c.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.link.Done():
		return nil, errNotUp(c.ours.To)
	}
	call := &outCall{done: make(chan struct{})}
	f := &frame.Frame{Kind: frame.Call, Data: append(binenc.AppendBytes(nil, name), request...)}
	c.mu.Lock()
	c.last++
	f.Number, c.asked[c.last] = c.last, call
	c.mu.Unlock()
	c.queue(f)
	select {
	case <-call.done:
		return call.reply, call.err
	case <-c.link.Done():
		return nil, errNotUp(c.ours.To)
	case <-ctx.Done():
		c.mu.Lock()
		defer c.mu.Unlock()
		call.cancelled = true
		c.sendCancel(f)
		return nil, ctx.Err()
	}
}

// sendCancel tells the peer of a cancelled call, once its request has gone. The peer ignores an earlier notice.
func (c *calls) sendCancel(request *frame.Frame) {
	if call := c.asked[request.Number]; call != nil && call.cancelled && request.Last {
		c.link.SendControl((&frame.Frame{Kind: frame.Cancel, Number: request.Number}).AppendHead(nil))
	}
}

func (c *calls) queue(f *frame.Frame) {
	c.mu.Lock()
	c.outgoing = append(c.outgoing, f)
	c.mu.Unlock()
	c.wakePump.Notify()
}

// pump sends what the link has room for.
func (c *calls) pump() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.outgoing) > 0 {
		room := c.link.ControlRoom()
		if room == 0 {
			return
		}
		f := c.outgoing[0]
		c.outgoing[0], c.outgoing = nil, c.outgoing[1:]
		part := f.Data[:min(len(f.Data), room)]
		f.Data, f.Last = f.Data[len(part):], len(part) == len(f.Data)
		if !f.Last {
			c.outgoing = append(c.outgoing, f)
		} else if f.Kind == frame.Reply {
			delete(c.serving, f.Number)
		}
		pack.Borrow(func(buf []byte) { c.link.SendControl(f.AppendHead(nil), c.out.Pack(append(buf, part...))) })
		if f.Kind == frame.Call {
			c.sendCancel(f)
		}
	}
}

// handle takes a Call, Reply or Cancel frame.
func (c *calls) handle(f *frame.Frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.Kind == frame.Cancel {
		if call := c.serving[f.Number]; call != nil && call.cancel != nil {
			call.cancel()
		}
		return nil
	}
	part, err := c.in.Unpack(f.Data, pack.MaxBlockBytes)
	if err != nil {
		return frame.Violation("%v", err)
	}
	if f.Kind == frame.Call {
		return c.addRequest(f, part)
	}
	call := c.asked[f.Number]
	if call == nil || len(call.reply)+len(part) > maxCallBytes || f.Code > math.MaxUint8 {
		return frame.Violation("it sent a reply that is too large, or was not asked for")
	}
	call.reply = append(call.reply, part...)
	if !f.Last {
		return nil
	}
	if f.Code != 0 {
		call.reply, call.err = nil, fault.New(fault.Code(f.Code), "%s", frame.Line(string(call.reply)))
	}
	delete(c.asked, f.Number)
	close(call.done)
	<-c.slots
	return nil
}

func (c *calls) addRequest(f *frame.Frame, part []byte) error {
	number := f.Number
	call := c.serving[number]
	if call == nil {
		call = &inCall{}
		c.serving[number] = call
	}
	if len(c.serving) > maxCalls || call.cancel != nil || len(call.request)+len(part) > maxCallBytes+2*maxNameBytes {
		return frame.Violation("it sent a request that is too large, or more than %d at once", maxCalls)
	}
	call.request = append(call.request, part...)
	if !f.Last {
		return nil
	}
	in := binenc.NewReader(call.request)
	name, request := in.Text(), in.Rest()
	if in.Err() != nil || len(name) > maxNameBytes {
		return frame.Violation("it sent a request without a name")
	}
	ctx, cancel := context.WithCancel(context.Background())
	call.request, call.cancel = nil, cancel
	c.running.Go(func() {
		defer cancel()
		reply, err := c.answer(ctx, name, request)
		if err == nil && len(reply) > maxCallBytes {
			err = errCallSize("reply", len(reply))
		}
		out := &frame.Frame{Kind: frame.Reply, Number: number, Data: reply}
		if err != nil {
			out.Code, out.Data = uint64(fault.CodeOf(err)), []byte(frame.Line(err.Error()))
		}
		c.queue(out)
	})
	return nil
}

// stop cancels the answers that are running, and waits for them. No frame may be handled any more.
func (c *calls) stop() {
	c.mu.Lock()
	for _, call := range c.serving {
		if call.cancel != nil {
			call.cancel()
		}
	}
	c.mu.Unlock()
	c.running.Wait()
}
