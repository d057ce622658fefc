package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/admin"
)

func (a *app) routeCommand() *cobra.Command {
	return noun("route", "List routes",
		listing(a, "List the way to each other node", admin.ListRoutes, "NODE VIA STATE PATH", func(r admin.Route) []string {
			state := "down"
			if r.Up {
				state = "up"
			}
			return []string{r.Node, r.Via, state, strings.Join(r.Path, " > ")}
		}))
}

func (a *app) clusterCommand() *cobra.Command {
	return noun("cluster", "List cluster queues",
		listing(a, "List each cluster's members, as this node sees them", admin.ListClusters,
			"CLUSTER POLICY MEMBER WEIGHT STATE CHOSEN WAITING", func(m admin.Member) []string {
				return []string{
					m.Cluster, m.Policy, m.Queue, formatCount(m.Weight), m.State, formatCount(m.Chosen), formatCount(m.Waiting),
				}
			}))
}

func (a *app) traceCommand() *cobra.Command {
	return operation(&cobra.Command{Use: "trace NODE", Short: "Show the route to a node, with each hop's time", Args: argCount(1, 1)},
		func(ctx context.Context, call admin.Caller, args []string) error {
			hops, err := admin.Trace.Call(ctx, call, admin.Target{Node: args[0]})
			if err != nil {
				return err
			}
			err = printTable(a, hops, "NODE ROUND-TRIP ERROR", func(h admin.Hop) []string {
				return []string{h.Node, formatSeconds(h.Seconds), h.Error}
			})
			for _, hop := range hops {
				if hop.Error != "" {
					return fmt.Errorf("the trace ends at %s: %s", hop.Node, hop.Error)
				}
			}
			return err
		})
}
