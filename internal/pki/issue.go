package pki

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/plan"
)

const (
	// DefaultLifetime stays within the 825 days that Apple's systems allow a server.
	DefaultLifetime = 2 * 365 * 24 * time.Hour

	caLifetime = 20 * 365 * 24 * time.Hour
	// backdate lets a node whose clock is behind accept a new certificate.
	backdate = 24 * time.Hour
)

// Init makes the CA and every node certificate that is missing, and returns
// what it made, also after an error. It never overwrites a file, and needs
// ca.key only if something is missing. A lifetime of 0 is DefaultLifetime.
func Init(network *plan.Network, lifetime time.Duration) ([]Entry, error) {
	var made []Entry
	if missing(caCertPath(network.PKIDir)) {
		entry, err := createAuthority(network)
		if err != nil {
			return nil, err
		}
		made = append(made, entry)
	}
	var ca *authority
	for _, node := range network.Nodes {
		if !missing(certPath(node)) {
			continue
		}
		var err error
		if ca == nil {
			ca, err = loadAuthority(network)
			if err != nil {
				return made, fmt.Errorf("node %q has no certificate: %w", node.Name, err)
			}
		}
		key, err := keepOrMakeKey(keyPath(node))
		if err != nil {
			return made, err
		}
		entry, err := ca.issue(node, key.Public(), lifetime, create)
		if err != nil {
			return made, err
		}
		made = append(made, entry)
	}
	return made, nil
}

// Renew gives a node's present key a new certificate, with today's hosts. It
// does not read that key, which may well exist only on the node.
func Renew(network *plan.Network, name string, lifetime time.Duration) (Entry, error) {
	node, err := network.FindNode(name)
	if err != nil {
		return Entry{}, err
	}
	ca, err := loadAuthority(network)
	if err != nil {
		return Entry{}, err
	}
	certs, err := readCertificates(certPath(node))
	if err != nil {
		return Entry{}, loadError(network, node, err)
	}
	old := certs[0]
	switch {
	case old.Subject.CommonName != name:
		return Entry{}, fmt.Errorf("%w: %s is the certificate of %q; run `postroad cert replace %s`", ErrWrongNode, certPath(node), old.Subject.CommonName, name)
	case slices.Contains(network.Revoked, Serial(old)):
		return Entry{}, fmt.Errorf("%s %w, so its key must not be used again; run `postroad cert replace %s`", describe(old), ErrRevoked, name)
	}
	if err := retire(network, old); err != nil {
		return Entry{}, err
	}
	return ca.issue(node, old.PublicKey, lifetime, overwrite)
}

// Replace gives a node a new key and certificate. It returns the serials of the
// node's earlier certificates that still work, which belong under `revoked`.
func Replace(network *plan.Network, name string, lifetime time.Duration) (made Entry, revoke []string, err error) {
	node, err := network.FindNode(name)
	if err != nil {
		return made, nil, err
	}
	ca, err := loadAuthority(network)
	if err != nil {
		return made, nil, err
	}
	// A lost or damaged certificate is one more reason to replace it.
	if old, err := readCertificates(certPath(node)); err == nil {
		if err := retire(network, old[0]); err != nil {
			return made, nil, err
		}
	}
	revoke, err = retiredSerials(network, name)
	if err != nil {
		return made, nil, err
	}
	key, err := newKey(keyPath(node), overwrite)
	if err != nil {
		return made, nil, err
	}
	made, err = ca.issue(node, key.Public(), lifetime, overwrite)
	return made, revoke, err
}

// retire keeps a superseded certificate. It works until it expires, so Replace
// has to know of it if the key is stolen.
func retire(network *plan.Network, cert *x509.Certificate) error {
	return overwrite(filepath.Join(retiredDir(network), Serial(cert)+".crt"), encodeCertificate(cert.Raw), publicMode)
}

func retiredDir(network *plan.Network) string { return filepath.Join(network.PKIDir, "retired") }

func retiredSerials(network *plan.Network, name string) ([]string, error) {
	files, err := os.ReadDir(retiredDir(network))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var serials []string
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".crt" {
			continue
		}
		certs, err := readCertificates(filepath.Join(retiredDir(network), file.Name()))
		if err != nil {
			return nil, err
		}
		if c := certs[0]; c.Subject.CommonName == name && time.Now().Before(c.NotAfter) && !slices.Contains(network.Revoked, Serial(c)) {
			serials = append(serials, Serial(c))
		}
	}
	return serials, nil
}

