// Package operate holds the commands that inspect and manage a node.
package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/names"
)

// maxStatusRows keeps the status of a large hub on one screen.
const maxStatusRows = 20

// StatusCommand returns `postroad status`.
func StatusCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the node's health, and what is waiting and why", Args: command.ArgCount(0, 0)}
	check := cmd.Flags().Bool("check", false, "exit with 1 if anything is blocked")
	network := cmd.Flags().Bool("network", false, "show every node and channel that can be seen from this node")
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, _ []string) error {
		if *network {
			return networkStatus(ctx, tty, call, *check)
		}
		s, err := admin.GetStatus.Call(ctx, call, admin.None{})
		if err != nil {
			return err
		}
		if tty.JSON {
			err = terminal.PrintJSON(tty.Stdout, s)
		} else {
			for i := range s.Problems {
				aimRemedy(ctx, &s.Problems[i], s.Node)
			}
			err = printStatus(tty, &s)
		}
		switch blocked := firstBlocked(&s); {
		case err != nil:
			return err
		case !s.Ready:
			return fmt.Errorf("node %s is not ready", s.Node)
		case *check && blocked != "":
			return fmt.Errorf("blocked: %s", blocked)
		}
		return nil
	})
}

// aimRemedy keeps the remedy of a node that --at names from acting on the one at which it is pasted.
func aimRemedy(ctx context.Context, p *admin.Problem, node string) {
	if command.AtNode(ctx) == node {
		p.Remedy = admin.RemedyAt(p.Remedy, node)
	}
}

func firstBlocked(s *admin.Status) string {
	if i := slices.IndexFunc(s.Problems, func(p admin.Problem) bool { return p.Blocked }); i >= 0 {
		return s.Problems[i].What
	}
	if i := slices.IndexFunc(s.Queues, func(q admin.Queue) bool { return q.Blocked != "" && q.Messages > 0 }); i >= 0 {
		return s.Queues[i].Name + ": " + s.Queues[i].Blocked
	}
	return ""
}

func printStatus(tty *terminal.Terminal, s *admin.Status) error {
	state := "ready"
	if !s.Ready {
		state = "not ready"
	}
	tty.Linef("Node %s of %s is %s (version %s, running for %s, %s).", s.Node, s.Network, state, s.Version,
		terminal.FormatSeconds(max(1, s.UptimeSeconds)), terminal.Plural(s.Clients, "client"))
	if s.Insecure {
		tty.Linef("It is insecure: client listeners may leave this machine without users or TLS.")
	}
	for _, u := range s.Units {
		tty.Linef("Unit %s uses %s of %s; the disk has %s free.", u.Name,
			names.FormatSize(u.UsedBytes), names.FormatSize(u.QuotaBytes), names.FormatSize(u.FreeDiskBytes))
	}
	if len(s.Problems) == 0 && firstBlocked(s) == "" {
		tty.Linef("Nothing needs attention.")
	} else if len(s.Problems) > 0 {
		fmt.Fprintln(tty.Stdout, "\nNeeds attention:")
	}
	for _, p := range s.Problems {
		tty.Linef("  * %s", p.What)
		tty.Linef("    %s", p.Remedy)
	}

	// What is in trouble comes first, in case the table is cut.
	channels := slices.Clone(s.Channels)
	slices.SortStableFunc(channels, func(a, b admin.Channel) int { return troubleFirst(a.State == "down", b.State == "down") })
	queues := slices.DeleteFunc(slices.Clone(s.Queues), func(q admin.Queue) bool { return q.Messages+q.InCustody == 0 && q.Blocked == "" })
	slices.SortStableFunc(queues, func(a, b admin.Queue) int { return troubleFirst(a.Blocked != "", b.Blocked != "") })
	return cmp.Or(
		terminal.PrintSome(tty, "", s.Replicas, maxStatusRows, "`postroad replica ls`", replicaHeading, replicaCells),
		terminal.PrintSome(tty, "", channels, maxStatusRows, "`postroad channel ls`", channelHeading, channelCells),
		terminal.PrintSome(tty, "", queues, maxStatusRows, "`postroad queue ls`", queueHeading, queueCells))
}

func troubleFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
