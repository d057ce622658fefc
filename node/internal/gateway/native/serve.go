// Package native serves the protocol of package wire, by translating its frames into calls on a session.
//
// A connection's reader never waits for the store or for a rate limit. Numbered requests run in order on a goroutine
// of their own, so acknowledgements, credit and heartbeats pass a put that is held back.
package native

import (
	"context"
	"log/slog"
	"net"

	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/node/internal/accept"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// The protocol's limits must lie within the session's.
const (
	_ = uint(session.MaxUnconfirmed - wire.MaxWindow)
	_ = uint(session.MaxTransaction - wire.MaxTransaction)
)

// Serve answers clients on listener, which may be a TLS listener, and closes it when ctx ends.
// It returns once every connection is closed.
func Serve(ctx context.Context, listener net.Listener, service *session.Service, log *slog.Logger) error {
	sources := &producers{latest: map[producerName]*turn{}}
	return accept.Serve(ctx, listener, log, func(ctx context.Context, conn net.Conn, crowded bool) error {
		return serveOne(ctx, conn, service, sources, crowded)
	})
}

func serveOne(ctx context.Context, raw net.Conn, service *session.Service, sources *producers, crowded bool) error {
	var user string
	var s *session.Session
	stopGreeting := context.AfterFunc(ctx, func() { raw.Close() })
	conn, err := wire.Accept(raw, func(hello wire.Hello) (_ wire.Welcome, err error) {
		if crowded {
			return wire.Welcome{}, accept.ErrCrowded
		}
		user = hello.User
		s, err = service.Open(ctx,
			session.Login{User: hello.User, Password: hello.Password, Remote: raw.RemoteAddr().String()})
		info := service.Info()
		return wire.Welcome{Node: info.Node, Store: info.Store, MaxMessageSize: info.MaxMessageSize}, err
	})
	stopGreeting()
	if err != nil {
		return err
	}
	return newConnection(ctx, conn, s, user, sources).run()
}
