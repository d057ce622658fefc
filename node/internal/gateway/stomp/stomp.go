// Package stomp serves STOMP 1.0, 1.1 and 1.2 over TCP and WebSocket, by translating frames into calls on a session.
//
// Frames are pipelined, and their receipts are sent in order, each once its change is on disk. As the protocol
// demands, a refusal is an ERROR frame and the end of the connection.
package stomp

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	release "github.com/postroad-mq/postroad/internal/version"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	minHeartbeat = 100 * time.Millisecond
	// A client is taken for dead after this many of its intervals, plus the grace, without a byte.
	missedHeartbeats = 2
	heartbeatGrace   = time.Second
	maxConnectBody   = 1024
)

// Serve serves one client until it leaves.
func Serve(conn *gateway.Conn) error { return serve(conn, nil) }

type connection struct {
	*gateway.Conn
	websocket *socket // nil over TCP
	refused   atomic.Bool

	// The rest is the reader's own, though others may read version once there is a session.
	version       version
	clientID      string
	idle          time.Duration
	subscriptions map[string]*subscription // by the client's id
	byNumber      map[int]*subscription
	temporaries   map[string]string // the secret names of its temporary queues, by destination
	lastNumber    int
	transactions  map[string]*transaction
}

// A frameError is the refusal of one frame.
type frameError struct {
	error
	receipt string
	version version
}

func (e frameError) Unwrap() error { return e.error }

var errDisconnect = errors.New("the client disconnected")

func serve(conn *gateway.Conn, websocket *socket) error {
	c := &connection{
		Conn: conn, websocket: websocket, temporaries: map[string]string{},
		subscriptions: map[string]*subscription{}, byNumber: map[int]*subscription{}, transactions: map[string]*transaction{},
	}
	defer c.clearTemporaries()
	return c.Run(c.read, writeRefusal)
}

func writeRefusal(out *bufio.Writer, refusal error) error {
	of, _ := errors.AsType[frameError](refusal)
	f := frame{command: "ERROR", body: []byte(refusal.Error())}
	f.add("message", refusal.Error())
	f.add("code", fault.CodeOf(refusal).Error())
	f.add("receipt-id", of.receipt)
	if errors.Is(refusal, errVersion) {
		f.add("version", "1.0,1.1,1.2")
	}
	f.add("content-type", "text/plain")
	f.add("content-length", strconv.Itoa(len(f.body)))
	_, err := out.Write(f.encode(of.version))
	return err
}

// refusalOf ties an error to the frame that caused it.
func (c *connection) refusalOf(receipt string, err error) error {
	return frameError{err, receipt, c.version}
}

func (c *connection) read() error {
	for !c.refused.Load() {
		if err := c.Await(c.idle); err != nil {
			return err
		}
		maxBody := maxConnectBody
		if c.Session != nil {
			maxBody = c.MaxBody()
		}
		f, err := readFrame(c.In, c.version, maxBody)
		if err == nil && f.command != "" {
			err = c.dispatch(&f)
		}
		if err != nil {
			return c.refusalOf(f.get("receipt"), err)
		}
	}
	return net.ErrClosed // The refusal is reported in its turn, and becomes the cause.
}

func (c *connection) dispatch(f *frame) error {
	switch {
	case c.Session == nil && f.connects():
		return c.connect(f)
	case c.Session == nil:
		return invalid("%s came before CONNECT", f.command).WithRemedy("connect first")
	}
	switch f.command {
	case "SEND":
		return c.send(f)
	case "ACK", "NACK":
		return c.acknowledge(f)
	case "SUBSCRIBE":
		return c.subscribe(f)
	case "UNSUBSCRIBE":
		return c.unsubscribe(f)
	case "BEGIN":
		return c.begin(f)
	case "COMMIT", "ABORT":
		return c.finish(f)
	case "DISCONNECT":
		for _, s := range c.subscriptions {
			c.cancel(s)
		}
		c.answer(f)(nil)
		return errDisconnect
	}
	return invalid("the client is connected already; send %s only once", f.command)
}

// answer returns the done function for a frame. Its outcome becomes the receipt, if one was asked for, or an ERROR.
func (c *connection) answer(f *frame) (done func(error)) {
	receipt := f.get("receipt")
	expected := c.Expect(func(err error) error {
		if err != nil {
			return c.refusalOf(receipt, fault.New(fault.CodeOf(err), "%v", err))
		} else if receipt == "" {
			return nil
		}
		answer := frame{command: "RECEIPT"}
		answer.add("receipt-id", receipt)
		return c.Send(answer.encode(c.version))
	})
	return func(err error) {
		if err != nil {
			c.refused.Store(true) // so that later frames do not overtake this one
		}
		expected(err)
	}
}

var errVersion = invalid("the node speaks STOMP 1.0, 1.1 and 1.2").
	WithRemedy("name one of them in accept-version")

func (c *connection) connect(f *frame) error {
	switch offered := strings.Split(strings.ReplaceAll(f.get("accept-version"), " ", ""), ","); {
	case slices.Contains(offered, string(v12)):
		c.version = v12
	case slices.Contains(offered, string(v11)):
		c.version = v11
	case f.get("accept-version") == "" || slices.Contains(offered, string(v10)):
		c.version = v10
	default:
		return errVersion
	}
	sends, wants, err := heartbeats(f.get("heart-beat"))
	if err != nil {
		return err
	}
	if err := c.Login(f.get("login"), f.get("passcode")); err != nil {
		return err
	}
	c.clientID = f.get("client-id")
	if sends > 0 {
		c.idle = missedHeartbeats*sends + heartbeatGrace
	}
	answer := frame{command: "CONNECTED"}
	answer.add("version", string(c.version))
	answer.add("server", "postroad/"+release.String())
	answer.add("heart-beat", fmt.Sprintf("%d,%d", wants.Milliseconds(), sends.Milliseconds()))
	if err := c.Send(answer.encode(c.version)); err != nil {
		return err
	}
	if wants > 0 {
		c.Beat(wants, []byte("\n"))
	}
	return nil
}

// heartbeats returns the intervals that the node agrees to. 0 is none.
func heartbeats(header string) (sends, wants time.Duration, err error) {
	if header == "" {
		return 0, 0, nil
	}
	interval := func(text string) time.Duration {
		ms, bad := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
		if bad != nil {
			err = invalid("heart-beat is %.40q", header).
				WithRemedy("give two numbers of milliseconds, as in 10000,10000")
		}
		if ms == 0 {
			return 0
		}
		return max(time.Duration(ms)*time.Millisecond, minHeartbeat)
	}
	first, second, _ := strings.Cut(header, ",")
	sends, wants = interval(first), interval(second)
	return sends, wants, err
}

func (c *connection) send(f *frame) error {
	put, err := putOf(f, time.Now())
	if err == nil {
		err = c.expectReplies(put.Header.ReplyTo)
	}
	for _, address := range [...]*string{&put.To, &put.Header.ReplyTo} {
		if err == nil {
			*address, err = c.resolveTemporary(*address)
		}
	}
	if err != nil {
		return err
	}
	if f.get("transaction") != "" {
		return c.addToTransaction(f, put.TransactionBytes(), func(t *transaction) { t.puts = append(t.puts, put) })
	}
	done := c.answer(f)
	c.Session.Put(c.Ctx, session.Number{}, &put, func(_ string, err error) { done(err) })
	return nil
}
