package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/accept"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// retireTime is how long the connections of a listener outlast a reload that moves or closes it. One of them may be
// waiting for the answer to that reload.
const retireTime = time.Second

// listenerParts are what the listeners need of their node.
type listenerParts struct {
	sessions      *session.Service
	ops           admin.Mux
	view          func() *router.View
	identity      *pki.Identity // nil on a node with no channels and no TLS
	log           *slog.Logger
	defaultClient string // Options.ClientAddress
	behindFront   bool   // the replica holds the addresses, and passes connections to admit
}

// listeners keeps a port open for each gateway that the network file turns on. A start or a reload calls bind, which
// may fail, and then serve. Only clientAddress and admit may run at the same time as another method.
type listeners struct {
	parts    listenerParts
	gateways []gatewayEntry
	current  map[string]*listener // by the gateway's key
	next     map[string]*listener // from bind, for serve

	ctx     context.Context // ends with close
	stop    context.CancelFunc
	serving sync.WaitGroup

	mu     sync.Mutex // guards this group
	client string
	ports  map[string]*accept.Port // by the gateway's key
}

type listener struct {
	binding
	port *accept.Port
	stop context.CancelFunc // nil until it is served
}

// A binding is the settings that a listener cannot change while it is open.
type binding struct {
	address string
	tls     bool
}

func newListeners(parts listenerParts) *listeners {
	ctx, stop := context.WithCancel(context.Background())
	return &listeners{parts: parts, gateways: gatewayTable(parts), ctx: ctx, stop: stop}
}

// bind opens the ports that self adds or moves. If it fails, nothing has changed.
func (l *listeners) bind(self *plan.Node) error {
	next := map[string]*listener{}
	// Every old address is freed first, because a new one may overlap it.
	for _, g := range l.gateways {
		if old := l.current[g.key]; old != nil && old.binding == g.binding(self) {
			next[g.key] = old
		} else if old != nil {
			old.port.Unbind()
		}
	}
	for _, g := range l.gateways {
		if next[g.key] != nil || g.address(self) == "" {
			continue
		}
		port, err := l.listen(g, self)
		if err != nil {
			return errors.Join(err, l.undo(next))
		}
		next[g.key] = &listener{binding: g.binding(self), port: port}
	}
	l.next = next
	if self.Insecure {
		l.parts.log.Warn("insecure: true lets clients connect from other machines without a login or without TLS")
	}
	return nil
}

func (g gatewayEntry) binding(self *plan.Node) binding {
	return binding{g.address(self), self.TLS != nil}
}

func (l *listeners) listen(g gatewayEntry, self *plan.Node) (*accept.Port, error) {
	var secure *tls.Config
	if self.TLS != nil {
		secure = l.parts.identity.ListenerConfig()
	}
	options := accept.Options{MaxConnections: accept.MaxConnections, TLS: secure, Log: l.parts.log}
	if l.parts.behindFront {
		return accept.Unbound(g.address(self), options), nil
	}
	port, err := accept.Listen(g.address(self), options)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%w; stop what is using it, or change `%s` of node %s", err, g.key, self.Name)
	case err != nil:
		return nil, fmt.Errorf("%w; check `%s` of node %s", err, g.key, self.Name)
	case g.key == clientKey && self.Client == "" && !port.Addr().(*net.TCPAddr).IP.IsLoopback():
		port.Close()
		return nil, fmt.Errorf("the client address %s is not on loopback; name it as `client` in the network file", g.address(self))
	}
	return port, nil
}

// undo closes the ports that a failed bind has opened, and takes back the addresses that it has freed.
func (l *listeners) undo(next map[string]*listener) (failures error) {
	for key, opened := range next {
		if opened != l.current[key] {
			opened.port.Close()
		}
	}
	for key, old := range l.current {
		if old == next[key] {
			continue
		}
		if err := old.port.Rebind(); err != nil {
			old.binding = binding{} // so that the next reload opens it afresh
			failures = errors.Join(failures, fmt.Errorf("`%s` has lost its address meanwhile: %w; reload again", key, err))
		}
	}
	return failures
}

// serve starts the listeners that bind has opened, and retires those that it has replaced.
func (l *listeners) serve() {
	var start []func()
	for _, g := range l.gateways {
		old, now := l.current[g.key], l.next[g.key]
		if old != nil && old != now {
			time.AfterFunc(retireTime, old.stop)
		}
		if now != nil && now != old {
			ctx, stop := context.WithCancel(l.ctx)
			now.stop = stop
			start = append(start, func() { g.serve(ctx, now.port) })
		}
	}
	l.current, l.next = l.next, nil
	l.mu.Lock()
	l.client = l.current[clientKey].port.Addr().String()
	l.ports = map[string]*accept.Port{}
	for key, open := range l.current {
		l.ports[key] = open.port
	}
	l.mu.Unlock()
	for _, serve := range start { // last, because a client may at once ask for a reload
		l.serving.Go(serve)
	}
}

// admit hands a connection to the gateway with this key, or closes it if that is off.
func (l *listeners) admit(key string, conn net.Conn) {
	l.mu.Lock()
	port := l.ports[key]
	l.mu.Unlock()
	if port == nil {
		conn.Close()
		return
	}
	port.Admit(conn)
}

// clientAddress returns where the native protocol is served.
func (l *listeners) clientAddress() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.client
}

// close returns once every port and connection is closed. Calling it again does nothing.
func (l *listeners) close() {
	l.stop()
	for _, unserved := range l.next {
		unserved.port.Close()
	}
	l.serving.Wait()
}
