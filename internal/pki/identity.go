// Package pki issues and verifies the certificates of a network.
//
// A network has its own certificate authority. A node's certificate carries the
// node's name as its common name, which may be in any script; peers are
// verified by that name and never by host. The same certificate is valid as an
// ordinary server certificate for loopback and the node's configured hosts.
package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/plan"
)

// WarnBefore is how long before its expiry a certificate deserves a warning.
const WarnBefore = 30 * 24 * time.Hour

// Identity is what one node proves and whom it trusts. It is safe for
// concurrent use, and the TLS configs that it returns follow Adopt.
type Identity struct{ current atomic.Pointer[credentials] }

type credentials struct {
	trust
	own      tls.Certificate
	clients  *tls.Certificate // For client listeners; own unless the file names another.
	otherKey bool             // The pushed certificate is not for this key.
}

// Load reads a node's certificate and key, and the CA's certificate. It accepts
// a certificate that peers will refuse, so that the node can still store
// messages; Check tells of that.
func Load(network *plan.Network, name string) (*Identity, error) {
	node, err := network.FindNode(name)
	if err != nil {
		return nil, err
	}
	c := &credentials{}
	c.own, err = tls.LoadX509KeyPair(certPath(node), keyPath(node))
	if err != nil {
		return nil, loadError(network, node, err)
	}
	if holder := c.own.Leaf.Subject.CommonName; holder != name {
		return nil, fmt.Errorf("%w: %s is the certificate of %q, not %q; put this node's own in its place", ErrWrongNode, certPath(node), holder, name)
	}
	c.trust, err = loadTrust(network, node.PKIDir)
	if err != nil {
		return nil, loadError(network, node, err)
	}
	if network.Pushed != nil {
		if err := c.usePushed(network.Pushed); err != nil {
			return nil, err
		}
	}
	c.clients = &c.own
	if node.TLS != nil && node.TLS.Cert != "" {
		pair, err := tls.LoadX509KeyPair(node.TLS.Cert, node.TLS.Key)
		if err != nil {
			return nil, fmt.Errorf("tls of node %q: %w; check that %s and %s are a PEM certificate and its key", name, err, node.TLS.Cert, node.TLS.Key)
		}
		c.clients = &pair
	}
	id := &Identity{}
	id.current.Store(c)
	return id, nil
}

func loadError(network *plan.Network, node *plan.Node, err error) error {
	pathErr, ok := errors.AsType[*fs.PathError](err)
	switch {
	case ok && errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("node %q needs the certificate file %s: %w; run `postroad cert init -c %s`, or copy it from where that was run",
			node.Name, pathErr.Path, pathErr.Err, network.File)
	case ok:
		return fmt.Errorf("certificate of node %q: %w; let the user that runs the node read it", node.Name, err)
	}
	return fmt.Errorf("certificate files of node %q in %s: %w; copy them again, or run `postroad cert replace %s`", node.Name, node.PKIDir, err, node.Name)
}

// Adopt switches to what next has loaded, for every handshake from now on. To
// end sessions that a new revocation or CA rules out, pass theirs to Verify.
func (id *Identity) Adopt(next *Identity) { id.current.Store(next.current.Load()) }

// Certificate returns the node's own certificate.
func (id *Identity) Certificate() *x509.Certificate { return id.current.Load().own.Leaf }

// Check returns why peers would refuse this node's certificate at now, or nil.
func (id *Identity) Check(now time.Time) error {
	c := id.current.Load()
	return c.verify(c.own.Leaf, now)
}

// Warning returns a sentence if the node's certificate or the CA's is unusable
// or expires within WarnBefore, and otherwise "".
func (id *Identity) Warning(now time.Time) string {
	if err := id.Check(now); err != nil {
		return err.Error()
	}
	c := id.current.Load()
	for _, cert := range append([]*x509.Certificate{c.own.Leaf}, c.authorities...) {
		if cert.NotAfter.Sub(now) < WarnBefore {
			return expiryWarning(cert)
		}
	}
	return ""
}

// ListenerCertificate returns the certificate that `tls: {cert, key}` names, or nil if there is none.
func (id *Identity) ListenerCertificate() *x509.Certificate {
	if c := id.current.Load(); c.clients != &c.own {
		return c.clients.Leaf
	}
	return nil
}

// ListenerWarning returns a sentence if ListenerCertificate has expired or will within WarnBefore, and otherwise "".
func (id *Identity) ListenerWarning(now time.Time) string {
	cert, verb := id.ListenerCertificate(), "expires"
	if cert == nil || cert.NotAfter.Sub(now) >= WarnBefore {
		return ""
	}
	if now.After(cert.NotAfter) {
		verb = "expired"
	}
	return fmt.Sprintf("the `tls` certificate, which clients check, %s on %s", verb, stamp(cert.NotAfter))
}

// Verify checks a peer's chain against the CA, the revoked list and the clock,
// and returns the peer's name. Whether that is a neighbour is the caller's check.
func (id *Identity) Verify(chain []*x509.Certificate, now time.Time) (string, error) {
	if len(chain) == 0 {
		return "", errors.New("the peer sent no certificate; only nodes may connect to the `listen` address")
	}
	if err := id.current.Load().verify(chain[0], now); err != nil {
		return "", err
	}
	return chain[0].Subject.CommonName, nil
}

// ServerConfig accepts any node of the network over mutual TLS 1.3.
func (id *Identity) ServerConfig() *tls.Config { return id.mutual("") }

// DialConfig accepts only the node named peer, over mutual TLS 1.3.
func (id *Identity) DialConfig(peer string) *tls.Config {
	config := id.mutual(peer)
	config.InsecureSkipVerify = true // VerifyConnection checks the chain and the node's name instead of a host.
	return config
}

func (id *Identity) mutual(peer string) *tls.Config {
	own := func() (*tls.Certificate, error) { return &id.current.Load().own, nil }
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		SessionTicketsDisabled: true,
		ClientAuth:             tls.RequireAnyClientCert,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own() },
		GetClientCertificate:   func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own() },
		VerifyConnection: func(state tls.ConnectionState) error {
			name, err := id.Verify(state.PeerCertificates, time.Now())
			if err == nil && peer != "" && name != peer {
				return fmt.Errorf("%w: %q answered where %q was expected; correct the address in the network file", ErrWrongNode, name, peer)
			}
			return err
		},
	}
}

// ListenerConfig is for client listeners: it proves the node to applications,
// with the certificate that the node's `tls` key chooses, and asks for none.
func (id *Identity) ListenerConfig() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return id.current.Load().clients, nil },
	}
}

// PeerName returns the node at the other end of a handshake made with
// ServerConfig or DialConfig.
func PeerName(state tls.ConnectionState) string {
	if len(state.PeerCertificates) == 0 {
		return ""
	}
	return state.PeerCertificates[0].Subject.CommonName
}
