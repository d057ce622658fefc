// Package texthub serves the hub text protocol (sub, unsub and pub), by translating its lines into calls on a session.
package texthub

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	// The clock is made for each connection. As a stored topic it would cost every node a write each second.
	clockTopic  = "utc_time"
	clockLayout = "20060102 15:04:05.000000"

	// catchUpTime bounds the wait for the answers to earlier subs.
	catchUpTime = 10 * time.Second
)

// Serve serves one client until it leaves.
func Serve(conn *gateway.Conn) error {
	c := &connection{Conn: conn, drained: wake.New()}
	c.subscriber = gateway.Topics{Conn: conn, Deliver: c.deliver}
	return c.Run(c.read, writeError)
}

type connection struct {
	*gateway.Conn
	subscriber gateway.Topics
	topics     []string
	named      bool // the client has sent a login
	drained    wake.Signal
	stopClock  func() // nil unless the clock is subscribed to
}

func (c *connection) read() error {
	if err := c.Login("", ""); err != nil && !errors.Is(err, fault.Login) { // Where there are users, one must follow.
		return err
	}
	for {
		if err := c.Await(0); err != nil {
			c.catchUp()
			return err
		}
		maxContent := maxCommandBytes
		if c.Session != nil {
			maxContent = c.MaxBody()
		}
		cmd, err := readCommand(c.In, maxContent)
		if err == nil {
			err = c.run(cmd)
		}
		if err != nil {
			return err
		}
	}
}

// run returns only errors that end the connection.
func (c *connection) run(cmd command) error {
	switch {
	case cmd.verb == "":
		return nil
	case cmd.verb == "login":
		return c.login(cmd.argument)
	case c.Session == nil:
		return fault.New(fault.Login, "this node needs a login").WithRemedy("send `login USER PASSWORD` first")
	case cmd.verb == "pub" && cmd.argument != "":
		done := c.Expect(c.report)
		put := session.Put{Header: message.Header{Topic: cmd.argument, Priority: message.DefaultPriority}, Body: cmd.content}
		c.Session.Put(c.Ctx, session.Number{}, &put, func(_ string, err error) { done(err) })
		return nil
	}
	c.Wait() // so that a topic's last message includes this client's own
	if err := names.CheckTopic(cmd.argument, false); err != nil {
		return c.report(fault.New(fault.Invalid, "%v", err).WithRemedy("this protocol has no patterns"))
	}
	if cmd.verb == "sub" {
		return c.report(c.subscribe(cmd.argument))
	}
	return c.report(c.unsubscribe(cmd.argument))
}

func (c *connection) login(argument string) error {
	if c.named {
		return fault.New(fault.Invalid, "the client has logged in already").
			WithRemedy("connect again to change the user")
	}
	c.named = true
	if c.Session != nil { // The network has no users, and then a login is ignored.
		return nil
	}
	user, password, _ := strings.Cut(argument, " ")
	return c.Login(user, password)
}

// report tells the client of a refusal, if there is one. The protocol has no answer for success.
func (c *connection) report(refusal error) error {
	if refusal == nil {
		return nil
	}
	c.Warn("a hub command was refused", refusal) // a publisher may never read
	return errors.Join(c.Write(func(out *bufio.Writer) error { return writeError(out, refusal) }), c.Flush())
}

func writeError(out *bufio.Writer, refusal error) error {
	return writeLine(out, "error "+fault.CodeOf(refusal).Error()+": ", strings.NewReader(refusal.Error()))
}

// subscribe starts from the topic's last message, even if the client has the topic already.
func (c *connection) subscribe(topic string) error {
	if slices.Contains(c.topics, topic) {
		c.catchUp()
	}
	if err := c.unsubscribe(topic); err != nil {
		return err
	}
	if topic == clockTopic {
		return c.startClock()
	}
	return c.setTopics(append(slices.Clone(c.topics), topic))
}

func (c *connection) unsubscribe(topic string) error {
	if topic == clockTopic && c.stopClock != nil {
		c.stopClock()
		c.stopClock = nil
	}
	if at := slices.Index(c.topics, topic); at >= 0 {
		return c.setTopics(slices.Delete(slices.Clone(c.topics), at, at+1))
	}
	return nil
}

func (c *connection) setTopics(topics []string) error {
	err := c.subscriber.Set(slices.Clone(topics), message.FromRetained)
	if err == nil {
		c.topics = topics
	}
	return err
}

// catchUp waits until the client has been sent what there is for it now.
func (c *connection) catchUp() {
	if len(c.topics) == 0 {
		return
	}
	c.Wait()
	select {
	case <-c.drained: // the answer to a wait that was given up
	default:
	}
	c.subscriber.Probe()
	select {
	case <-c.drained:
	case <-c.Ctx.Done():
	case <-time.After(catchUpTime):
	}
}

func (c *connection) deliver(from session.Consumer, batch *message.Batch) error {
	err := c.Pass(from, batch, func(h *message.Header, body io.Reader) error { return c.publication(h.Topic, body) })
	if batch.Drained {
		c.drained.Notify()
	}
	return err
}

func (c *connection) publication(topic string, content io.Reader) error {
	return c.Write(func(out *bufio.Writer) error { return writeLine(out, "pub "+topic+"\r\n", content) })
}

func (c *connection) startClock() error {
	ctx, stop := context.WithCancel(c.Ctx)
	stopped := make(chan struct{})
	c.stopClock = func() { stop(); <-stopped }
	c.Go(func() error {
		defer close(stopped)
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-ticks:
				if err := c.tellTime(); err != nil {
					return err
				}
			case <-ctx.Done():
				return nil
			}
		}
	})
	return c.tellTime()
}

func (c *connection) tellTime() error {
	return errors.Join(c.publication(clockTopic, strings.NewReader(time.Now().UTC().Format(clockLayout))), c.Flush())
}
