package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/plan"
)

// Why a certificate is refused. Errors wrap one of these.
var (
	ErrForeign     = errors.New("was not issued by this network's CA")
	ErrRevoked     = errors.New("is revoked")
	ErrExpired     = errors.New("expired")
	ErrNotYetValid = errors.New("is not valid yet")
	ErrWrongNode   = errors.New("wrong node")
)

// trust decides which certificates belong to the network.
type trust struct {
	authorities []*x509.Certificate // ca.crt holds two while one CA replaces another.
	revoked     []string
}

func loadTrust(network *plan.Network, dir string) (trust, error) {
	authorities, err := readCertificates(caCertPath(dir))
	return trust{authorities, network.Revoked}, err
}

// verify needs no chain building, because the CA signs nodes directly.
func (t trust) verify(cert *x509.Certificate, now time.Time) error {
	ca := Issuer(t.authorities, cert)
	if ca == nil || cert.IsCA {
		return fmt.Errorf("%s %w but by %.80q; issue every node's certificate with one `postroad cert init`", describe(cert), ErrForeign, cert.Issuer.CommonName)
	}
	if slices.Contains(t.revoked, Serial(cert)) {
		return fmt.Errorf("%s %w in the network file; install the one from `postroad cert replace %s`", describe(cert), ErrRevoked, cert.Subject.CommonName)
	}
	if err := checkDates(ca, now); err != nil {
		return err
	}
	return checkDates(cert, now)
}

func checkDates(cert *x509.Certificate, now time.Time) error {
	switch {
	case now.After(cert.NotAfter):
		return fmt.Errorf("%s %w on %s; %s", describe(cert), ErrExpired, stamp(cert.NotAfter), renewal(cert))
	case now.Before(cert.NotBefore):
		return fmt.Errorf("%s %w: it starts on %s, and this clock says %s; set the clock", describe(cert), ErrNotYetValid, stamp(cert.NotBefore), stamp(now))
	}
	return nil
}

// Serial returns a certificate's serial number as `revoked` lists it.
func Serial(cert *x509.Certificate) string { return cert.SerialNumber.Text(16) }

func describe(cert *x509.Certificate) string {
	return fmt.Sprintf("the certificate of %.128q (serial %.40s)", cert.Subject.CommonName, Serial(cert))
}

func renewal(cert *x509.Certificate) string {
	if cert.IsCA {
		return "make a new CA with `postroad cert change-ca add`"
	}
	return fmt.Sprintf("run `postroad cert renew %s`, and push the certificate, or copy it to that node and reload", cert.Subject.CommonName)
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }
