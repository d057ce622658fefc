// Package accept is the loop behind each listener for applications, with its limit on connections.
package accept

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
)

const (
	// MaxConnections is the limit for each listener.
	MaxConnections = 4096
	// MaxTurnedAway is how many connections past the limit are being told so. Further ones are just closed.
	MaxTurnedAway = 256
	pause         = 100 * time.Millisecond
)

// ErrCrowded is the refusal of a connection past the limit.
var ErrCrowded = fault.New(fault.Full, "the node has %d client connections, which is its limit", MaxConnections).
	WithRemedy("close some, or share one client within each program")

// A Handler serves one connection until it or ctx ends, closes it, and returns why it ended.
// If crowded is set, it only refuses the client with ErrCrowded.
type Handler func(ctx context.Context, conn net.Conn, crowded bool) error

// Serve runs handle for each connection of listener, which may be a TLS listener, and closes that when ctx ends.
// It returns once every handler has.
func Serve(ctx context.Context, listener net.Listener, log *slog.Logger, handle Handler) error {
	var connections sync.WaitGroup
	defer connections.Wait()
	defer listener.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { listener.Close() })

	var open atomic.Int64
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
			time.Sleep(pause)
			continue
		}
		if open.Load() >= MaxConnections+MaxTurnedAway {
			conn.Close()
			continue
		}
		crowded := open.Add(1) > MaxConnections
		connections.Go(func() {
			defer open.Add(-1)
			LogEnd(log, conn.RemoteAddr().String(), handle(ctx, conn, crowded))
		})
	}
}

// LogEnd logs why a connection ended. Only a refusal is of interest to an operator.
func LogEnd(log *slog.Logger, remote string, cause error) {
	level := slog.LevelDebug
	if _, refused := errors.AsType[fault.Code](cause); refused {
		level = slog.LevelInfo
	}
	log.Log(context.Background(), level, "client connection closed", "remote", remote, "cause", cause)
}
