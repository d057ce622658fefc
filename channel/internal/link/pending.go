package link

import (
	"io"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/descriptors"
)

// handshakeGrace is how long a TCP handshake is safe from being closed for a newer one.
const handshakeGrace = 2 * time.Second

// pendingSockets are the incoming TCP connections that have not yet proved a certificate and said hello. Anyone can
// open those, so they get only a share of the process's file descriptors.
type pendingSockets struct {
	mu      sync.Mutex // guards all fields
	limit   int
	sockets []pendingSocket // oldest first
}

type pendingSocket struct {
	io.Closer
	since time.Time
}

func newPendingSockets() *pendingSockets {
	return &pendingSockets{limit: min(maxPendingHandshakes, descriptors.Limit()/8)}
}

// admit reports whether there is room for a socket. At the limit, the oldest makes way once its grace is over. So
// callers that stay silent keep no neighbour out, and a crowd of neighbours cannot keep each other from finishing.
func (p *pendingSockets) admit(socket io.Closer, now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.sockets) >= p.limit {
		if now.Sub(p.sockets[0].since) < handshakeGrace {
			return false
		}
		p.sockets[0].Close()
		p.sockets = slices.Delete(p.sockets, 0, 1)
	}
	p.sockets = append(p.sockets, pendingSocket{socket, now})
	return true
}

func (p *pendingSockets) remove(socket io.Closer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sockets = slices.DeleteFunc(p.sockets, func(s pendingSocket) bool { return s.Closer == socket })
}
