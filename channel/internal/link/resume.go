package link

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/quic-go/quic-go"
)

// resumption lets metered links skip the exchange of certificates, with TLS session tickets. A ticket holds both
// certificates, and TLS has them verified again at each use. It is good only while both ends still have those.
type resumption struct {
	secret string // of this process, for the tickets that it issues
	// tokens remember each path's round trip. Without that, QUIC repeats its large first packets after 200 ms.
	tokens quic.TokenStore

	mu     sync.Mutex // guards the fields below
	own    []byte     // the certificate with which the tickets were got
	byPeer map[string]*tickets
}

// tickets are those from one peer: one for each address and transport.
type tickets struct {
	tls.ClientSessionCache
	held atomic.Bool
}

func (t *tickets) Put(key string, session *tls.ClientSessionState) {
	t.ClientSessionCache.Put(key, session)
	t.held.Store(session != nil)
}

func newResumption() *resumption {
	return &resumption{secret: rand.Text(), tokens: quic.NewLRUTokenStore(1024, 1), byPeer: map[string]*tickets{}}
}

func ownLeaf(config *tls.Config) []byte {
	if chain := ownCertificate(config).Certificate; len(chain) > 0 {
		return chain[0]
	}
	return nil
}

// issueTickets changes a server's configuration.
func (r *resumption) issueTickets(config *tls.Config) {
	config.SessionTicketsDisabled = false
	config.SetSessionTicketKeys([][32]byte{sha256.Sum256(slices.Concat([]byte(r.secret), ownLeaf(config)))})
}

// useTickets changes the configuration for dialling peer.
//
// With a ticket it leaves out the post-quantum key exchange, which takes half the bytes of a call. The keys of a resumed
// session also derive from the first handshake, which had it.
func (r *resumption) useTickets(config *tls.Config, peer string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if own := ownLeaf(config); !bytes.Equal(own, r.own) {
		r.own = own
		clear(r.byPeer)
	}
	if r.byPeer[peer] == nil {
		r.byPeer[peer] = &tickets{ClientSessionCache: tls.NewLRUClientSessionCache(maxAddresses)}
	}
	config.SessionTicketsDisabled, config.ClientSessionCache = false, r.byPeer[peer]
	if r.byPeer[peer].held.Load() {
		config.CurvePreferences = []tls.CurveID{tls.X25519}
	}
}

// onHandshake takes the outcome of a dial with tickets. If the peer turned the ticket down, that handshake had no
// post-quantum key exchange behind it, so the next one starts afresh.
func (r *resumption) onHandshake(peer string, state tls.ConnectionState) {
	if !state.DidResume && state.CurveID == tls.X25519 {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.byPeer, peer)
	}
}
