package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/console"
	"github.com/postroad-mq/postroad/node/internal/gateway/native"
	"github.com/postroad-mq/postroad/node/internal/gateway/stomp"
	"github.com/postroad-mq/postroad/node/internal/gateway/texthub"
	"github.com/postroad-mq/postroad/node/internal/gateway/web"
	"github.com/postroad-mq/postroad/node/internal/gateway/zeromq"
)

// A way is one kind of listener for applications.
type way struct {
	key     string // in the network file
	address string // empty if it is off
	// serve returns when ctx has ended and its connections are closed.
	serve func(ctx context.Context, l net.Listener) error
}

func (n *Node) ways(self *plan.Node) []way {
	proxy := &zeromq.Proxy{
		Service: n.sessions, Log: n.log, History: self.ZeroMQ.History,
		StrictNames: func() bool { return n.router.View().StrictNames },
	}
	return []way{
		{"client", n.client, func(ctx context.Context, l net.Listener) error { return native.Serve(ctx, l, n.sessions, n.log) }},
		{"http", self.HTTP, n.serveHTTP},
		{"stomp", self.STOMP, func(ctx context.Context, l net.Listener) error { return stomp.Serve(ctx, l, n.sessions, n.log) }},
		{"zeromq.xsub", self.ZeroMQ.XSub, proxy.ServeXSub},
		{"zeromq.xpub", self.ZeroMQ.XPub, proxy.ServeXPub},
		{"text_hub", self.TextHub, func(ctx context.Context, l net.Listener) error { return texthub.Serve(ctx, l, n.sessions, n.log) }},
	}
}

func (n *Node) serveHTTP(ctx context.Context, l net.Listener) error {
	mounts := console.Mounts()
	mounts["GET /stomp"] = stomp.WebSocket(n.sessions, n.log)
	return web.Serve(ctx, l, web.Options{Sessions: n.sessions, Ops: n.ops, View: n.router.View, Log: n.log, Mounts: mounts})
}

// listen binds the listeners for applications, and returns the functions that serve them.
func (n *Node) listen(self *plan.Node, opts Options) (servers []func(context.Context), err error) {
	n.client = cmp.Or(self.Client, opts.ClientAddress, plan.DefaultClient)
	for _, w := range n.ways(self) {
		if w.address == "" {
			continue
		}
		l, err := net.Listen("tcp", w.address)
		if errors.Is(err, syscall.EADDRINUSE) {
			return nil, fmt.Errorf("%w; stop what is using it, or change `%s` of node %s", err, w.key, self.Name)
		} else if err != nil {
			return nil, fmt.Errorf("%w; check `%s` of node %s", err, w.key, self.Name)
		}
		bound := l
		n.onStop(func() { bound.Close() })
		if w.key == "client" {
			n.client = l.Addr().String()
			if self.Client == "" && !l.Addr().(*net.TCPAddr).IP.IsLoopback() {
				return nil, fmt.Errorf("the client address %s is not on loopback; name it as `client` in the network file", w.address)
			}
		}
		if self.TLS != nil {
			l = tls.NewListener(l, n.identity.ListenerConfig())
		}
		servers = append(servers, func(ctx context.Context) {
			if err := w.serve(ctx, l); err != nil && ctx.Err() == nil {
				n.log.Error("a listener has stopped; restart the node", "listener", w.key, "error", err)
			}
		})
	}
	if self.Insecure {
		n.log.Warn("insecure: true lets clients connect from other machines without a login or without TLS")
	}
	return servers, nil
}
