package wire

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
)

// DefaultAddress is where a node listens for clients unless it is told otherwise.
const DefaultAddress = "127.0.0.1:7401"

const (
	connectTimeout = 5 * time.Second
	lingerTimeout  = time.Second
)

var errNotPostroad = fault.New(fault.Invalid, "the other side does not speak Postroad's client protocol").
	WithRemedy("check that the address is a node's `client` address")

// A Target says how to reach a node.
type Target struct {
	Addresses      string // comma-separated; "" is DefaultAddress
	User, Password string
	CAFile         string
	TLS            *tls.Config
}

// Dial greets each address once, in order, and returns the first node that answers.
// If accept is not nil, nodes for which it returns an error are passed over.
func Dial(ctx context.Context, t Target, accept func(Welcome) error) (*Conn, Welcome, error) {
	addresses, err := splitAddresses(t.Addresses)
	if err != nil {
		return nil, Welcome{}, err
	}
	if t.CAFile != "" && t.TLS == nil {
		roots, err := loadCA(t.CAFile)
		if err != nil {
			return nil, Welcome{}, err
		}
		t.TLS = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}
	}
	var causes []string
	var refusal error
	remedy := "; start the node, or check the address"
	for _, address := range addresses {
		c, welcome, err := t.dial(ctx, address)
		if err == nil && accept != nil {
			err = accept(welcome)
			if err != nil {
				c.Close()
			}
		}
		if err == nil {
			return c, welcome, nil
		}
		if ctx.Err() != nil {
			return nil, Welcome{}, fmt.Errorf("%w at %s: %w", ErrUnreachable, address, ctx.Err())
		}
		if IsRefusal(err) && !errors.Is(err, errNotPostroad) && !errors.Is(err, fault.Closed) {
			refusal = err
		}
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			err = op.Err
		} else {
			remedy = "" // Something answered, and the cause has its own remedy.
		}
		causes = append(causes, fmt.Sprintf("%s (%v)", address, err))
	}
	if refusal != nil {
		return nil, Welcome{}, refusal
	}
	return nil, Welcome{}, fmt.Errorf("%w at %s%s", ErrUnreachable, strings.Join(causes, ", "), remedy)
}

// Avoiding returns the target with the address of a lost connection last. A replica that has stalled would hold up
// the dial, since its system still accepts connections.
func (t Target) Avoiding(lost *Conn) Target {
	addresses, err := splitAddresses(t.Addresses)
	if i := slices.Index(addresses, lost.address); err == nil && i >= 0 {
		t.Addresses = strings.Join(slices.Concat(addresses[i+1:], addresses[:i+1]), ",")
	}
	return t
}

func splitAddresses(list string) ([]string, error) {
	if list == "" {
		list = DefaultAddress
	}
	addresses := strings.Split(list, ",")
	for i := range addresses {
		addresses[i] = strings.TrimSpace(addresses[i])
		if _, _, err := net.SplitHostPort(addresses[i]); err != nil {
			return nil, fault.New(fault.Invalid, "%q is not a node's address", addresses[i]).
				WithRemedy("write HOST:PORT, such as %s", DefaultAddress)
		}
	}
	return addresses, nil
}

func loadCA(path string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fault.New(fault.Invalid, "cannot read the CA certificate: %v", err).
			WithRemedy("name the network's ca.crt")
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fault.New(fault.Invalid, "%q holds no certificate", path).WithRemedy("name the network's ca.crt")
	}
	return roots, nil
}

func (t Target) dial(ctx context.Context, address string) (*Conn, Welcome, error) {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, Welcome{}, err
	}
	if t.TLS != nil {
		config := t.TLS.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address)
		}
		conn = tls.Client(conn, config)
	}
	c := newConn(conn, unlimited{})
	stop := context.AfterFunc(ctx, func() { c.Fail(ctx.Err()) })
	defer stop()
	welcome, err := c.greet(&Hello{Version: Version, User: t.User, Password: t.Password})
	if err != nil {
		c.Close()
		return nil, Welcome{}, withRemedy(err, t.TLS != nil)
	}
	c.address = address
	if welcome.Replicated {
		c.idleTimeout = replicaIdleTimeout
	}
	c.start()
	return c, welcome, nil
}

