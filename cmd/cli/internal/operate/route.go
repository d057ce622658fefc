package operate

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
)

// RouteCommand returns `postroad route`.
func RouteCommand(tty *terminal.Terminal) *cobra.Command {
	return command.Noun("route", "List routes",
		command.Listing(tty, "List the way to each other node", admin.ListRoutes, "NODE VIA STATE PATH", func(r admin.Route) []string {
			state := "down"
			if r.Up {
				state = "up"
			}
			return []string{r.Node, r.Via, state, strings.Join(r.Path, " > ")}
		}))
}

// ClusterCommand returns `postroad cluster`.
func ClusterCommand(tty *terminal.Terminal) *cobra.Command {
	return command.Noun("cluster", "List cluster queues",
		command.Listing(tty, "List each cluster's members, as this node sees them", admin.ListClusters,
			"CLUSTER POLICY MEMBER WEIGHT STATE CHOSEN WAITING", func(m admin.Member) []string {
				return []string{
					m.Cluster, m.Policy, m.Queue, terminal.FormatCount(m.Weight), m.State, terminal.FormatCount(m.Chosen), terminal.FormatCount(m.Waiting),
				}
			}))
}

// TraceCommand returns `postroad trace`.
func TraceCommand(tty *terminal.Terminal) *cobra.Command {
	return command.Operation(&cobra.Command{Use: "trace NODE", Short: "Show the route to a node, with each hop's time", Args: command.ArgCount(1, 1)},
		func(ctx context.Context, call admin.Caller, args []string) error {
			hops, err := admin.Trace.Call(ctx, call, admin.Target{Node: args[0]})
			if err != nil {
				return err
			}
			err = terminal.PrintTable(tty, hops, "NODE ROUND-TRIP ERROR", func(h admin.Hop) []string {
				return []string{h.Node, terminal.FormatSeconds(h.Seconds), h.Error}
			})
			for _, hop := range hops {
				if hop.Problem != nil {
					return fmt.Errorf("the trace ends at %s: %s\n%s %s", hop.Node, hop.Error, hop.Problem.What, hop.Problem.Remedy)
				} else if hop.Error != "" {
					return fmt.Errorf("the trace ends at %s: %s", hop.Node, hop.Error)
				}
			}
			return err
		})
}
