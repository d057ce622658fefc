package link

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/quic-go/quic-go"
)

var errNoListener = errors.New("connection refused; check that the node is running and listens there")

// Windows has its own numbers for these errors.
const (
	windowsAddrInUse   = syscall.Errno(10048)
	windowsConnRefused = syscall.Errno(10061)
)

func isRefused(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, windowsConnRefused)
}

func isInUse(err error) bool {
	return errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, windowsAddrInUse)
}

// explainLoss puts the failure of a working connection into an operator's words.
func explainLoss(err error) error {
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok && closed.Remote {
		return &PeerClosedError{Reason: cleanReason(closed.ErrorMessage)}
	}
	if _, ok := errors.AsType[*quic.StatelessResetError](err); ok {
		return errors.New("the peer has restarted, or has given this connection up")
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
		return fmt.Errorf("the peer hung up without a reason; it may have been killed (%w)", err)
	}
	return err
}

// refusedByPeer reports whether err is a TLS alert about this node's certificate.
// Over TCP an alert's type is not exported, so only its text can tell.
func refusedByPeer(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return strings.Contains(op.Err.Error(), "certificate")
	}
	failure, ok := errors.AsType[*quic.TransportError](err)
	return ok && failure.Remote && failure.ErrorCode.IsCryptoError() &&
		strings.Contains(tls.AlertError(failure.ErrorCode-0x100).Error(), "certificate")
}

// explainHandshake says why a handshake failed. own is this side's TLS configuration.
func explainHandshake(err error, own *tls.Config) error {
	if refusedByPeer(err) {
		// An alert seldom says more than "bad certificate", but this side can look at its own.
		return fmt.Errorf("%w by the peer: %s", ErrCertificate, diagnoseOwn(own, time.Now()))
	}
	if refusal, ok := errors.AsType[*verifyError](err); ok {
		return fmt.Errorf("%w by this node: %w", ErrCertificate, refusal.error)
	}
	if refusal, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w by this node: %w; both nodes need current certificates from the same CA", ErrCertificate, refusal.Err)
	}
	if timeout, ok := errors.AsType[net.Error](err); errors.Is(err, context.DeadlineExceeded) || ok && timeout.Timeout() {
		return fmt.Errorf("%w; check the address, and that no firewall blocks it (%w)", ErrSilent, err)
	}
	return explainLoss(err)
}

// ownCertificate returns the certificate that config presents now, which is empty if it has none.
func ownCertificate(config *tls.Config) *tls.Certificate {
	var own *tls.Certificate
	switch {
	case config.GetClientCertificate != nil:
		own, _ = config.GetClientCertificate(&tls.CertificateRequestInfo{Version: tls.VersionTLS13})
	case len(config.Certificates) > 0:
		own = &config.Certificates[0]
	}
	return cmp.Or(own, &tls.Certificate{})
}

func diagnoseOwn(config *tls.Config, now time.Time) string {
	if chain := ownCertificate(config).Certificate; len(chain) > 0 {
		leaf, err := x509.ParseCertificate(chain[0])
		switch {
		case err != nil:
		case now.After(leaf.NotAfter):
			return fmt.Sprintf("this node's certificate expired at %s; renew it and reload", leaf.NotAfter.UTC().Format(time.RFC3339))
		case now.Before(leaf.NotBefore):
			return fmt.Sprintf("this node's certificate is not valid before %s; check the clock", leaf.NotBefore.UTC().Format(time.RFC3339))
		}
	}
	return "this node's certificate is from another CA than the peer's, is revoked, or has another name than the peer expects; the peer's log says which"
}

// verifyError wraps an error from the owner's own check of a certificate.
type verifyError struct{ error }

func (e *verifyError) Unwrap() error { return e.error }

// forLink returns a copy of the owner's TLS configuration, set up for this protocol.
func forLink(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.MinVersion = tls.VersionTLS13
	config.NextProtos = []string{protocolName}
	config.SessionTicketsDisabled = true // except on a metered link
	wrap := func(err error) error {
		if err == nil {
			return nil
		}
		return &verifyError{err}
	}
	if verify := config.VerifyConnection; verify != nil {
		config.VerifyConnection = func(state tls.ConnectionState) error { return wrap(verify(state)) }
	}
	if verify := config.VerifyPeerCertificate; verify != nil {
		config.VerifyPeerCertificate = func(raw [][]byte, chains [][]*x509.Certificate) error { return wrap(verify(raw, chains)) }
	}
	return config
}
