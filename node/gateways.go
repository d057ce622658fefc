package node

import (
	"cmp"
	"context"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/accept"
	"github.com/postroad-mq/postroad/node/internal/console"
	"github.com/postroad-mq/postroad/node/internal/front"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp"
	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
	"github.com/postroad-mq/postroad/node/internal/gateway/native"
	"github.com/postroad-mq/postroad/node/internal/gateway/stomp"
	"github.com/postroad-mq/postroad/node/internal/gateway/texthub"
	"github.com/postroad-mq/postroad/node/internal/gateway/web"
	"github.com/postroad-mq/postroad/node/internal/gateway/zeromq"
)

const clientKey = front.ClientKey

// A gatewayEntry is one kind of listener for applications.
type gatewayEntry struct {
	key     string                  // in the network file
	address func(*plan.Node) string // empty if it is off
	// serve returns when ctx has ended and the port and its connections are closed.
	serve func(context.Context, *accept.Port)
}

// gatewayTable lists every gateway. A new one needs a row here and a key in the network file.
func gatewayTable(parts listenerParts) []gatewayEntry {
	node := gateway.Node{Sessions: parts.sessions, View: parts.view, Memory: memory.NewBudget(memory.NodeBytes), Log: parts.log}
	mounts := console.Mounts()
	mounts["GET /stomp"] = stomp.WebSocket(node)
	return []gatewayEntry{{
		key:     clientKey,
		address: func(n *plan.Node) string { return cmp.Or(n.Client, parts.defaultClient, plan.DefaultClient) },
		serve:   native.NewServer(node).Serve,
	}, {
		key:     front.HTTPKey,
		address: func(n *plan.Node) string { return n.HTTP },
		serve:   web.Server{Node: node, Ops: parts.ops, Mounts: mounts}.Serve,
	}, {
		key:     "stomp",
		address: func(n *plan.Node) string { return n.STOMP },
		serve:   node.Serving(stomp.Serve),
	}, {
		key:     "amqp",
		address: func(n *plan.Node) string { return n.AMQP },
		serve:   node.Serving(new(amqp.Server).Serve),
	}, {
		key:     "zeromq.xsub",
		address: func(n *plan.Node) string { return n.ZeroMQ.XSub },
		serve:   node.Serving(zeromq.ServeXSub),
	}, {
		key:     "zeromq.xpub",
		address: func(n *plan.Node) string { return n.ZeroMQ.XPub },
		serve:   node.Serving(zeromq.ServeXPub),
	}, {
		key:     "text_hub",
		address: func(n *plan.Node) string { return n.TextHub },
		serve:   node.Serving(texthub.Serve),
	}}
}
