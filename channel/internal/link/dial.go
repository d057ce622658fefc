package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/postroad-mq/postroad/channel/internal/stagger"
)

const (
	defaultStripes = 128
	// quicHeadStart is how long Auto waits for QUIC before it tries TCP as well.
	quicHeadStart    = 300 * time.Millisecond
	meteredHeadStart = 2 * time.Second
	// addressHeadStart is how long one address of a name is tried alone, before the next is tried beside it.
	addressHeadStart = 500 * time.Millisecond
	// maxAddresses is how many IPv4 addresses of a name are tried, and how many IPv6 ones.
	maxAddresses = 8
)

// Target says whom to dial, and how.
type Target struct {
	Peer       string    // passed to Config.ClientTLS
	Address    string    // host:port
	Transport  Transport // "" is Auto
	MaxStripes int       // for both directions; 0 is 128, and more than MaxStripes is MaxStripes
	Meter      *Meter    // may be nil
	// Metered saves bytes at some cost in speed: one stripe, no probing for larger packets, TLS resumption, and a longer
	// wait before Auto tries TCP.
	Metered bool
}

// A dial is what all connections of one call to Dial share, and later the link's stripes.
type dial struct {
	tls     *tls.Config
	meter   *Meter
	metered bool
}

// Dial opens a link. When it returns one, each side has accepted the other's
// certificate. It gives up after at most 20 s, and at once on a closed port.
// ctx bounds the dialling only.
func (e *Endpoint) Dial(ctx context.Context, target Target) (*Link, error) {
	e.mu.Lock()
	if e.ctx.Err() != nil {
		e.mu.Unlock()
		return nil, ErrClosed
	}
	e.serving.Add(1)
	e.mu.Unlock()
	defer e.serving.Done()
	ctx, cancel := context.WithTimeout(ctx, 2*handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()

	config := forLink(e.config.ClientTLS(target.Peer))
	// Stripes must show their link's certificate, also after a reload.
	own := ownCertificate(config)
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil }
	if target.Metered {
		target.MaxStripes = 1
		e.resumption.useTickets(config, target.Peer)
	}
	d := dial{tls: config, meter: target.Meter, metered: target.Metered}
	c, err := e.connectByName(ctx, target, d)
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", target.Address, err)
	}
	if target.Metered {
		e.resumption.onHandshake(target.Peer, c.state)
	}
	l, err := e.sendHello(ctx, c, target, d)
	if err != nil {
		c.close("")
		return nil, fmt.Errorf("dial %s: %w", target.Address, explainHandshake(err, d.tls))
	}
	return l, nil
}

// connectByName tries each address of the target's host name.
func (e *Endpoint) connectByName(ctx context.Context, target Target, d dial) (*connection, error) {
	addresses, err := resolve(ctx, target.Address)
	if err != nil {
		return nil, err
	}
	return e.connectToAny(ctx, addresses, target.Transport, d)
}

// resolve returns the IP:port addresses of a host:port. IPv4 comes first, because listening prefers it too.
func resolve(ctx context.Context, address string) ([]string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" {
		return []string{address}, err
	}
	ips, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		return nil, err
	}
	var v4, v6 []string
	for _, ip := range ips {
		if strings.Contains(ip, ":") {
			v6 = append(v6, net.JoinHostPort(ip, port))
		} else {
			v4 = append(v4, net.JoinHostPort(ip, port))
		}
	}
	return append(v4[:min(len(v4), maxAddresses)], v6[:min(len(v6), maxAddresses)]...), nil
}

// connectToAny returns the first connection that any address yields. Earlier addresses get a head start.
func (e *Endpoint) connectToAny(ctx context.Context, addresses []string, transport Transport, d dial) (*connection, error) {
	c, _, err := stagger.First(ctx, addresses, addressHeadStart, func(ctx context.Context, address string) (*connection, error) {
		c, err := e.connect(ctx, Target{Address: address, Transport: transport}, d)
		if err != nil && len(addresses) > 1 {
			err = fmt.Errorf("at %s: %w", address, err)
		}
		return c, err
	}, func(late *connection) { late.close("") })
	return c, err
}

// connect makes a connection to one IP address.
func (e *Endpoint) connect(ctx context.Context, target Target, d dial) (c *connection, err error) {
	switch target.Transport {
	case Auto, "":
		return e.connectAuto(ctx, target, d)
	case QUIC:
		c, err = e.dialFirstQUIC(ctx, target.Address, d)
	case TCP:
		c, err = dialTCP(ctx, target.Address, d)
	default:
		return nil, fmt.Errorf("unknown transport %q; use auto, quic or tcp", target.Transport)
	}
	if err != nil {
		return nil, explainHandshake(err, d.tls)
	}
	return c, nil
}

