// Package amqp serves AMQP 1.0, as JMS and other clients use it, by translating its frames into calls on a session.
//
// A connection has one goroutine that reads and handles frames, one that reports the outcomes of what the client sent
// (answers), and one for each link on which the client receives (sender). Links are named for the node's role: a
// receiver takes the client's messages, and a sender delivers to it.
//
// The order of locks is a session's turn, the connection's lock for writing, and a session's mu.
package amqp

import (
	"bufio"
	"context"
	"errors"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
)

// Limits on a connection.
const (
	maxFrameBytes = 64 << 10
	maxSessions   = 1024
	maxLinks      = 4096
	maxNameBytes  = 1024 // of a container or a link
	// A client is asked for a frame in half of this time, and is taken for dead after all of it.
	idleTime = time.Minute
)

// A Server serves the AMQP clients of one node.
type Server struct {
	clientIDs claims // of the clients that want theirs to be unique
	durables  claims // the durable subscriptions that are not shared and have a consumer
}

// Serve serves one client until it leaves.
func (s *Server) Serve(conn *gateway.Conn) error {
	c := &connection{
		Conn: conn, server: s, frames: codec.FrameReader{In: conn.In, MaxBytes: maxFrameBytes}, answers: newAnswers(conn),
		sessions: map[uint16]*amqpSession{}, private: map[string]string{}, transactions: map[string]*transaction{},
	}
	return c.Run(c.serve, c.writeRefusal)
}

type connection struct {
	*gateway.Conn
	server  *Server
	answers *answers
	stage   stage // guarded by the lock for writing

	// The rest is the reader's own, though others may read what the handshake has set.
	frames          codec.FrameReader
	containerID     string
	product         string // the client's library
	publisher       string // stands for containerID in publications
	maxFrame        int    // that may be sent
	freeClientID    func() // nil unless containerID is claimed
	sessions        map[uint16]*amqpSession
	links           int
	private         map[string]string       // the private names of its temporary queues, by their addresses
	transactions    map[string]*transaction // the open ones
	lastTransaction uint64
	accepted        acceptances
}

var errClosed = errors.New("the client closed the connection")

func (c *connection) serve() error {
	err := c.handshake()
	if err == nil {
		c.Go(c.answers.run)
		err = c.read()
	}
	c.accepted.flush()
	if errors.Is(err, errClosed) {
		c.answers.wait()
		c.endSessions(false)
		return errors.Join(err, c.Send(frame(0, codec.Close{})))
	}
	c.End(err)
	c.endSessions(!c.nodeStops())
	return err
}

// nodeStops reports whether the connection has ended through no fault of the client's.
func (c *connection) nodeStops() bool { return errors.Is(context.Cause(c.Ctx), context.Canceled) }

func (c *connection) endSessions(crashed bool) {
	for _, s := range c.sessions {
		s.end(crashed)
	}
	if c.freeClientID != nil {
		c.freeClientID()
	}
}

func (c *connection) read() error {
	for {
		if c.In.Buffered() == 0 {
			c.accepted.flush()
		}
		if err := c.Await(idleTime); err != nil {
			return err
		}
		f, err := c.frames.Read()
		if err == nil {
			err = c.dispatch(&f)
		}
		if err != nil {
			return err
		}
	}
}

func (c *connection) dispatch(f *codec.Frame) error {
	if f.Performative != codec.IsDisposition {
		c.accepted.flush()
	}
	s := c.sessions[f.Channel]
	switch {
	case f.Performative == codec.Unknown:
		return nil
	case f.Performative == codec.IsClose:
		return errClosed
	case f.Performative == codec.IsBegin && s == nil:
		return c.begin(f)
	case s == nil:
		return outOfPlace("a frame for a session that has not begun")
	}
	switch f.Performative {
	case codec.IsTransfer:
		return s.transfer(f)
	case codec.IsDisposition:
		return s.disposition(f)
	case codec.IsFlow:
		return s.flow(f)
	case codec.IsAttach:
		return s.attach(f)
	case codec.IsDetach:
		return s.detach(f)
	case codec.IsEnd:
		c.answers.wait()
		s.end(false)
		delete(c.sessions, f.Channel)
		return c.Send(frame(f.Channel, codec.End{}))
	}
	return outOfPlace("a frame that has no place in a session")
}

func outOfPlace(what string) error {
	return withCondition(conditionNotAllowed, fault.New(fault.Invalid, "the client sent %s", what).WithRemedy("use an AMQP 1.0 library"))
}

func frame[P codec.Performative](channel uint16, p P) []byte {
	return codec.AppendFrame(nil, codec.FrameAMQP, channel, p, 0)
}

func writeFrame[P codec.Performative](out *bufio.Writer, channel uint16, p P) error {
	_, err := out.Write(codec.AppendFrame(out.AvailableBuffer(), codec.FrameAMQP, channel, p, 0))
	return err
}