// withRemedy adds the remedy to a failed greeting.
func withRemedy(err error, secure bool) error {
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errors.New("it does not use TLS; connect without a CA certificate")
	}
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return fmt.Errorf("%w; use one of those names, or name this host in the node's `advertise` or `client` "+
			"and renew its certificate", err)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w; use the ca.crt of the node's own network", err)
	}
	switch {
	case IsRefusal(err):
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("no greeting within %s; check that it is a running node's `client` address", HelloTimeout)
	case secure:
		return fmt.Errorf("%w; check that it is a running node's `client` address", err)
	}
	return errors.New("it hung up without a greeting; if the node uses TLS give its CA certificate, " +
		"and otherwise check that this is its `client` address")
}

func (c *Conn) greet(hello *Hello) (Welcome, error) {
	var welcome Welcome
	if _, err := c.conn.Write(append([]byte(Magic), Encode(hello)...)); err != nil {
		return welcome, err
	}
	t, payload, err := c.readFirst()
	switch {
	case err != nil:
		return welcome, err
	case t == TypeRefusal:
		return welcome, DecodeRefusal(payload)
	case t != TypeWelcome:
		return welcome, Malformed(t)
	}
	err = Decode(payload, &welcome)
	return welcome, err
}

// readFirst checks the magic byte by byte, so that another protocol is turned away without waiting for more of it.
func (c *Conn) readFirst() (Type, []byte, error) {
	for i := range len(Magic) {
		if err := c.fill(1); err != nil {
			return 0, nil, err
		}
		if c.in[c.next] != Magic[i] {
			return 0, nil, errNotPostroad
		}
		c.next++
	}
	return c.Read()
}

// Accept is the node's side of the greeting. admit checks the client's Hello, and describes the node.
// On any error the client has been told, and conn is closed.
func Accept(conn net.Conn, memory Memory, admit func(Hello) (Welcome, error)) (*Conn, error) {
	c := newConn(conn, memory)
	c.queued = []byte(Magic)
	welcome, err := c.admit(admit)
	if err != nil {
		c.Refuse(err)
		return nil, err
	}
	welcome.Version = Version
	if welcome.Replicated {
		c.heartbeat = replicaHeartbeat
	}
	_ = c.Write(Encode(&welcome)) // A failure hangs up, which the first Read reports.
	c.start()
	return c, nil
}

func (c *Conn) admit(admit func(Hello) (Welcome, error)) (Welcome, error) {
	t, payload, err := c.readFirst()
	if err != nil {
		return Welcome{}, err
	}
	var hello Hello
	if t != TypeHello || Decode(payload, &hello) != nil {
		return Welcome{}, Malformed(t)
	}
	// A newer client is welcomed with this version, and then keeps to it.
	if hello.Version < Version {
		return Welcome{}, fault.New(fault.Invalid, "the client speaks protocol version %d and the node %d",
			hello.Version, Version).WithRemedy("upgrade the client")
	}
	return admit(hello)
}

// Tell writes a Refusal, and hangs up if the client does not take it promptly.
func (c *Conn) Tell(refusal error) {
	giveUp := time.AfterFunc(lingerTimeout, func() { c.Fail(refusal) })
	defer giveUp.Stop()
	_ = c.Write(Encode(&Refusal{Code: fault.CodeOf(refusal), Text: refusalText(refusal)})) // A failure hangs up.
}

// Refuse hangs up, having told the client why if cause is a refusal. Only the reading goroutine may call it.
func (c *Conn) Refuse(cause error) {
	defer c.Close()
	if !IsRefusal(cause) {
		return
	}
	c.Tell(cause)
	// Closing with unread input would reset the connection, and could discard the refusal.
	if half, ok := c.conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = c.conn.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, c.conn)
	}
}

// TurnAway answers a client's greeting with a refusal, and hangs up.
func TurnAway(conn net.Conn, refusal error) {
	_, _ = Accept(conn, unlimited{}, func(Hello) (Welcome, error) { return Welcome{}, refusal }) // its error is the refusal
}
