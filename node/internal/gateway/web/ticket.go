package web

import (
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"strings"
	"time"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const ticketLife = 12 * time.Hour

// tickets let a page keep a login without keeping the password. A ticket is the login, encrypted with a key that ends
// with the listener. The login in it is checked at each request like any other.
type tickets struct {
	cipher cipher.AEAD
	began  time.Time
}

func newTickets() tickets {
	key := make([]byte, chacha20poly1305.KeySize)
	rand.Read(key)
	aead, _ := chacha20poly1305.NewX(key) // it refuses only a key of another size
	return tickets{aead, time.Now()}
}

// issue answers with a ticket for the request's password. A ticket cannot be had for a ticket, which would never end.
func (t tickets) issue(c *call) error {
	user, password, ok := c.r.BasicAuth()
	if !ok {
		return fault.New(fault.Login, "a ticket needs a user and password").WithRemedy("send them with Basic authentication")
	}
	nonce := make([]byte, t.cipher.NonceSize())
	rand.Read(nonce)
	plain := binenc.AppendBytes(binenc.AppendBytes(binenc.AppendUint(nil, uint64(time.Since(t.began)+ticketLife)), user), password)
	return writeJSON(c.w, http.StatusOK, struct {
		Ticket string `json:"ticket"`
	}{base64.RawURLEncoding.EncodeToString(t.cipher.Seal(nonce, nonce, plain, nil))})
}

// loginOf returns the login of a request. With a ticket that is not valid, it has none.
func (t tickets) loginOf(r *http.Request) session.Login {
	login := session.Login{Remote: r.RemoteAddr}
	ticket, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !ok {
		login.User, login.Password, _ = r.BasicAuth()
		return login
	}
	sealed, err := base64.RawURLEncoding.DecodeString(ticket)
	if err != nil || len(sealed) < t.cipher.NonceSize() {
		return login
	}
	plain, err := t.cipher.Open(nil, sealed[:t.cipher.NonceSize()], sealed[t.cipher.NonceSize():], nil)
	if in := binenc.NewReader(plain); err == nil && time.Since(t.began) < time.Duration(in.Uint()) {
		login.User, login.Password = string(in.Bytes()), string(in.Bytes())
	}
	return login
}
