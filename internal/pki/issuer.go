package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"slices"
	"sync"
)

// maxSignatures is enough for the largest network while it renews every certificate.
const maxSignatures = 32 << 10

// goodSignatures serves the whole process. A hub checks each neighbour's certificate at every reload, once a minute
// and with each shipment of audit records. Dates and revocations change meanwhile, but a signature stays good.
var goodSignatures = signatures{good: map[[sha256.Size]byte]bool{}}

// signatures remembers which CA has signed which certificate. It forgets them all when it is full.
type signatures struct {
	mu   sync.Mutex // guards good
	good map[[sha256.Size]byte]bool
}

// Issuer returns the authority that has signed cert, or nil.
func Issuer(authorities []*x509.Certificate, cert *x509.Certificate) *x509.Certificate {
	for _, ca := range authorities {
		if goodSignatures.check(ca, cert) {
			return ca
		}
	}
	return nil
}

// check reports whether ca has signed cert.
func (s *signatures) check(ca, cert *x509.Certificate) bool {
	pair := sha256.Sum256(slices.Concat(ca.Raw, cert.Raw))
	s.mu.Lock()
	known := s.good[pair]
	s.mu.Unlock()
	if known {
		return true
	}
	if cert.CheckSignatureFrom(ca) != nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.good) == maxSignatures {
		clear(s.good)
	}
	s.good[pair] = true
	return true
}
