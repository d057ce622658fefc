package wire

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wake"
)

const (
	minBufferBytes  = 4 << 10   // an idle connection's read buffer
	busyBufferBytes = 256 << 10 // what it grows to while reads keep filling it
	largeFrameBytes = 512 << 10 // beyond this a frame is charged to Memory, and its buffer is not kept
	backlogBytes    = 1 << 20   // of queued frames, beyond which Pace writes them
	writeBytes      = 128 << 10 // must go out within writeTimeout
	writeTimeout    = 2 * IdleTimeout
)

// Memory is where a connection's reader accounts for large frames.
type Memory interface {
	// Reserve waits until n more bytes may be held.
	Reserve(n int) error
	Release(n int)
	// Read reads from the peer, so that one which stalls while it holds memory can be noticed.
	Read(peer io.Reader, p []byte) (int, error)
}

// unlimited is the Memory of a client.
type unlimited struct{}

func (unlimited) Reserve(int) error                          { return nil }
func (unlimited) Release(int)                                {}
func (unlimited) Read(peer io.Reader, p []byte) (int, error) { return peer.Read(p) }

// A Conn carries frames. One goroutine may read; any may send.
//
// Queued frames are written by one goroutine, which takes all that has gathered while it wrote the last ones.
// So a lone frame leaves at once and a busy connection makes few system calls, with no timer.
type Conn struct {
	conn net.Conn

	in       []byte // received; in[next:] is unread
	next     int
	memory   Memory
	reserved int  // for the frame that was read last
	greeting bool // the hello's deadline and size limit hold

	heartbeat, idleTimeout time.Duration
	address                string // that was dialled

	writing sync.Mutex // held across a write; guards spare
	spare   []byte

	mu     sync.Mutex // guards queued and err
	queued []byte
	err    error

	wake   wake.Signal
	done   chan struct{}
	writer sync.WaitGroup
}

func newConn(conn net.Conn, memory Memory) *Conn {
	_ = conn.SetDeadline(time.Now().Add(HelloTimeout)) // A closed connection fails its first read instead.
	return &Conn{
		conn: conn, in: make([]byte, 0, minBufferBytes), greeting: true, heartbeat: Heartbeat, idleTimeout: IdleTimeout,
		wake: wake.New(), memory: memory, done: make(chan struct{}),
	}
}

// start ends the greeting.
func (c *Conn) start() {
	c.greeting = false
	c.writer.Go(func() {
		beat := time.NewTicker(c.heartbeat)
		defer beat.Stop()
		ping := Encode(&Ping{})
		for {
			var frame []byte
			select {
			case <-c.wake:
			case <-beat.C:
				frame = ping
			case <-c.done:
				return
			}
			if c.Write(frame) != nil {
				return
			}
		}
	})
}

// Read returns the next frame that is not a Ping. The payload is valid until the next call.
func (c *Conn) Read() (Type, []byte, error) {
	limit := uint32(MaxFrameBytes)
	if c.greeting {
		limit = MaxHelloBytes
	}
	for {
		if c.reserved > 0 {
			c.memory.Release(c.reserved)
			c.in, c.next, c.reserved = append(make([]byte, 0, minBufferBytes), c.in[c.next:]...), 0, 0
		}
		if err := c.fill(lengthBytes); err != nil {
			return 0, nil, err
		}
		size := binary.LittleEndian.Uint32(c.in[c.next:])
		if size == 0 || size > limit {
			return 0, nil, fault.New(fault.Invalid, "a frame of %d bytes was announced, and must have 1 to %d", size, limit).
				WithRemedy("send a large body as an upload")
		}
		if size > largeFrameBytes {
			if err := c.memory.Reserve(int(size)); err != nil {
				return 0, nil, err
			}
			c.reserved = int(size)
			c.in = slices.Grow(c.in, max(0, c.next+int(size)+2*lengthBytes-len(c.in)))
		}
		if err := c.fill(lengthBytes + int(size)); err != nil {
			return 0, nil, err
		}
		t, payload, _ := Split(c.in[c.next:])
		c.next += lengthBytes + int(size)
		if t != TypePing {
			return t, payload, nil
		}
	}
}

// Buffered reports whether the next Read can return without waiting.
func (c *Conn) Buffered() bool {
	rest := c.in[c.next:]
	return len(rest) > lengthBytes && Type(rest[lengthBytes]) != TypePing &&
		uint32(len(rest)-lengthBytes) >= binary.LittleEndian.Uint32(rest)
}

// fill reads until n bytes are unread.
func (c *Conn) fill(n int) error {
	for len(c.in)-c.next < n {
		full := len(c.in) == cap(c.in)
		c.in, c.next = c.in[:copy(c.in, c.in[c.next:])], 0
		// A small buffer grows with what arrives, not with what is announced.
		if full && cap(c.in) < max(n, busyBufferBytes) {
			c.in = slices.Grow(c.in, 2*cap(c.in)-len(c.in))
		}
		if !c.greeting {
			_ = c.conn.SetReadDeadline(time.Now().Add(c.idleTimeout)) // A closed connection fails the read instead.
		}
		end := cap(c.in)
		if n > writeBytes {
			// Reading far past a large frame would only mean moving the surplus.
			end = min(end, n+lengthBytes)
		}
		got, err := c.memory.Read(c.conn, c.in[len(c.in):end])
		c.in = c.in[:len(c.in)+got]
		if err != nil && len(c.in) < n {
			return err
		}
	}
	return nil
}

// Queue copies encoded frames for sending. It never blocks.
func (c *Conn) Queue(frames []byte) {
	c.mu.Lock()
	first := len(c.queued) == 0
	if c.err == nil {
		c.queued = append(c.queued, frames...)
	}
	c.mu.Unlock()
	if first {
		c.wake.Notify()
	}
}

// Send queues f.
func (c *Conn) Send(f Frame) { c.Queue(Encode(f)) }

// Write writes what is queued and then frames, which may be nil, and waits until the system has them.
// Bulk data goes this way: it is not copied, and queued frames pass between its pieces.
func (c *Conn) Write(frames []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	queued, err := c.queued, c.err
	c.queued = c.spare[:0]
	c.mu.Unlock()
	c.spare = queued
	for _, b := range [...][]byte{queued, frames} {
		for len(b) > 0 && err == nil {
			n := len(b)
			if n >= 3*writeBytes {
				n = writeBytes
			}
			_ = c.conn.SetWriteDeadline(time.Now().Add(writeTimeout)) // A closed connection fails the write instead.
			_, err = c.conn.Write(b[:n])
			b = b[n:]
		}
	}
	if err != nil {
		c.Fail(err)
	}
	return err
}

// Pace waits while many frames are queued. A reader calls it, so that a peer which asks without listening is slowed.
func (c *Conn) Pace() error {
	if c.Queued() > backlogBytes {
		return c.Write(nil)
	}
	return nil
}

// Queued returns how many bytes wait to be written.
func (c *Conn) Queued() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.queued)
}

// Fail hangs up, and drops what is queued. It never blocks.
func (c *Conn) Fail(cause error) {
	c.mu.Lock()
	first := c.err == nil
	if first {
		c.err, c.queued = cause, nil
	}
	c.mu.Unlock()
	if !first {
		return
	}
	close(c.done)
	if secure, ok := c.conn.(*tls.Conn); ok {
		secure.NetConn().Close() // Closing the TLS layer would wait to send an alert.
	} else {
		c.conn.Close()
	}
}

// Close hangs up and waits for the connection's goroutine.
func (c *Conn) Close() {
	c.Fail(net.ErrClosed)
	c.writer.Wait()
}
