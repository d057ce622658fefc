package amqp

import (
	"bufio"
	"math"
	"sync"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
)

// window is what the node gives as both windows of a session. It paces a client by the credit of its links instead.
const window = math.MaxInt32

// An amqpSession is one channel of a connection. The node answers with the client's own channel and handles.
type amqpSession struct {
	conn         *connection
	channel      uint16
	nextIncoming atomic.Uint32 // counts the client's transfer frames

	// The reader's own.
	links      map[uint32]link
	transacted bool // it has had a coordinator

	turn         chan struct{} // the lock that a sender holds for all frames of one message
	windowOpened wake.Signal

	mu           sync.Mutex // guards the rest, and the state of its senders
	nextOutgoing uint32     // counts the node's transfer frames
	remoteWindow uint32     // how many more of those the client takes
	nextDelivery uint32
	unsettled    map[uint32]*delivery // by the id under which it was sent
}

// A link is a receiver, a sender, or an endpoint that carries no messages.
type link interface {
	base() *endpoint
	// stop ends the link's work. crashed says that the client left without a word.
	stop(crashed bool)
}

// An endpoint is what every link has.
type endpoint struct {
	session  *amqpSession
	handle   uint32
	detached atomic.Bool // the node has sent its detach; set under the lock for writing

	release func()       // if not nil, frees what the link has claimed, once it has stopped
	onClose func() error // if not nil, runs after that when the client closes the link and does not just detach it
}

func (e *endpoint) base() *endpoint { return e }
func (e *endpoint) stop(bool)       {}

// sendDetach ends the link from the node's side, unless that has been done. cause may be nil.
func (e *endpoint) sendDetach(closed bool, cause error) error {
	return e.session.send(func(out *bufio.Writer) error { return e.writeDetach(out, closed, cause) })
}

func (e *endpoint) writeDetach(out *bufio.Writer, closed bool, cause error) error {
	if e.detached.Swap(true) {
		return nil
	}
	return writeFrame(out, e.session.channel, codec.Detach{Handle: e.handle, Closed: closed, Error: amqpError(cause)})
}

func (c *connection) begin(f *codec.Frame) error {
	theirs, err := codec.ReadBegin(f.Fields)
	if err != nil {
		return err
	}
	if f.Channel >= maxSessions {
		return fault.New(fault.Full, "one connection may have %d sessions", maxSessions).WithRemedy("close some, or open another")
	}
	s := &amqpSession{
		conn: c, channel: f.Channel, links: map[uint32]link{}, turn: make(chan struct{}, 1), windowOpened: wake.New(),
		remoteWindow: theirs.IncomingWindow, unsettled: map[uint32]*delivery{},
	}
	s.nextIncoming.Store(theirs.NextOutgoingID)
	c.sessions[f.Channel] = s
	return c.Send(frame(f.Channel, codec.Begin{
		RemoteChannel: f.Channel, IncomingWindow: window, OutgoingWindow: window, HandleMax: min(theirs.HandleMax, math.MaxInt32),
	}))
}

// send writes frames and flushes.
func (s *amqpSession) send(frames func(out *bufio.Writer) error) error {
	if err := s.conn.Write(frames); err != nil {
		return err
	}
	return s.conn.Flush()
}

// flowLocked returns a flow with the session's own fields. It must be written before the lock for writing is given up.
func (s *amqpSession) flowLocked() codec.Flow {
	return codec.Flow{NextIncomingID: s.nextIncoming.Load(), IncomingWindow: window, NextOutgoingID: s.nextOutgoing, OutgoingWindow: window}
}

// writeFlow writes a flow that fill has completed under mu, unless that returns false.
func (s *amqpSession) writeFlow(out *bufio.Writer, fill func(*codec.Flow) bool) error {
	s.mu.Lock()
	flow := s.flowLocked()
	wanted := fill(&flow)
	s.mu.Unlock()
	if !wanted {
		return nil
	}
	return writeFrame(out, s.channel, flow)
}

