package pki

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/plan"
)

// A change of CA has three steps, and every node must have the result of one before the next. Each can be run again
// if it was interrupted.

func nextKeyPath(network *plan.Network) string { return filepath.Join(network.PKIDir, "ca-next.key") }

// AddCA makes the next CA, and adds its certificate to ca.crt. The present one goes on signing.
func AddCA(network *plan.Network) error {
	if _, err := loadAuthority(network); err != nil && !errors.Is(err, ErrExpired) {
		return err
	}
	certs, err := readCertificates(caCertPath(network.PKIDir))
	if err != nil {
		return err
	}
	key, err := keepOrMakeKey(nextKeyPath(network))
	if err != nil || certificateOf(key, certs) != nil {
		return err
	}
	_, err = selfSign(network, key, func(path string, made []byte, mode fs.FileMode) error {
		return overwrite(path, append(encodeAll(certs), made...), mode)
	})
	return err
}

// NextCA returns the certificate that AddCA made, or nil if no change of CA is waiting for SwitchCA.
func NextCA(network *plan.Network) (*x509.Certificate, error) {
	if missing(nextKeyPath(network)) {
		return nil, nil
	}
	key, err := readKey(nextKeyPath(network))
	if err != nil {
		return nil, err
	}
	certs, err := readCertificates(caCertPath(network.PKIDir))
	if err != nil {
		return nil, err
	}
	if next := certificateOf(key, certs); next != nil {
		return next, nil
	}
	return nil, fmt.Errorf("ca.crt has no certificate for %s; run `postroad cert change-ca add` again", nextKeyPath(network))
}

// SwitchCA makes the key from AddCA the one that signs, and deletes the one before. The caller renews the certificates.
func SwitchCA(network *plan.Network) error {
	if err := durable.Rename(nextKeyPath(network), caKeyPath(network.PKIDir)); err != nil {
		return err
	}
	return durable.SyncDir(network.PKIDir)
}

// DropOtherCAs leaves only the CA that signs in ca.crt. It fails while a node's certificate is from another.
func DropOtherCAs(network *plan.Network) error {
	if !missing(nextKeyPath(network)) {
		return errors.New("the new CA does not sign yet; run `postroad cert change-ca switch` first")
	}
	ca, err := loadAuthority(network)
	if err != nil {
		return err
	}
	public, err := LoadPublic(network)
	if err != nil {
		return err
	}
	kept := []*x509.Certificate{ca.cert}
	for name, cert := range public.Nodes {
		if Issuer(kept, cert) == nil {
			return fmt.Errorf("%s is from the old CA; run `postroad cert renew %s`", describe(cert), name)
		}
	}
	return update(caCertPath(network.PKIDir), kept)
}

// certificateOf returns the certificate of a key, or nil.
func certificateOf(key crypto.Signer, certs []*x509.Certificate) *x509.Certificate {
	i := slices.IndexFunc(certs, func(cert *x509.Certificate) bool {
		public, ok := cert.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(key.Public())
	})
	if i < 0 {
		return nil
	}
	return certs[i]
}
