package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/plan"
)

const (
	publicMode = 0o644
	secretMode = 0o600
)

func caCertPath(dir string) string    { return filepath.Join(dir, "ca.crt") }
func caKeyPath(dir string) string     { return filepath.Join(dir, "ca.key") }
func certPath(node *plan.Node) string { return filepath.Join(node.PKIDir, node.Name+".crt") }
func keyPath(node *plan.Node) string  { return filepath.Join(node.PKIDir, node.Name+".key") }

// Files returns the paths of the three files that a node needs.
func Files(node *plan.Node) (ca, cert, key string) {
	return caCertPath(node.PKIDir), certPath(node), keyPath(node)
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// readCertificates returns the certificates of a PEM file: at least one.
func readCertificates(path string) ([]*x509.Certificate, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var certs []*x509.Certificate
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", path, err)
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return certs, nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func readKey(path string) (crypto.Signer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(data); block != nil {
		key, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	return nil, fmt.Errorf("%s holds no PKCS #8 private key; restore it from a backup", path)
}

// newKey makes a P-256 key, which browsers accept too, and stores it with write.
func newKey(path string, write writeFunc) (crypto.Signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, write(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), secretMode)
}

// create writes a file that must not exist yet.
func create(path string, data []byte, mode fs.FileMode) error {
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	err = errors.Join(err, f.Sync(), f.Close(), durable.SyncDir(filepath.Dir(path)))
	if err != nil {
		os.Remove(path)
	}
	return err
}

// overwrite replaces a file in one step, so that a reload never reads half of it.
func overwrite(path string, data []byte, mode fs.FileMode) error {
	temp := filepath.Join(filepath.Dir(path), "."+rand.Text()+".tmp")
	if err := create(temp, data, mode); err != nil {
		return err
	}
	defer os.Remove(temp)
	if err := durable.Rename(temp, path); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}
