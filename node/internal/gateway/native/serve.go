// Package native serves the protocol of package wire, by translating its frames into calls on a session.
//
// A connection's reader does not wait for the store or for a rate limit. Numbered requests run in order on a goroutine
// of their own, so acknowledgements, credit and heartbeats pass a put that is held back.
package native

import (
	"context"
	"net"

	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/node/internal/accept"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// The protocol's window must lie within the session's.
const _ = uint(session.MaxUnconfirmed - wire.MaxWindow)

// A Server serves the clients of one node.
type Server struct {
	node      gateway.Node
	producers *producers
}

// NewServer returns the server of a node.
func NewServer(node gateway.Node) *Server {
	return &Server{node: node, producers: &producers{latest: map[producerName]*turn{}}}
}

// Serve answers clients on port until ctx ends, and returns once every connection is closed.
func (s *Server) Serve(ctx context.Context, port *accept.Port) { accept.Serve(ctx, port, s.serveOne) }

func (s *Server) serveOne(ctx context.Context, raw net.Conn) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	account := s.node.Memory.Open(func() { cancel(memory.ErrStalled) })
	defer account.Close()

	var opened *session.Session
	var user string
	stopGreeting := context.AfterFunc(ctx, func() { raw.Close() })
	conn, err := wire.Accept(raw, frameMemory{account, ctx}, func(hello wire.Hello) (_ wire.Welcome, err error) {
		if err := accept.Refusal(raw); err != nil {
			return wire.Welcome{}, err
		}
		user = hello.User
		opened, err = s.node.Sessions.Open(ctx,
			session.Login{User: hello.User, Password: hello.Password, Remote: raw.RemoteAddr().String()})
		info := s.node.Sessions.Info()
		return wire.Welcome{Node: info.Node, Store: info.Store, MaxMessageSize: info.MaxMessageSize, Replicated: info.Replicated}, err
	})
	stopGreeting()
	if err != nil {
		return err
	}
	waiting := s.node.Memory.Open(nil) // It waits only for the node, so it never counts as stalled.
	defer waiting.Close()
	return newConnection(ctx, conn, opened, user, s.producers, newBacklog(waiting)).run()
}

// frameMemory is the wire.Memory of one connection.
type frameMemory struct {
	*memory.Account
	ctx context.Context
}

func (m frameMemory) Reserve(n int) error { return m.Account.Reserve(m.ctx, n) }