var errNoLink = outOfPlace("a frame for a link that is not attached")

func (s *amqpSession) flow(f *codec.Frame) error {
	flow, err := codec.ReadFlow(f.Fields)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.remoteWindow = remaining(flow.NextIncomingID, flow.IncomingWindow, s.nextOutgoing)
	s.mu.Unlock()
	s.windowOpened.Notify()
	if !flow.HasHandle && flow.Echo {
		return s.send(func(out *bufio.Writer) error { return s.writeFlow(out, func(*codec.Flow) bool { return true }) })
	} else if !flow.HasHandle {
		return nil
	}
	switch l := s.links[flow.Handle].(type) {
	case nil:
		return errNoLink
	case *sender:
		return l.flow(&flow)
	case *receiver:
		if flow.Echo {
			return s.send(l.writeCredit)
		}
	}
	return nil
}

// remaining returns what is left of an allowance that the client gave when it had counted seen, now that sent have gone.
func remaining(seen, allowance, sent uint32) uint32 { return allowance - min(allowance, sent-seen) }

func (s *amqpSession) transfer(f *codec.Frame) error {
	t, err := codec.ReadTransfer(f.Fields)
	if err != nil {
		return err
	}
	s.nextIncoming.Add(1)
	l := s.links[t.Handle]
	if l == nil {
		return errNoLink
	} else if l.base().detached.Load() {
		return nil // The client has yet to hear.
	}
	r, ok := l.(*receiver)
	if !ok {
		return outOfPlace("a message on a link on which it receives")
	}
	return r.transfer(&t, f.Payload)
}

func (s *amqpSession) attach(f *codec.Frame) error {
	theirs, err := codec.ReadAttach(f.Fields)
	if err != nil {
		return err
	}
	if s.links[theirs.Handle] != nil {
		return outOfPlace("an attach with a handle that is in use")
	} else if s.conn.links == maxLinks {
		return fault.New(fault.Full, "one connection may have %d links", maxLinks).WithRemedy("close some, or open another")
	}
	s.conn.links++
	e := &endpoint{session: s, handle: theirs.Handle}
	s.links[e.handle] = e
	ours := codec.Attach{
		Name: theirs.Name, Handle: theirs.Handle, Receiver: !theirs.Receiver, SenderSettleMode: theirs.SenderSettleMode,
		Source: theirs.Source, Target: theirs.Target,
	}
	var start func() error
	var refusal error
	if theirs.Receiver {
		ours.Source, ours.ReceiverSettleMode = nil, theirs.ReceiverSettleMode
		start, refusal = s.attachSender(e, &theirs, &ours)
	} else {
		ours.Target = nil
		start, refusal = s.attachReceiver(e, &theirs, &ours)
	}
	if err := s.conn.Write(func(out *bufio.Writer) error { return writeFrame(out, s.channel, ours) }); err != nil {
		return err
	}
	if refusal != nil { // The attach had no terminus, which tells the client that this follows.
		return e.sendDetach(true, refusal)
	}
	return start()
}

func (s *amqpSession) detach(f *codec.Frame) error {
	theirs, err := codec.ReadDetach(f.Fields)
	if err != nil {
		return err
	}
	l := s.links[theirs.Handle]
	if l == nil {
		return errNoLink
	}
	s.conn.answers.wait()
	e := l.base()
	var refusal error
	s.remove(l, false)
	if theirs.Closed && theirs.Error == nil && e.onClose != nil && !e.detached.Load() {
		refusal = e.onClose()
	}
	return e.sendDetach(theirs.Closed, refusal)
}

func (s *amqpSession) remove(l link, crashed bool) {
	e := l.base()
	l.stop(crashed)
	if e.release != nil {
		e.release()
	}
	delete(s.links, e.handle)
	s.conn.links--
}

// end stops every link, and keeps the durable subscriptions.
func (s *amqpSession) end(crashed bool) {
	for _, l := range s.links {
		s.remove(l, crashed)
	}
}