// connectAuto prefers QUIC, and takes TCP if QUIC fails or is far slower. Only the
// winner says hello, so the peer sees one link.
func (e *Endpoint) connectAuto(ctx context.Context, target Target, d dial) (*connection, error) {
	type result struct {
		c   *connection
		err error
	}
	quicCtx, stopQUIC := context.WithCancel(ctx)
	defer stopQUIC()
	tcpCtx, stopTCP := context.WithCancel(ctx)
	defer stopTCP()
	headStart := quicHeadStart
	if d.metered {
		headStart = meteredHeadStart
	}
	quicFailed := make(chan struct{})
	overTCP := make(chan result, 1)
	go func() {
		select {
		case <-time.After(headStart):
		case <-quicFailed:
		case <-tcpCtx.Done():
		}
		began := time.Now()
		c, err := e.connect(tcpCtx, Target{Address: target.Address, Transport: TCP}, d)
		if err == nil {
			// On a lossy path QUIC may just need to send a few packets again.
			select {
			case <-time.After(min(4*time.Since(began), 2*time.Second)):
			case <-quicFailed:
			case <-tcpCtx.Done():
			}
		}
		if err == nil || errors.Is(err, ErrCertificate) {
			stopQUIC()
		}
		overTCP <- result{c, err}
	}()

	c, err := e.connect(quicCtx, Target{Address: target.Address, Transport: QUIC}, d)
	if err == nil || errors.Is(err, ErrCertificate) {
		stopTCP()
		if tcp := <-overTCP; tcp.err == nil {
			tcp.c.close("")
		}
		return c, err
	}
	close(quicFailed)
	tcp := <-overTCP
	if errors.Is(tcp.err, errNoListener) && !errors.Is(err, errNoListener) {
		return nil, fmt.Errorf("over QUIC: %w; over TCP: %w", err, tcp.err)
	}
	return tcp.c, tcp.err
}

// sendHello turns a connection into a link. A TLS 1.3 client finishes before the
// server has judged its certificate, so only the answer shows that it was accepted.
func (e *Endpoint) sendHello(ctx context.Context, c *connection, target Target, d dial) (*Link, error) {
	stripes := min(target.MaxStripes, MaxStripes)
	if stripes <= 0 {
		stripes = defaultStripes
	}
	if c.transport() == TCP {
		stripes = min(stripes, tcpStripes)
	}
	if _, err := c.Write(appendFrame(nil, header{kind: kindHello, number: uint64(stripes)})); err != nil {
		return nil, err
	}
	var second *quic.Stream
	if c.quic != nil {
		var err error
		second, err = c.quic.OpenStream()
		if err != nil {
			return nil, err
		}
		// The peer learns of a stream from its first bytes.
		if _, err := second.Write(appendFrame(nil, header{kind: kindAck})); err != nil {
			return nil, err
		}
	}
	h, _, err := c.readFirst(ctx)
	if err != nil {
		return nil, err
	}
	if h.kind != kindWelcome {
		return nil, fmt.Errorf("%w: it does not answer the hello", ErrProtocol)
	}
	t, err := c.token()
	if err != nil {
		return nil, err
	}
	linkCtx, stop := context.WithCancel(context.Background())
	l := e.startLink(c, second, t, stripes, &stripeDialer{
		dial: func(transport Transport) (stream, error) { return e.dialStripe(linkCtx, c, transport, t, d) },
		stop: stop, mixed: c.transport() == QUIC && target.Transport != QUIC,
	})
	l.receivedBytes.Add(headerBytes) // the welcome, which the peer counts as sent
	if second != nil {
		l.sentBytes.Add(headerBytes)
	}
	return l, nil
}

// dialStripe opens one more connection to where a link's first one leads. It does not wait to be
// accepted: if it is not, its pieces go to the other stripes.
func (e *Endpoint) dialStripe(ctx context.Context, first *connection, transport Transport, t token, d dial) (stream, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	var c *connection
	var err error
	if transport == QUIC {
		c, err = e.dialQUIC(ctx, *first.remote.(*net.UDPAddr), d)
	} else {
		c, err = dialTCP(ctx, first.remote.String(), d)
	}
	if err != nil {
		return nil, explainHandshake(err, d.tls)
	}
	if !first.state.PeerCertificates[0].Equal(c.state.PeerCertificates[0]) {
		err = fmt.Errorf("%w by this node: the peer's has changed since the link was opened", ErrCertificate)
	} else {
		_, err = c.Write(appendFrame(nil, header{kind: kindJoin}, t[:]))
	}
	if err != nil {
		c.close("")
		return nil, err
	}
	return c.stream, nil
}
