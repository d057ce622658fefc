package remote

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"time"
)

// nonceLife is how long a relay can hold a request back before it is worthless. Only the target's clock measures it.
const nonceLife = 2 * time.Minute

// nonces issues values that are accepted once. A nonce proves by itself that it was issued here, so only used ones
// take memory, and asking for many costs the node nothing. A restart ends them all.
type nonces struct {
	secret  string
	started time.Time

	mu   sync.Mutex               // guards used
	used map[string]time.Duration // when each was issued
}

// A nonce is the time of its issue and a random part, and then their MAC.
const nonceBodyBytes = 8 + 16

func newNonces() *nonces {
	return &nonces{secret: rand.Text(), started: time.Now(), used: map[string]time.Duration{}}
}

func (n *nonces) issue() []byte {
	body := binary.BigEndian.AppendUint64(nil, uint64(time.Since(n.started)))
	return n.seal(append(body, rand.Text()...)[:nonceBodyBytes])
}

func (n *nonces) seal(body []byte) []byte {
	mac := hmac.New(sha256.New, []byte(n.secret))
	mac.Write(body)
	return mac.Sum(slices.Clone(body))
}

// use reports whether a nonce is good, which it then never is again.
func (n *nonces) use(nonce []byte) bool {
	if len(nonce) < nonceBodyBytes || !hmac.Equal(nonce, n.seal(nonce[:nonceBodyBytes])) {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	now, issued := time.Since(n.started), time.Duration(binary.BigEndian.Uint64(nonce))
	maps.DeleteFunc(n.used, func(_ string, issued time.Duration) bool { return now-issued > nonceLife })
	if _, used := n.used[string(nonce)]; used || now-issued > nonceLife {
		return false
	}
	n.used[string(nonce)] = issued
	return true
}
