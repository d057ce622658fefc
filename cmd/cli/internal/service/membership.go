package service

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/replica"
)

// A membership is this machine's place among the replicas of its node. It is zero for a single node.
type membership struct {
	replica string
	founds  bool
}

func (m membership) check(node *plan.Node) error {
	if m == (membership{}) && len(node.Replicas) == 0 {
		return nil
	}
	_, err := node.FindReplica(m.replica)
	return err
}

// found founds the group if that was asked for, and has not been done here.
func (m membership) found(ctx context.Context, tty *terminal.Terminal, s *site) error {
	if !m.founds || replica.HasJoined(s.node.DataDir, m.replica) {
		return nil
	}
	if err := replica.Found(ctx, s.network, s.node, m.replica, slog.New(slog.NewTextHandler(tty.Stderr, nil))); err != nil {
		return fmt.Errorf("no service is installed, as --init failed: %w", err)
	}
	return nil
}

// client returns the `client` address that the node has on this machine.
func (m membership) client(node *plan.Node) string {
	if r, err := node.FindReplica(m.replica); err == nil {
		return r.Client
	}
	return node.Client
}
