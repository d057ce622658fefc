package amqp

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/version"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// A stage is how far the node's side of the handshake has come, which decides how it can refuse.
type stage uint8

const (
	sentNothing stage = iota
	sentMechanisms
	sentOutcome // or a header that the client cannot use
	sentHeader
	sentOpen
)

const (
	soleConnection = "sole-connection-for-container"
	minHeartbeat   = 100 * time.Millisecond
)

var (
	capabilities = []string{"ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS", soleConnection}
	saslGreeting = codec.AppendFrame([]byte(codec.HeaderSASL), codec.FrameSASL, 0, codec.SASLMechanisms{"PLAIN", "ANONYMOUS"}, 0)

	errClientID = fault.New(fault.Invalid, "another connection has this client id").
			WithRemedy("give each its own, or wait until the other has ended")
)

// handshake takes a client with or without SASL, up to the exchange of open frames.
func (c *connection) handshake() error {
	header, err := c.readHeader()
	if err == nil && header == codec.HeaderSASL {
		if err := c.authenticate(); err != nil {
			return err
		}
		header, err = c.readHeader()
	}
	if err != nil {
		return err
	}
	if header != codec.HeaderAMQP {
		return errors.Join(c.advance(sentOutcome, []byte(codec.HeaderAMQP)),
			fault.New(fault.Invalid, "the client does not speak AMQP 1.0").WithRemedy("check its version (0-9-1 is not served) and TLS"))
	}
	if err := c.advance(sentHeader, []byte(codec.HeaderAMQP)); err != nil {
		return err
	}
	return c.open()
}

func (c *connection) readHeader() (string, error) {
	header := make([]byte, len(codec.HeaderAMQP))
	_, err := io.ReadFull(c.In, header)
	return string(header), err
}

func (c *connection) advance(to stage, frames []byte) error {
	return c.Write(func(out *bufio.Writer) error {
		c.stage = to
		if _, err := out.Write(frames); err != nil {
			return err
		}
		return out.Flush()
	})
}

// expect reads the next frame that is not a heartbeat.
func (c *connection) expect(performative codec.Descriptor) (codec.Fields, error) {
	for {
		f, err := c.frames.Read()
		if err != nil || f.Performative == performative {
			return f.Fields, err
		} else if f.Performative != codec.Unknown {
			return f.Fields, outOfPlace("a frame that has no place in the handshake")
		}
	}
}

func saslFrame[P codec.Performative](p P) []byte {
	return codec.AppendFrame(nil, codec.FrameSASL, 0, p, 0)
}

func (c *connection) authenticate() error {
	if err := c.advance(sentMechanisms, saslGreeting); err != nil {
		return err
	}
	first, err := c.expect(codec.IsSASLInit)
	if err != nil {
		return err
	}
	var user, password string
	switch mechanism := first.Text(); mechanism {
	case "ANONYMOUS":
	case "PLAIN":
		user, password, err = c.readPlain(string(first.Binary()))
	default:
		err = fault.New(fault.Login, "the SASL mechanism %.40q is not served", mechanism).WithRemedy("use PLAIN or ANONYMOUS")
	}
	if err == nil {
		err = c.Login(user, password)
	}
	if err != nil {
		return err
	}
	return c.advance(sentOutcome, saslFrame(codec.SASLOK))
}

// readPlain asks for the response if the client's first frame had none.
func (c *connection) readPlain(response string) (user, password string, err error) {
	if response == "" {
		if err := c.Send(saslFrame(codec.SASLChallenge{})); err != nil {
			return "", "", err
		}
		fields, err := c.expect(codec.IsSASLResponse)
		if err != nil {
			return "", "", err
		}
		response = string(fields.Binary())
	}
	parts := strings.SplitN(response, "\x00", 3)
	if len(parts) != 3 {
		return "", "", codec.ErrMalformed
	}
	return parts[1], parts[2], nil
}

func (c *connection) open() error {
	fields, err := c.expect(codec.IsOpen)
	if err != nil {
		return err
	}
	theirs, err := codec.ReadOpen(fields)
	if err != nil {
		return err
	}
	if len(theirs.ContainerID) > maxNameBytes {
		return fault.New(fault.Invalid, "a client id may have %d bytes", maxNameBytes).WithRemedy("shorten it")
	}
	if c.Session == nil {
		if err := c.Login("", ""); err != nil {
			return err
		}
	}
	if slices.Contains(theirs.Desired, soleConnection) {
		c.freeClientID = c.server.clientIDs.claim(theirs.ContainerID)
		if c.freeClientID == nil {
			return errClientID
		}
	}
	hash := sha256.Sum256([]byte(c.Node.Sessions.Info().Node + "/" + theirs.ContainerID))
	c.containerID, c.publisher = theirs.ContainerID, hex.EncodeToString(hash[:8])
	c.product = theirs.Properties.Lookup("product").Text()
	c.maxFrame = int(min(max(theirs.MaxFrameSize, codec.MinFrameBytes), maxFrameBytes))
	if err := c.advance(sentOpen, c.openFrame(false)); err != nil {
		return err
	}
	if theirs.IdleTimeout > 0 {
		c.Beat(max(time.Duration(theirs.IdleTimeout)*time.Millisecond, minHeartbeat), codec.Heartbeat)
	}
	return nil
}

// openFrame returns the node's open. With refused, it says that a close follows.
func (c *connection) openFrame(refused bool) []byte {
	properties := codec.BeginMap(nil)
	properties.Symbol("product").String("postroad").Symbol("version").String(version.String())
	properties.Symbol("topic-prefix").String(session.TopicPrefix)
	if refused {
		properties.Symbol("amqp:connection-establishment-failed").Bool(true)
	}
	return frame(0, codec.Open{
		ContainerID: "postroad/" + c.Node.Sessions.Info().Node, MaxFrameSize: maxFrameBytes, ChannelMax: maxSessions - 1,
		IdleTimeout: uint32(idleTime.Milliseconds() / 2), Offered: capabilities, Properties: properties.End(),
	})
}

// writeRefusal ends the connection in whatever way its stage allows.
func (c *connection) writeRefusal(out *bufio.Writer, refusal error) error {
	outcome, closing := codec.SASLTryLater, codec.Close{Error: amqpError(refusal)}
	if errors.Is(refusal, fault.Login) || errors.Is(refusal, fault.Invalid) {
		outcome = codec.SASLRefused
	}
	if errors.Is(refusal, errClientID) {
		info := codec.BeginMap(nil)
		closing.Error.Info = info.Symbol("invalid-field").Symbol("container-id").End()
	}
	var frames []byte
	switch c.stage {
	case sentNothing:
		frames = slices.Concat(saslGreeting, saslFrame(outcome))
	case sentMechanisms:
		frames = saslFrame(outcome)
	case sentHeader:
		frames = append(c.openFrame(true), frame(0, closing)...)
	case sentOpen:
		frames = frame(0, closing)
	}
	_, err := out.Write(frames)
	return err
}
