// Package native serves the protocol of package wire, by translating its frames into calls on a session.
//
// A connection's reader never waits for the store or for a rate limit. Numbered requests run in order on a goroutine
// of their own, so acknowledgements, credit and heartbeats pass a put that is held back.
package native

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	maxConnections = 4096
	maxTurnedAway  = 256 // connections past the limit that are being told so; further ones are just closed
	acceptPause    = 100 * time.Millisecond
)

// The protocol's limits must lie within the session's.
const (
	_ = uint(session.MaxUnconfirmed - wire.MaxWindow)
	_ = uint(session.MaxTransaction - wire.MaxTransaction)
)

// Serve answers clients on listener, which may be a TLS listener, and closes it when ctx ends.
// It returns once every connection is closed.
func Serve(ctx context.Context, listener net.Listener, service *session.Service, log *slog.Logger) error {
	var connections sync.WaitGroup
	defer connections.Wait()
	defer listener.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { listener.Close() })

	var open atomic.Int64
	sources := &producers{latest: map[producerName]*turn{}}
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default: // Such as a lack of file descriptors, which passes.
			log.Warn("cannot accept a client", "error", err)
			time.Sleep(acceptPause)
			continue
		}
		if open.Load() >= maxConnections+maxTurnedAway {
			conn.Close()
			continue
		}
		crowded := open.Add(1) > maxConnections
		connections.Go(func() {
			defer open.Add(-1)
			err := serveOne(ctx, conn, service, sources, crowded)
			level := slog.LevelDebug
			if wire.IsRefusal(err) {
				level = slog.LevelInfo
			}
			log.Log(ctx, level, "client connection closed", "remote", conn.RemoteAddr().String(), "cause", err)
		})
	}
}

func serveOne(ctx context.Context, raw net.Conn, service *session.Service, sources *producers, crowded bool) error {
	var user string
	var s *session.Session
	stopGreeting := context.AfterFunc(ctx, func() { raw.Close() })
	conn, err := wire.Accept(raw, func(hello wire.Hello) (_ wire.Welcome, err error) {
		if crowded {
			return wire.Welcome{}, fault.New(fault.Full, "the node has %d client connections, which is its limit; "+
				"close some, or share one client within each program", maxConnections)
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
