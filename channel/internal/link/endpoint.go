package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
)

const (
	protocolName         = "postroad-link/1"
	handshakeTimeout     = 10 * time.Second
	maxPendingHandshakes = 1024 // for each transport
	stoppingReason       = "the node is stopping"
)

// Config describes an Endpoint.
type Config struct {
	// Listen is the host:port for both UDP and TCP. Port 0 picks a free one.
	// An endpoint without it only dials.
	Listen string
	// ServerTLS returns the configuration for an incoming connection. It is
	// called for each, so certificates may change. It must require and verify
	// the caller's certificate. The endpoint sets the protocol name itself.
	ServerTLS func() *tls.Config
	// ClientTLS returns the configuration for dialling the named peer. It must
	// verify that peer's certificate.
	ClientTLS func(peer string) *tls.Config
	// ResetKey lets peers notice at once that this node has restarted. It must
	// be secret, and the same after a restart. Zero turns that off.
	ResetKey [32]byte
	// OnHandshakeError, if set, is told why an incoming connection failed before
	// it became a link. Strangers can cause calls, from many goroutines, so it
	// must be quick and limit what it logs. errors.Is(err, ErrCertificate)
	// tells a refused certificate from noise.
	OnHandshakeError func(remote net.Addr, err error)
	// MeterFor, if set, returns the meter for an incoming connection whose certificate is verified, or nil.
	MeterFor func(tls.ConnectionState) *Meter
	// ExpectsMetered, if set, reports whether any caller may be metered; see Target.Metered. What that takes must be
	// settled before a caller is known, so it then applies to all of them.
	ExpectsMetered func() bool
}

// Endpoint is a node's end of all its links.
type Endpoint struct {
	config     Config
	ctx        context.Context
	stop       context.CancelFunc
	tcp        *net.TCPListener
	listening  *quic.Transport
	accepted   chan *Link
	resumption *resumption

	serving sync.WaitGroup // listeners, incoming handshakes and calls to Dial
	running sync.WaitGroup // the links' goroutines

	pendingQUIC atomic.Int32
	pendingTCP  *pendingSockets
	closing     sync.Once

	mu            sync.Mutex      // guards the fields below, and orders Dial and Close
	dialing       *quic.Transport // opened on first use
	dialingSocket *udpSocket
	links         map[linkKey]*Link
}

// token names a link to its stripes. It comes from the TLS exporter, so only the two ends know it.
type token [16]byte

// linkKey tells apart the two ends of a link that an endpoint has with itself.
type linkKey struct {
	token   token
	dialled bool
}

// connection is a finished TLS handshake, and its first stream.
type connection struct {
	stream
	quic   *quic.Conn // nil for TCP
	state  tls.ConnectionState
	remote net.Addr
}

// Open starts an endpoint, which listens if config.Listen is set.
func Open(config Config) (*Endpoint, error) {
	e := &Endpoint{
		config: config, accepted: make(chan *Link), pendingTCP: newPendingSockets(), resumption: newResumption(),
		links: map[linkKey]*Link{},
	}
	e.ctx, e.stop = context.WithCancel(context.Background())
	if config.Listen == "" {
		return e, nil
	}
	tcp, udp, err := listenBoth(config.Listen)
	if err == nil {
		err = e.listenQUIC(udp)
		if err != nil {
			tcp.Close()
			udp.Close()
		}
	}
	if err != nil {
		e.stop()
		if isInUse(err) {
			return nil, fmt.Errorf("%w; stop the program that has the port, or choose another listen address", err)
		}
		return nil, err
	}
	e.tcp = tcp
	e.serving.Go(e.acceptTCP)
	return e, nil
}

func listenBoth(address string) (*net.TCPListener, *net.UDPConn, error) {
	want, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, nil, fmt.Errorf("listen on %s: %w", address, err)
	}
	for tries := 1; ; tries++ {
		tcp, err := net.ListenTCP("tcp", want)
		if err != nil {
			return nil, nil, err
		}
		udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: want.IP, Zone: want.Zone, Port: tcp.Addr().(*net.TCPAddr).Port})
		if err == nil {
			return tcp, udp, nil
		}
		tcp.Close()
		if want.Port != 0 || tries == 10 { // a port that is free for TCP may be taken for UDP
			return nil, nil, err
		}
	}
}

// Addr returns the host:port that the endpoint listens on, or "".
func (e *Endpoint) Addr() string {
	if e.tcp == nil {
		return ""
	}
	return e.tcp.Addr().String()
}

