package peers

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/pki"
)

const (
	// version is that of everything that replicas say to each other. A later release must go on speaking it until
	// every member's Report shows a newer one.
	version = 1

	lengthBytes   = 4
	maxFrameBytes = 256 << 20

	// Timeout is how long an answer, or the next piece of one, may take.
	Timeout = 5 * time.Second
	// dialTimeout is short, because a replica that is frozen still accepts connections.
	dialTimeout = 2 * time.Second
)

// A Service is what a connection is for.
type Service string

// A hello is the first frame of a connection.
type hello struct {
	Version int     `json:"version"`
	From    string  `json:"from"`
	To      string  `json:"to"`
	Service Service `json:"service"`
}

// A Conn joins two replicas. It carries frames, each a length and that many bytes, and after those any bytes.
type Conn struct {
	*tls.Conn
	release func() bool
}

// newConn returns a connection that is closed when ctx ends.
func newConn(ctx context.Context, secure *tls.Conn) *Conn {
	return &Conn{secure, context.AfterFunc(ctx, func() { secure.NetConn().Close() })}
}

func dial(ctx context.Context, identity *pki.Identity, node, address string, h hello) (*Conn, error) {
	connecting, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	secure, err := (&tls.Dialer{Config: identity.DialConfig(node)}).DialContext(connecting, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := newConn(ctx, secure.(*tls.Conn))
	h.Version = version
	if err := Send(c, h); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close hangs up at once. Closing the TLS layer could wait to send an alert.
func (c *Conn) Close() error {
	c.release()
	return c.NetConn().Close()
}

// beginFrame starts a frame at the end of b, and endFrame completes the one that starts at an offset.
func beginFrame(b []byte) []byte { return append(b, make([]byte, lengthBytes)...) }

func endFrame(b []byte, start int) {
	binary.LittleEndian.PutUint32(b[start:], uint32(len(b)-start-lengthBytes))
}

// WriteFrame sends one frame.
func (c *Conn) WriteFrame(payload []byte) error {
	frame := append(beginFrame(make([]byte, 0, lengthBytes+len(payload))), payload...)
	endFrame(frame, 0)
	return c.WritePiece(frame)
}

// WritePiece sends bytes, within Timeout.
func (c *Conn) WritePiece(b []byte) error {
	if err := c.SetWriteDeadline(time.Now().Add(Timeout)); err != nil {
		return err
	}
	_, err := c.Write(b)
	return err
}

// ReadPiece fills b, within Timeout.
func (c *Conn) ReadPiece(b []byte) error {
	if err := c.SetReadDeadline(time.Now().Add(Timeout)); err != nil {
		return err
	}
	_, err := io.ReadFull(c, b)
	return err
}

// ReadFrame returns the next frame, in buf if it fits. A patience of 0 waits for as long as the connection lasts.
func (c *Conn) ReadFrame(buf []byte, patience time.Duration) ([]byte, error) {
	var deadline time.Time
	if patience > 0 {
		deadline = time.Now().Add(patience)
	}
	if err := c.SetReadDeadline(deadline); err != nil {
		return nil, err
	}
	var length [lengthBytes]byte
	if _, err := io.ReadFull(c, length[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(length[:])
	if size > maxFrameBytes {
		return nil, fmt.Errorf("a replica has announced a frame of %d bytes, and the limit is %d", size, maxFrameBytes)
	}
	buf = slices.Grow(buf[:0], int(size))[:size]
	_, err := io.ReadFull(c, buf)
	return buf, err
}

// Bytes returns the connection for whatever follows its frames, with no deadline.
func (c *Conn) Bytes() (net.Conn, error) { return c, c.SetDeadline(time.Time{}) }

// Send sends a value as a frame of JSON.
func Send[T any](c *Conn, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.WriteFrame(text)
}

// Receive reads what Send has sent.
func Receive[T any](c *Conn, patience time.Duration) (value T, err error) {
	text, err := c.ReadFrame(nil, patience)
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(text, &value)
	return value, err
}
