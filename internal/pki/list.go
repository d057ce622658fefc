package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/postroad-mq/postroad/internal/plan"
)

// State sums up a certificate in a word.
type State string

// The states. Invalid covers a damaged file, another CA or another node's name.
const (
	Valid    State = "valid"
	Expiring State = "expiring"
	Expired  State = "expired"
	Revoked  State = "revoked"
	Missing  State = "missing"
	Invalid  State = "invalid"
)

// Entry describes one certificate file.
type Entry struct {
	Name    string    `json:"name"` // A node, or "ca".
	State   State     `json:"state"`
	Serial  string    `json:"serial,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	Hosts   []string  `json:"hosts,omitempty"`
	Path    string    `json:"path"`
	Problem string    `json:"problem,omitempty"` // The cause and the remedy.
}

func newEntry(path string, cert *x509.Certificate) Entry {
	e := Entry{Name: cert.Subject.CommonName, State: Valid, Serial: Serial(cert), Expires: cert.NotAfter, Hosts: cert.DNSNames, Path: path}
	if cert.IsCA {
		e.Name = "ca"
	}
	for _, ip := range cert.IPAddresses {
		e.Hosts = append(e.Hosts, ip.String())
	}
	return e
}

// List describes the CA's certificate and then each node's, as of now.
func List(network *plan.Network, now time.Time) []Entry {
	entries := []Entry{inspect("ca", caCertPath(network.PKIDir), now, func(cert *x509.Certificate) error {
		return checkDates(cert, now)
	})}
	for _, node := range network.Nodes {
		entries = append(entries, inspect(node.Name, certPath(node), now, func(cert *x509.Certificate) error {
			if cert.Subject.CommonName != node.Name {
				return fmt.Errorf("%w: %s holds %s; put this node's own in its place", ErrWrongNode, certPath(node), describe(cert))
			}
			t, err := loadTrust(network, node.PKIDir)
			if err != nil {
				return err
			}
			return t.verify(cert, now)
		}))
	}
	return entries
}

func inspect(name, path string, now time.Time, verify func(*x509.Certificate) error) Entry {
	certs, err := readCertificates(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Entry{Name: name, State: Missing, Path: path}
	} else if err != nil {
		return Entry{Name: name, State: Invalid, Path: path, Problem: err.Error()}
	}
	e := newEntry(path, certs[0])
	e.Name = name
	err = verify(certs[0])
	switch {
	case errors.Is(err, ErrRevoked):
		e.State = Revoked
	case errors.Is(err, ErrExpired):
		e.State = Expired
	case err != nil:
		e.State = Invalid
	case e.Expires.Sub(now) < WarnBefore:
		e.State, e.Problem = Expiring, expiryWarning(certs[0])
	}
	if err != nil {
		e.Problem = err.Error()
	}
	return e
}

func expiryWarning(cert *x509.Certificate) string {
	return fmt.Sprintf("%s expires on %s; %s", describe(cert), stamp(cert.NotAfter), renewal(cert))
}