// Accept returns the next link that a peer has dialled, or ErrClosed after
// Close. The peer's certificate is verified; whether its name is welcome is for
// the owner to decide, and to say through Link.Close.
func (e *Endpoint) Accept(ctx context.Context) (*Link, error) {
	select {
	case l := <-e.accepted:
		return l, nil
	case <-e.ctx.Done():
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close closes every link, gives each about a second to tell its peer, frees
// the ports and waits for its goroutines. Calling it twice is safe.
func (e *Endpoint) Close() {
	e.closing.Do(func() {
		e.mu.Lock()
		e.stop()
		e.mu.Unlock()
		if e.tcp != nil {
			e.tcp.Close()
		}
		e.serving.Wait()
		e.mu.Lock()
		links := slices.Collect(maps.Values(e.links))
		e.mu.Unlock()
		for _, l := range links {
			l.Close(stoppingReason)
		}
		e.running.Wait()
		for _, transport := range []*quic.Transport{e.listening, e.dialing} {
			if transport != nil {
				transport.Close()
				transport.Conn.Close()
			}
		}
	})
}

func (e *Endpoint) expectsMetered() bool {
	return e.config.ExpectsMetered != nil && e.config.ExpectsMetered()
}

func (e *Endpoint) serverTLS() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			config := forLink(e.config.ServerTLS())
			if e.expectsMetered() {
				e.resumption.issueTickets(config)
			}
			return config, nil
		},
	}
}

func (e *Endpoint) meterFor(state tls.ConnectionState) *Meter {
	if e.config.MeterFor == nil {
		return nil
	}
	return e.config.MeterFor(state)
}

// report tells the owner of a failed handshake. A caller that merely hangs up
// is none: it found a better transport, or was checking the port.
func (e *Endpoint) report(remote net.Addr, err error) {
	if err == nil || e.config.OnHandshakeError == nil || e.ctx.Err() != nil || errors.Is(err, io.EOF) {
		return
	}
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok && closed.Remote {
		return
	}
	e.config.OnHandshakeError(remote, explainHandshake(err, e.config.ServerTLS()))
}

// readHello reads an incoming connection's first frame. It returns the new link, or
// nil if the connection joined one as a stripe.
func (e *Endpoint) readHello(ctx context.Context, c *connection) (*Link, error) {
	if len(c.state.PeerCertificates) == 0 {
		return nil, fmt.Errorf("%w by this node: the caller has none", ErrCertificate)
	}
	h, body, err := c.readFirst(ctx)
	switch {
	case err != nil:
		return nil, err
	case h.kind == kindJoin && len(body) == len(token{}):
		return nil, e.join(c, token(body))
	case h.kind != kindHello || h.number < 1 || h.number > MaxStripes:
		return nil, fmt.Errorf("%w: it does not start with a hello", ErrProtocol)
	}
	var second *quic.Stream
	if c.quic != nil {
		second, err = c.quic.AcceptStream(ctx)
		if err != nil {
			return nil, err
		}
	}
	t, err := c.token()
	if err != nil {
		return nil, err
	}
	return e.startLink(c, second, t, int(h.number), nil), nil
}

func (e *Endpoint) join(c *connection, t token) error {
	e.mu.Lock()
	l := e.links[linkKey{token: t}]
	e.mu.Unlock()
	if l == nil {
		c.close("the link has ended") // ordinary, when a link ends while it opens stripes
		return nil
	}
	if !l.PeerCertificate().Equal(c.state.PeerCertificates[0]) {
		return fmt.Errorf("%w by this node: a stripe has another certificate than its link", ErrCertificate)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addStripe(newPipe(c.stream, false))
	return nil
}

// handOver gives a new link, if there is one, to Accept.
func (e *Endpoint) handOver(l *Link) {
	if l == nil {
		return
	}
	select {
	case e.accepted <- l:
	case <-l.done:
	case <-e.ctx.Done():
	case <-time.After(handshakeTimeout):
		l.Close("the node is too busy to take another link")
	}
}

// startLink makes a link of a connection. second is QUIC's second stream, and dialer is nil on the side that accepted.
func (e *Endpoint) startLink(c *connection, second *quic.Stream, t token, maxStripes int, dialer *stripeDialer) *Link {
	key := linkKey{t, dialer != nil}
	control, first := c.pipes(second)
	if dialer == nil {
		control.appendFrame(header{kind: kindWelcome})
	}
	e.mu.Lock() // a stripe that follows the welcome waits here until its link is known
	defer e.mu.Unlock()
	l := startLink(setup{
		transport: c.transport(), state: c.state, remote: c.remote, export: c.state.ExportKeyingMaterial,
		control: control, dialer: dialer, running: &e.running,
		onEnd: func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			delete(e.links, key)
		},
	}, first, maxStripes)
	e.links[key] = l
	return l
}

func (c *connection) token() (token, error) {
	secret, err := c.state.ExportKeyingMaterial("EXPORTER-postroad-stripe", nil, len(token{}))
	if err != nil {
		return token{}, err
	}
	return token(secret), nil
}

// readFirst reads one frame. If ctx ends first, it closes the connection.
func (c *connection) readFirst(ctx context.Context) (header, []byte, error) {
	stop := context.AfterFunc(ctx, func() { c.close("the handshake took too long") })
	h, f, err := readFrame(c, new([headerBytes]byte))
	if !stop() {
		err = context.Cause(ctx)
	}
	return h, f.Data, err
}

// pipes makes a link's control pipe and, from a second QUIC stream, its first stripe.
func (c *connection) pipes(second *quic.Stream) (control, first *pipe) {
	if s, ok := c.stream.(quicStream); ok {
		s.SetPriority(0, false)
		first = newPipe(quicStream{second, c.quic}, true)
	}
	return newPipe(c.stream, false), first
}
