package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Signed is a text with the proof of which node wrote it.
type Signed struct {
	Text        []byte `json:"text"`
	Certificate []byte `json:"certificate"` // the signer's, as DER
	Signature   []byte `json:"signature"`
}

// signedBytes binds a text to its purpose, so that a signature for one purpose is worthless for another. The preamble
// is longer than the part of a TLS handshake's signed bytes that a peer can choose, since the same key signs those.
func signedBytes(purpose string, text []byte) []byte {
	const preamble = "postroad: a text that a node has signed for one purpose\x00"
	digest := sha256.Sum256(text)
	return slices.Concat([]byte(preamble), []byte(purpose), []byte{0}, digest[:])
}

// Sign signs a text with the node's key.
func (id *Identity) Sign(purpose string, text []byte) (Signed, error) {
	own := id.current.Load().own
	signer, ok := own.PrivateKey.(crypto.Signer)
	if !ok {
		return Signed{}, errors.New("the node's key cannot sign")
	}
	hash := crypto.SHA256
	if own.Leaf.PublicKeyAlgorithm == x509.Ed25519 {
		hash = 0
	}
	signature, err := crypto.SignMessage(signer, rand.Reader, signedBytes(purpose, text), hash)
	return Signed{Text: text, Certificate: own.Leaf.Raw, Signature: signature}, err
}

var signatureAlgorithms = map[x509.PublicKeyAlgorithm]x509.SignatureAlgorithm{
	x509.ECDSA: x509.ECDSAWithSHA256, x509.RSA: x509.SHA256WithRSA, x509.Ed25519: x509.PureEd25519,
}

// Signer returns the node that signed s for this purpose. Its certificate must pass Verify at now.
func (id *Identity) Signer(purpose string, s Signed, now time.Time) (node string, err error) {
	cert, err := x509.ParseCertificate(s.Certificate)
	if err != nil {
		return "", errors.New("it bears no readable certificate")
	}
	node, err = id.Verify([]*x509.Certificate{cert}, now)
	if err != nil {
		return "", err
	}
	if cert.CheckSignature(signatureAlgorithms[cert.PublicKeyAlgorithm], signedBytes(purpose, s.Text), s.Signature) != nil {
		return "", fmt.Errorf("it is not what %s signed", node)
	}
	return node, nil
}
