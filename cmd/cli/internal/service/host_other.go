//go:build !windows

package service

import (
	"context"

	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
)

// Host returns the exit code of run. Only Windows asks more of a service than of any other program.
func Host(ctx context.Context, tty *terminal.Terminal, args []string, run Program) int {
	return run(ctx, tty, args)
}
