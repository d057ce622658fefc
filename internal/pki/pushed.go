package pki

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/postroad-mq/postroad/internal/plan"
)

var errOtherKey = errors.New("the pushed certificate is for another key; unpack the node's new bundle at the site, and reload")

// RevisionPath returns where a pki folder keeps the latest revision that was pushed from it or came in its bundle.
func RevisionPath(dir string) string { return filepath.Join(dir, "revision") }

// SignAsCA signs data with the CA's key, and returns the CA's certificate too.
func SignAsCA(network *plan.Network, data []byte) (signature []byte, signer *x509.Certificate, err error) {
	ca, err := loadAuthority(network)
	if err != nil {
		return nil, nil, err
	}
	signature, err = crypto.SignMessage(ca.key, rand.Reader, data, crypto.SHA256)
	return signature, ca.cert, err
}

// SignedByCA reports whether a CA that the node trusts has signed data. No clock is involved.
func (id *Identity) SignedByCA(data, signature []byte) bool {
	return slices.ContainsFunc(id.current.Load().authorities, func(ca *x509.Certificate) bool {
		return ca.CheckSignature(signatureAlgorithms[ca.PublicKeyAlgorithm], data, signature) == nil
	})
}

// Public is the certificates of a network, without any key.
type Public struct {
	Authorities []*x509.Certificate
	Nodes       map[string]*x509.Certificate // without those that are missing or revoked
}

// LoadPublic reads the certificates at the machine that issues them.
func LoadPublic(network *plan.Network) (*Public, error) {
	public := &Public{Nodes: map[string]*x509.Certificate{}}
	t, err := loadTrust(network, network.PKIDir)
	if err != nil {
		return nil, fmt.Errorf("%w; run this on the machine that keeps ca.key", err)
	}
	public.Authorities = t.authorities
	for _, node := range network.Nodes {
		if missing(certPath(node)) {
			continue
		}
		certs, err := readCertificates(certPath(node))
		switch {
		case err != nil:
			return nil, loadError(network, node, err)
		case certs[0].Subject.CommonName != node.Name:
			return nil, fmt.Errorf("%w: %s holds %s; put this node's own in its place", ErrWrongNode, certPath(node), describe(certs[0]))
		case slices.Contains(network.Revoked, Serial(certs[0])):
		case Issuer(t.authorities, certs[0]) == nil:
			return nil, fmt.Errorf("%s %w; run `postroad cert renew %s`", describe(certs[0]), ErrForeign, node.Name)
		default:
			public.Nodes[node.Name] = certs[0]
		}
	}
	return public, nil
}

// ParseAll reads certificates in DER.
func ParseAll(ders [][]byte) ([]*x509.Certificate, error) {
	return x509.ParseCertificates(slices.Concat(ders...))
}

// SameKey reports whether two certificates are for one key.
func SameKey(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}

// usePushed puts a revision's certificates in the place of those from the files, unless the files are newer. It never
// leaves the node with a certificate that the CAs it trusts have not issued.
func (c *credentials) usePushed(pushed *plan.Pushed) error {
	authorities, err := ParseAll(pushed.Authorities)
	if err != nil {
		return fmt.Errorf("a pushed CA certificate is damaged: %w", err)
	}
	if len(pushed.Certificate) > 0 {
		cert, err := x509.ParseCertificate(pushed.Certificate)
		if err != nil {
			return fmt.Errorf("the pushed certificate is damaged: %w", err)
		}
		own := c.own.Leaf
		switch {
		case own.NotBefore.After(cert.NotBefore):
		case !SameKey(cert, own) || cert.Subject.CommonName != own.Subject.CommonName:
			c.otherKey = true
		case Issuer(authorities, cert) != nil:
			c.own.Certificate, c.own.Leaf = [][]byte{cert.Raw}, cert
		}
	}
	if Issuer(authorities, c.own.Leaf) != nil {
		c.authorities = authorities
	}
	return nil
}

// SavePushed writes the certificates that are in use to the node's pki folder, for the site's applications and for a
// start with an empty data folder. It leaves the folder that issues them alone.
func (id *Identity) SavePushed(node *plan.Node) error {
	if !missing(caKeyPath(node.PKIDir)) {
		return nil
	}
	// In this order the two files belong together at each step of a change of CA.
	c := id.current.Load()
	if err := update(caCertPath(node.PKIDir), c.authorities); err != nil {
		return err
	}
	return update(certPath(node), []*x509.Certificate{c.own.Leaf})
}

// CheckPushed fails if the node could not use the certificate that was pushed for it.
func (id *Identity) CheckPushed() error {
	if id.current.Load().otherKey {
		return errOtherKey
	}
	return nil
}

// update replaces a PEM file, unless it holds these certificates already.
func update(path string, certs []*x509.Certificate) error {
	text := encodeAll(certs)
	if present, err := os.ReadFile(path); err == nil && bytes.Equal(present, text) {
		return nil
	}
	return overwrite(path, text, publicMode)
}

func encodeAll(certs []*x509.Certificate) (text []byte) {
	for _, cert := range certs {
		text = append(text, encodeCertificate(cert.Raw)...)
	}
	return text
}

// LacksCertificate reports whether Init would make a certificate for the node.
func LacksCertificate(node *plan.Node) bool { return missing(certPath(node)) }