// keepOrMakeKey picks up after an Init that stopped between a key and its certificate.
func keepOrMakeKey(path string) (crypto.Signer, error) {
	if missing(path) {
		return newKey(path, create)
	}
	return readKey(path)
}

type authority struct {
	network *plan.Network
	cert    *x509.Certificate
	key     crypto.Signer
}

func createAuthority(network *plan.Network) (Entry, error) {
	path := caCertPath(network.PKIDir)
	for _, node := range network.Nodes {
		if !missing(certPath(node)) {
			return Entry{}, fmt.Errorf("%s is missing, and a new CA would not trust %s; restore it, or move the old certificates away to start afresh", path, certPath(node))
		}
	}
	key, err := keepOrMakeKey(caKeyPath(network.PKIDir))
	if err != nil {
		return Entry{}, err
	}
	return selfSign(network, key, create)
}

func selfSign(network *plan.Network, key crypto.Signer, write writeFunc) (Entry, error) {
	template := newTemplate(network.Name+" CA", caLifetime)
	template.IsCA, template.MaxPathLenZero, template.KeyUsage = true, true, x509.KeyUsageCertSign
	return (&authority{network, template, key}).sign(caCertPath(network.PKIDir), template, key.Public(), write)
}

func loadAuthority(network *plan.Network) (*authority, error) {
	key, err := readKey(caKeyPath(network.PKIDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("signing needs the CA's key: %w; run this on the machine that keeps ca.key", err)
	} else if err != nil {
		return nil, err
	}
	certs, err := readCertificates(caCertPath(network.PKIDir))
	if err != nil {
		return nil, fmt.Errorf("%w; copy ca.crt back from any node", err)
	}
	if cert := certificateOf(key, certs); cert != nil {
		return &authority{network, cert, key}, checkDates(cert, time.Now())
	}
	return nil, fmt.Errorf("ca.key and ca.crt in %s do not belong together; restore the pair from a backup", network.PKIDir)
}

type writeFunc func(path string, data []byte, mode fs.FileMode) error

func (ca *authority) issue(node *plan.Node, key crypto.PublicKey, lifetime time.Duration, write writeFunc) (Entry, error) {
	if own := caCertPath(node.PKIDir); missing(own) { // The pki path holds {node}.
		if err := create(own, encodeCertificate(ca.cert.Raw), publicMode); err != nil {
			return Entry{}, err
		}
	}
	template := newTemplate(node.Name, min(cmp.Or(lifetime, DefaultLifetime), time.Until(ca.cert.NotAfter)))
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	for _, host := range hosts(ca.network, node) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.sign(certPath(node), template, key, write)
}

func (ca *authority) sign(path string, template *x509.Certificate, key crypto.PublicKey, write writeFunc) (Entry, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, key, ca.key)
	if err != nil {
		return Entry{}, fmt.Errorf("sign %s: %w", path, err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return Entry{}, fmt.Errorf("sign %s: %w", path, err)
	}
	return newEntry(path, cert), write(path, encodeCertificate(der), publicMode)
}

func newTemplate(name string, lifetime time.Duration) *x509.Certificate {
	serial := make([]byte, 16)
	rand.Read(serial)
	serial[0] = serial[0]&0x3f | 0x40 // Always 32 digits, and positive in DER.
	now := time.Now()
	return &x509.Certificate{
		SerialNumber:          new(big.Int).SetBytes(serial),
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		BasicConstraintsValid: true,
	}
}

// hosts returns every name and address under which the file says node is reached.
func hosts(network *plan.Network, node *plan.Node) []string {
	addresses := []string{node.Advertise}
	for _, address := range node.Listeners() {
		addresses = append(addresses, *address)
	}
	for _, r := range node.Replicas {
		addresses = append(addresses, r.Address, r.Advertise)
		for _, address := range r.Listeners() {
			addresses = append(addresses, *address)
		}
	}
	for _, c := range network.ChannelsOf(node.Name) {
		for _, line := range c.LinesFrom(c.Peer(node.Name)) {
			addresses = append(addresses, line.Address)
		}
	}
	all := []string{"localhost", "127.0.0.1", "::1"}
	for _, address := range addresses {
		host, _, _ := net.SplitHostPort(address)
		host, _, _ = strings.Cut(host, "%") // An IPv6 zone means nothing to another machine.
		if host != "" && !net.ParseIP(host).IsUnspecified() && !slices.Contains(all, host) {
			all = append(all, host)
		}
	}
	return all
}
