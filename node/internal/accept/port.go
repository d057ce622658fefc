package accept

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/postroad-mq/postroad/internal/descriptors"
	"github.com/postroad-mq/postroad/internal/fault"
)

const (
	// MaxConnections is the limit of a node's port.
	MaxConnections = 4096
	// maxRefusing is how many connections past the limit are being told so. Further ones are just closed.
	maxRefusing = 256
	// guaranteed is how many more connections a port serves once applications have all the file descriptors
	// that they may. It keeps the command line working.
	guaranteed = 8
	retryPause = 100 * time.Millisecond
)

// Options describe a Port.
type Options struct {
	MaxConnections int
	TLS            *tls.Config // nil for none
	Log            *slog.Logger
}

// A Port is a net.Listener that applies the limits on connections, and then TLS. A connection past a limit is still
// accepted, so that its protocol can say why: see Refusal.
//
// A Port can let go of its address and take it again without disturbing its connections.
type Port struct {
	options Options
	address net.Addr
	ready   chan net.Conn
	closed  chan struct{}
	close   sync.Once
	open    atomic.Int64        // connections
	spare   *semaphore.Weighted // of guaranteed connections

	mu     sync.Mutex   // guards socket
	socket net.Listener // nil while the port is not bound
}

// Listen binds a TCP address.
func Listen(address string, options Options) (*Port, error) {
	socket, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	p := &Port{
		options: options, address: socket.Addr(), socket: socket, spare: semaphore.NewWeighted(guaranteed),
		ready: make(chan net.Conn), closed: make(chan struct{}),
	}
	go p.acceptFrom(socket)
	return p, nil
}

// Addr returns the address that Listen bound.
func (p *Port) Addr() net.Addr { return p.address }

// Unbind frees the address. Accept then waits until Rebind or Close.
func (p *Port) Unbind() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.socket != nil {
		p.socket.Close()
		p.socket = nil
	}
}

// Rebind undoes Unbind.
func (p *Port) Rebind() error {
	socket, err := net.Listen("tcp", p.address.String())
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.socket = socket
	go p.acceptFrom(socket)
	return nil
}

// Close frees the address and ends Accept. It leaves accepted connections open.
func (p *Port) Close() error {
	p.Unbind()
	p.close.Do(func() { close(p.closed) })
	return nil
}

// Accept returns the next connection. Its only error is net.ErrClosed.
func (p *Port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.ready:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// acceptFrom returns once socket is closed.
func (p *Port) acceptFrom(socket net.Listener) {
	for {
		conn, err := socket.Accept()
		switch {
		case err == nil:
			p.Admit(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default: // Such as a lack of file descriptors, which passes.
			p.options.Log.Warn("cannot accept a client", "error", err)
			time.Sleep(retryPause)
		}
	}
}

// Admit takes over a connection. It returns once Accept has that, or it has been closed.
func (p *Port) Admit(raw net.Conn) {
	counted := &countedConn{Conn: raw, port: p}
	if !counted.count() {
		counted.Close()
		return
	}
	var conn net.Conn = counted
	if p.options.TLS != nil {
		conn = tls.Server(conn, p.options.TLS)
	}
	select {
	case p.ready <- conn:
	case <-p.closed:
		counted.Close()
	}
}

// Refusal returns why a connection from a Port must not be served, or nil.
func Refusal(conn net.Conn) error {
	if counted, ok := withoutTLS(conn).(*countedConn); ok {
		return counted.refusal
	}
	return nil
}

// Detach stops counting a connection toward its port's limit, for a protocol that takes it over and has its own.
func Detach(conn net.Conn) {
	if counted, ok := withoutTLS(conn).(*countedConn); ok {
		counted.leftPort.Do(func() { counted.port.open.Add(-1) })
	}
}

// Abort closes a connection at once. Closing its TLS layer could wait to send an alert.
func Abort(conn net.Conn) { withoutTLS(conn).Close() }

func withoutTLS(conn net.Conn) net.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return conn
}

// A countedConn counts toward the limits until it is closed.
type countedConn struct {
	net.Conn
	port               *Port
	refusal            error
	isSpare            bool // from port.spare
	hasDescriptor      bool // from descriptors.Take
	leftPort, returned sync.Once
}

// count reports false if there is no room even to refuse the connection.
func (c *countedConn) count() bool {
	open, limit := int(c.port.open.Add(1)), c.port.options.MaxConnections
	switch {
	case open > limit+maxRefusing:
		return false
	case open > limit:
		c.refusal = fault.New(fault.Full, "the node has %d connections on this port, which is its limit", limit).
			WithRemedy("close some, or share one within each program")
	case descriptors.Take(descriptors.Connection):
		c.hasDescriptor = true
		return true
	case c.port.spare.TryAcquire(1):
		c.isSpare = true
		return true
	default:
		c.refusal = fault.New(fault.Full, "the node has as many connections as its limit of %d open files allows",
			descriptors.Limit()).WithRemedy("close some, or raise that limit (LimitNOFILE or ulimit -n)")
	}
	c.hasDescriptor = descriptors.Take(descriptors.Refusal)
	return c.hasDescriptor
}

func (c *countedConn) Close() error {
	defer Detach(c)
	defer c.returned.Do(func() {
		if c.hasDescriptor {
			descriptors.Return()
		} else if c.isSpare {
			c.port.spare.Release(1)
		}
	})
	return c.Conn.Close()
}

// CloseWrite ends the sending side, where the connection can.
func (c *countedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Unbound returns a port that gets its connections from Admit alone. Something else listens at address.
func Unbound(address string, options Options) *Port {
	return &Port{
		options: options, address: namedAddress(address), spare: semaphore.NewWeighted(guaranteed),
		ready: make(chan net.Conn), closed: make(chan struct{}),
	}
}

type namedAddress string

func (namedAddress) Network() string  { return "tcp" }
func (a namedAddress) String() string { return string(a) }
