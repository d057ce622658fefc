// Package accept is the port behind each listener for applications, with its limits on connections.
package accept

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"

	"github.com/postroad-mq/postroad/internal/fault"
)

// A Handler serves one connection until it or ctx ends, closes it, and returns why it ended.
// If the connection has a Refusal, it only tells the client that.
type Handler func(ctx context.Context, conn net.Conn) error

// Serve runs handle for each connection of port, and closes the port when ctx ends. It returns once every handler has.
func Serve(ctx context.Context, port *Port, handle Handler) {
	var connections sync.WaitGroup
	defer connections.Wait()
	context.AfterFunc(ctx, func() { port.Close() })
	for {
		conn, err := port.Accept()
		if err != nil {
			return
		}
		connections.Go(func() { LogEnd(port.options.Log, conn.RemoteAddr().String(), handle(ctx, conn)) })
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
