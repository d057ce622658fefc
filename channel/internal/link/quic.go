package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
)

// retryAbove is the number of pending QUIC handshakes above which a caller must
// first prove its address, so that forged packets cannot use up the rest.
const retryAbove = maxPendingHandshakes / 4

func quicConfig(metered bool) *quic.Config {
	return &quic.Config{
		// The default of 1,280 does not fit a VPN whose whole packets have that size.
		InitialPacketSize: 1200,
		// Finding the largest packet that fits takes about 6 KB in each direction.
		DisablePathMTUDiscovery: metered,
		HandshakeIdleTimeout:    handshakeTimeout / 2,
		// The link's own heartbeats decide when a peer is gone.
		MaxIdleTimeout:                 maxHeartbeat + 2*maxSilence,
		MaxIncomingStreams:             2,
		MaxIncomingUniStreams:          -1,
		InitialStreamReceiveWindow:     4 << 20,
		MaxStreamReceiveWindow:         32 << 20,
		InitialConnectionReceiveWindow: 6 << 20,
		MaxConnectionReceiveWindow:     48 << 20,
	}
}

type quicStream struct {
	*quic.Stream
	conn *quic.Conn
}

func (quicStream) setHeartbeat(time.Duration) {}
func (quicStream) transport() Transport       { return QUIC }
func (s quicStream) tryWrite(b []byte) bool   { return s.TryWriteAll(b) == nil }
func (s quicStream) close(reason string)      { _ = s.conn.CloseWithError(0, reason) } // it returns no error but nil

func (s quicStream) path() pathState {
	stats := s.conn.ConnectionStats()
	return pathState{
		minRTT: stats.MinRTT, latestRTT: stats.LatestRTT, smoothedRTT: stats.SmoothedRTT,
		congestionBytes: int(stats.CongestionWindow), lostPackets: int(stats.PacketsLost),
	}
}

func quicConnection(conn *quic.Conn, first *quic.Stream) *connection {
	return &connection{
		stream: quicStream{first, conn}, quic: conn,
		state: conn.ConnectionState().TLS, remote: conn.RemoteAddr(),
	}
}

func watchQUIC(meter *Meter, conn *quic.Conn) {
	header := ipHeaderBytes(conn.RemoteAddr().(*net.UDPAddr).IP) + udpHeaderBytes
	meter.watch(conn.Context(), func() Traffic {
		stats := conn.ConnectionStats()
		return Traffic{
			Sent:     int64(stats.BytesSent) + int64(stats.PacketsSent)*header,
			Received: int64(stats.BytesReceived) + int64(stats.PacketsReceived)*header,
		}
	})
}

// quicHandshake follows an incoming connection from its first packet to its first frame.
type quicHandshake struct{ settle func(error) }

type handshakeKey struct{}

func (e *Endpoint) listenQUIC(socket *net.UDPConn) error {
	e.listening = &quic.Transport{
		Conn:                coalesce(&udpSocket{UDPConn: socket}),
		StatelessResetKey:   e.resetKey(),
		VerifySourceAddress: func(net.Addr) bool { return e.pendingQUIC.Load() > retryAbove },
		ConnContext:         e.admitQUIC,
	}
	config := quicConfig(false)
	config.GetConfigForClient = func(*quic.ClientInfo) (*quic.Config, error) { return quicConfig(e.expectsMetered()), nil }
	listener, err := e.listening.Listen(e.serverTLS(), config)
	if err != nil {
		return err
	}
	e.serving.Go(func() {
		defer listener.Close()
		for {
			// The library's queue is short, so the hello is read elsewhere.
			conn, err := listener.Accept(e.ctx)
			if err != nil {
				return
			}
			e.serving.Go(func() { e.acceptQUICConn(conn) })
		}
	})
	return nil
}

