// Package zeromq serves ZMTP 3.0 and 3.1 as the two sides of a ZeroMQ proxy, by translating onto a session.
// PUB sockets connect to the XSUB side, and SUB sockets to the XPUB side.
package zeromq

import (
	"bufio"
	"errors"
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// ServeXSub takes the messages of one PUB or XPUB socket.
func ServeXSub(conn *gateway.Conn) error { return serve(conn, "XSUB", "PUB", (*connection).publish) }

// ServeXPub sends to one SUB or XSUB socket.
func ServeXPub(conn *gateway.Conn) error {
	history := conn.Node.View().Self.ZeroMQ.History
	return serve(conn, "XPUB", "SUB", func(c *connection) error { return newSubscriber(c, history).read() })
}

type connection struct {
	*gateway.Conn
	peer greeting
}

func serve(conn *gateway.Conn, ours, theirs string, read func(*connection) error) error {
	c := &connection{Conn: conn}
	return c.Run(func() error {
		if err := c.handshake(ours, theirs); err != nil {
			return err
		}
		return read(c)
	}, writeRefusal)
}

// writeRefusal sends ERROR only for a wrong login, because libzmq never connects again after one. 400 is the status
// that it reports as a failed authentication.
func writeRefusal(out *bufio.Writer, refusal error) (err error) {
	if errors.Is(refusal, fault.Login) {
		_, err = out.Write(command("ERROR", appendShort(nil, "400")))
	}
	return err
}

// handshake answers with the mechanism that the peer chose, so one port serves both.
func (c *connection) handshake(ours, theirs string) (err error) {
	if err := c.Send([]byte(signature)); err != nil {
		return err
	}
	c.peer, err = readGreeting(c.In)
	if err != nil {
		return err
	}
	var properties []byte
	switch c.peer.mechanism {
	case "NULL":
		properties, err = c.exchange(greetingEnd("NULL"), "READY")
		if err == nil {
			err = c.Login("", "")
		}
	case "PLAIN":
		properties, err = c.plain()
	default:
		err = errors.Join(c.Send(greetingEnd("NULL")),
			fault.New(fault.Invalid, "the mechanism %q is not served", c.peer.mechanism).WithRemedy("use NULL or PLAIN"))
	}
	if err != nil {
		return err
	}
	kind, err := socketType(properties)
	if err != nil {
		return err
	}
	if strings.TrimPrefix(kind, "X") != theirs {
		return fault.New(fault.Invalid, "a %.20q socket connected to the %s port", kind, strings.ToLower(ours)).
			WithRemedy("connect PUB to xsub, and SUB to xpub")
	}
	return c.Send(command("READY", metadata(ours)))
}

func (c *connection) plain() (properties []byte, err error) {
	hello, err := c.exchange(greetingEnd("PLAIN"), "HELLO")
	if err != nil {
		return nil, err
	}
	user, rest, _ := cutShort(hello)
	password, _, ok := cutShort(rest)
	if !ok {
		return nil, malformed("a HELLO without a user and password")
	}
	if err := c.Login(user, password); err != nil {
		return nil, err
	}
	return c.exchange(command("WELCOME", nil), "INITIATE")
}

// exchange sends one step of the handshake, and returns the data of the command that must answer it.
func (c *connection) exchange(send []byte, want string) ([]byte, error) {
	if err := c.Send(send); err != nil {
		return nil, err
	}
	p, err := readPacket(c.In, maxCommandBytes)
	if err == nil && p.command != want {
		err = malformed("something else where " + want + " belongs")
	}
	return p.data, err
}

// next returns the next packet that is not a PING.
func (c *connection) next(limit func() int) (packet, error) {
	const ttlBytes, maxContextBytes = 2, 16
	for {
		if err := c.Await(0); err != nil {
			return packet{}, err
		}
		p, err := readPacket(c.In, limit())
		if err != nil || p.command != "PING" {
			return p, err
		}
		if len(p.data) < ttlBytes {
			return p, malformed("a PING without a time to live")
		}
		if err := c.Send(command("PONG", p.data[ttlBytes:min(len(p.data), ttlBytes+maxContextBytes)])); err != nil {
			return p, err
		}
	}
}

// publish asks for everything, because subscribers may come later or be on other nodes.
func (c *connection) publish() error {
	everything := append(appendFrameHead(nil, 0, 1), subscribeByte)
	if c.peer.commands {
		everything = command("SUBSCRIBE", nil)
	}
	if err := c.Send(everything); err != nil {
		return err
	}
	limit := func() int { return c.MaxBody() + names.MaxBytes + len(",") }
	note := func(refusal error) error {
		if refusal != nil {
			c.Warn("a ZeroMQ publication was refused", refusal)
		}
		return nil
	}
	for {
		received, err := c.next(limit)
		if err != nil {
			return err
		}
		if received.command == "" {
			put, done := publication(&received, c.Node.View().StrictNames), c.Expect(note)
			c.Session.Put(c.Ctx, session.Number{}, &put, func(_ string, err error) { done(err) })
		}
	}
}
