package session

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/queue"
)

// A private queue is a part of sys.replies that only its owner can read. It needs no declaration and no state.
//
// The owner makes up a secret name, sys.private.SECRET. Others see only its address, sys.replies.TOKEN@NODE, where the
// token is a hash of the user and the secret. A message for that travels to sys.replies with the token in its header.
const (
	privateName    = "sys.private."
	privateAddress = plan.SysReplies + "."
	minSecretBytes = 16
	tokenBytes     = 16
)

// NewPrivateQueue returns the secret name of a new private queue.
func NewPrivateQueue() string { return privateName + rand.Text() }

// IsPrivateQueue reports whether an address is such a secret name.
func IsPrivateQueue(address string) bool { return strings.HasPrefix(address, privateName) }

// A resolved queue is a destination, or with a token a private queue within it.
type resolved struct {
	plan.Destination
	token string
	owned bool // it was named by its secret
}

func (r *resolved) String() string {
	if r.token == "" {
		return r.Address.String()
	}
	return privateAddress + r.token + "@" + r.Address.Node
}

// resolve is View.Destination for an address that may be a private queue's.
func (s *Session) resolve(v *router.View, address string) (r resolved, err error) {
	if secret, ok := strings.CutPrefix(address, privateName); ok {
		if len(secret) < minSecretBytes || strings.Contains(secret, "@") {
			return r, fault.New(fault.Invalid, "the name of a private queue must be hard to guess, and names no node").
				WithRemedy("write %s and at least %d random characters", privateName, minSecretBytes)
		}
		hash := sha256.Sum256([]byte(s.user + "/" + secret))
		r.token, r.owned, address = hex.EncodeToString(hash[:tokenBytes]), true, plan.SysReplies
	} else if rest, ok := strings.CutPrefix(address, privateAddress); ok {
		token, _, _ := strings.Cut(rest, "@")
		if raw, err := hex.DecodeString(token); err == nil && len(raw) == tokenBytes {
			r.token, address = token, plan.SysReplies+rest[len(token):]
		}
	}
	r.Destination, err = v.Destination(address)
	return r, err
}

// PrivateAddress returns the address under which others put to the private queue with this secret name.
func (s *Session) PrivateAddress(name string) (string, error) {
	r, _, err := s.source(name)
	return r.String(), err
}

// ClearPrivate removes the messages of a private queue. What arrives later expires like any other reply.
func (s *Session) ClearPrivate(name string) error {
	r, q, err := s.source(name)
	if err != nil || !r.owned {
		return err
	}
	only, empty := message.Selector{Private: r.token}, false
	err = q.Unit().View(func(tx *queue.ReadTx) {
		empty = tx.Browse(q, new(queue.Cursor), only, func(*queue.Stored) bool { return false })
	})
	if err == nil && !empty {
		_, err = q.Sweep(context.Background(), only, func(*queue.Tx, *queue.Stored) (bool, error) { return true, nil })
	}
	return err
}