// admitQUIC counts a new handshake. Its context is the only place where the
// library tells why a handshake failed.
func (e *Endpoint) admitQUIC(ctx context.Context, info *quic.ClientInfo) (context.Context, error) {
	if e.pendingQUIC.Add(1) > maxPendingHandshakes {
		e.pendingQUIC.Add(-1)
		return nil, errors.New("too many handshakes at once")
	}
	var once sync.Once
	settle := func(err error) {
		once.Do(func() {
			e.pendingQUIC.Add(-1)
			e.report(info.RemoteAddr, err)
		})
	}
	context.AfterFunc(ctx, func() { settle(context.Cause(ctx)) })
	return context.WithValue(ctx, handshakeKey{}, quicHandshake{settle}), nil
}

func (e *Endpoint) acceptQUICConn(conn *quic.Conn) {
	ctx, cancel := context.WithTimeout(e.ctx, handshakeTimeout)
	defer cancel()
	watchQUIC(e.meterFor(conn.ConnectionState().TLS), conn)
	var l *Link
	first, err := conn.AcceptStream(ctx)
	if err == nil {
		l, err = e.readHello(ctx, quicConnection(conn, first))
	}
	if h, ok := conn.Context().Value(handshakeKey{}).(quicHandshake); ok {
		h.settle(err)
	}
	if err != nil {
		_ = conn.CloseWithError(0, cleanReason(err.Error()))
		return
	}
	e.handOver(l)
}

func (e *Endpoint) resetKey() *quic.StatelessResetKey {
	if e.config.ResetKey == [32]byte{} {
		return nil
	}
	return new(quic.StatelessResetKey(e.config.ResetKey))
}

// dialingTransport returns the socket that all outgoing QUIC shares. The
// listening one will not do: it may be bound to an address with no route out.
func (e *Endpoint) dialingTransport() (*quic.Transport, *udpSocket, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.dialing == nil {
		socket, err := net.ListenUDP("udp", nil)
		if err != nil {
			return nil, nil, fmt.Errorf("open a UDP socket: %w", err)
		}
		e.dialingSocket = &udpSocket{UDPConn: socket}
		e.dialing = &quic.Transport{Conn: coalesce(e.dialingSocket), StatelessResetKey: e.resetKey()}
	}
	return e.dialing, e.dialingSocket, nil
}

func (e *Endpoint) dialQUIC(ctx context.Context, addr net.UDPAddr, d dial) (*connection, error) {
	transport, socket, err := e.dialingTransport()
	if err != nil {
		return nil, err
	}
	config := quicConfig(d.metered)
	if d.metered {
		config.TokenStore = e.resumption.tokens
	}
	stopCounting := socket.countDial(&addr)
	conn, err := transport.Dial(ctx, &addr, d.tls, config)
	sent := stopCounting()
	if err != nil {
		d.meter.add(Traffic{Sent: sent})
		return nil, err
	}
	watchQUIC(d.meter, conn)
	first, err := conn.OpenStream()
	if err != nil {
		_ = conn.CloseWithError(0, "")
		return nil, err
	}
	return quicConnection(conn, first), nil
}

// dialFirstQUIC gives up at once if nothing listens at the address.
// QUIC's shared socket never hears of a closed port, so a connected
// socket sends one byte, which a listener ignores.
func (e *Endpoint) dialFirstQUIC(ctx context.Context, address string, d dial) (*connection, error) {
	probe, err := new(net.Dialer).DialContext(ctx, "udp", address)
	if err != nil {
		return nil, err
	}
	var reader sync.WaitGroup
	defer reader.Wait()
	defer probe.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	reader.Go(func() {
		b := []byte{0}
		_, err := probe.Write(b)
		if err == nil {
			_ = probe.SetReadDeadline(time.Now().Add(handshakeTimeout))
			_, err = probe.Read(b)
		}
		if isRefused(err) {
			cancel(errNoListener)
		}
	})
	c, err := e.dialQUIC(ctx, *probe.RemoteAddr().(*net.UDPAddr), d)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return c, err
}
