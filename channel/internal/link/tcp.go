package link

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/postroad-mq/postroad/internal/wake"
)

type tcpStream struct {
	*tls.Conn
	socket *tcpSocket
}

func (tcpStream) transport() Transport { return TCP }
func (tcpStream) tryWrite([]byte) bool { return false }
func (s tcpStream) path() pathState    { return tcpPath(s.socket.TCPConn) }

// tlsRecordBytes is the most that TLS puts into one record. It writes each record by itself.
const tlsRecordBytes = 16 << 10

// Write hands all the records of a large frame to the kernel at once.
func (s tcpStream) Write(b []byte) (int, error) {
	if len(b) <= tlsRecordBytes || len(b) > MaxPieceBytes {
		return s.Conn.Write(b)
	}
	records := newFrame(len(b) + len(b)/16) // with room for what TLS adds
	defer records.Release()
	s.socket.gather(records.Data[:0])
	n, err := s.Conn.Write(b)
	return n, errors.Join(err, s.socket.flush())
}

// setHeartbeat keeps an idle stripe known to a NAT, which remembers TCP far longer than UDP. Go's own 15 s would cost
// more than the heartbeats do.
func (s tcpStream) setHeartbeat(every time.Duration) {
	_ = s.socket.SetKeepAlivePeriod(4 * every) // it fails only on a closed socket
}

// close skips TLS's closing alert, which could block; each frame states its own length.
func (s tcpStream) close(string) { s.socket.Close() }

// handshakeTLS runs TLS over a new socket, as its client or its server.
func handshakeTLS(ctx context.Context, socket *tcpSocket, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (*connection, error) {
	conn := side(socket, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	return &connection{stream: tcpStream{conn, socket}, state: conn.ConnectionState(), remote: socket.RemoteAddr()}, nil
}

func dialTCP(ctx context.Context, address string, d dial) (*connection, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if isRefused(err) {
		return nil, errNoListener
	} else if err != nil {
		return nil, err
	}
	socket := newTCPSocket(conn.(*net.TCPConn))
	d.meter.watch(socket.closed, socket.traffic)
	c, err := handshakeTLS(ctx, socket, tls.Client, d.tls)
	if err != nil {
		socket.Close()
	}
	return c, err
}

func (e *Endpoint) acceptTCP() {
	config := e.serverTLS()
	for e.ctx.Err() == nil {
		conn, err := e.tcp.AcceptTCP()
		if err != nil {
			// Out of file descriptors, most likely: others must close first.
			wake.Sleep(e.ctx, 50*time.Millisecond)
			continue
		}
		socket := newTCPSocket(conn)
		if !e.pendingTCP.admit(socket, time.Now()) {
			socket.Close()
			continue
		}
		e.serving.Go(func() {
			l := e.acceptTCPConn(socket, config)
			e.pendingTCP.remove(socket)
			e.handOver(l)
		})
	}
}

func (e *Endpoint) acceptTCPConn(socket *tcpSocket, config *tls.Config) *Link {
	ctx, cancel := context.WithTimeout(e.ctx, handshakeTimeout)
	defer cancel()
	var l *Link
	c, err := handshakeTLS(ctx, socket, tls.Server, config)
	if err == nil {
		e.meterFor(c.state).watch(socket.closed, socket.traffic)
		l, err = e.readHello(ctx, c)
	}
	if err != nil {
		e.report(socket.RemoteAddr(), err)
		// Closing with input unread sends a reset, which can overtake the
		// alert that tells the caller what was wrong.
		_ = socket.CloseWrite()
		_ = socket.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = io.CopyN(io.Discard, socket, 64<<10)
		socket.Close()
	}
	return l
}
