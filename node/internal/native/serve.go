// Package native serves the protocol of package wire.
package native

import (
	"context"
	"log/slog"
	"net"

	"github.com/postroad-mq/postroad/node/internal/session"
)

// Serve answers clients until ctx ends.
func Serve(ctx context.Context, listener net.Listener, service *session.Service, log *slog.Logger) error {
	panic("pending")
}
