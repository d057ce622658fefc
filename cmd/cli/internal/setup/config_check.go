package setup

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/route"
)

const (
	// maxNodesForAllRoutes is the largest network whose routes are listed from every node.
	maxNodesForAllRoutes = 8
	maxCheckRows         = 60
)

type checkReport struct {
	Network  string           `json:"network"`
	Topology plan.Topology    `json:"topology"`
	Digest   string           `json:"digest"`
	Nodes    []string         `json:"nodes"`
	Channels []checkedChannel `json:"channels"`
	Routes   []checkedRoute   `json:"routes"`
}

type checkedChannel struct {
	From      string         `json:"from"`
	To        string         `json:"to"`
	Mode      string         `json:"mode"`
	Transport plan.Transport `json:"transport"`
	Cost      int            `json:"cost"`
	Bandwidth string         `json:"bandwidth,omitempty"`
	Lines     []string       `json:"lines"`
}

type checkedRoute struct {
	From string   `json:"from"`
	To   string   `json:"to"`
	Cost int64    `json:"cost"`
	Path []string `json:"path"`
}

func configCheckCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the network file, and print its channels and routes",
		Long: fmt.Sprintf("Check the network file, and print its channels and routes.\n\n"+
			"With over %d nodes, routes are listed from one node, and tables end after %d rows.", maxNodesForAllRoutes, maxCheckRows),
		Args: command.ArgCount(0, 0),
	}
	node := cmd.Flags().String("node", "", "list the channels and routes of the node with this `NAME`, in full")
	return command.RunOnFile(cmd, func(network *plan.Network, _ []string) error {
		channels, sources, rows := network.Channels, network.NodeNames(), maxCheckRows
		if *node != "" {
			if _, err := command.FindNode(network, *node); err != nil {
				return err
			}
			channels, sources, rows = network.ChannelsOf(*node), []string{*node}, len(network.Nodes)
		} else if len(sources) > maxNodesForAllRoutes {
			sources = []string{topNode(network)}
		}
		report := newCheckReport(network, channels, sources)
		if from, to, hops := farthestPair(network); hops > route.MaxHops {
			tty.Notef("warning: %s is %d hops from %s, and a message is dead-lettered after %d; add a channel that shortens the way",
				to, hops, from, route.MaxHops)
		}
		if tty.JSON {
			return terminal.PrintJSON(tty.Stdout, report)
		}
		return printCheck(tty, network, report, rows)
	})
}

// topNode returns the top of a tree, the hub of a star, or else the first node.
func topNode(network *plan.Network) string {
	node := network.Nodes[0]
	for node.Parent != "" {
		node = network.Node(node.Parent)
	}
	return node.Name
}

// farthestPair goes to the farthest node twice, which in a tree finds the longest route.
func farthestPair(network *plan.Network) (from, to string, hops int) {
	to = network.Nodes[0].Name
	for range 2 {
		from, hops = to, 0
		table := route.NewTable(network, from, nil)
		for _, node := range network.Nodes {
			if r, _ := table.To(node.Name); r.Hops > hops {
				to, hops = node.Name, r.Hops
			}
		}
	}
	return from, to, hops
}

func newCheckReport(network *plan.Network, channels []*plan.Channel, sources []string) checkReport {
	report := checkReport{network.Name, network.Topology, network.Digest, network.NodeNames(), []checkedChannel{}, []checkedRoute{}}
	for _, c := range channels {
		row := checkedChannel{From: c.From, To: c.To, Mode: "persistent", Transport: c.Transport, Cost: c.Cost}
		if c.OnDemand {
			row.Mode = "on_demand"
		}
		if len(c.Schedule) > 0 {
			row.Bandwidth = "scheduled"
		} else if c.Bandwidth != plan.NoCap {
			row.Bandwidth = names.FormatBandwidth(int64(c.Bandwidth))
		}
		for _, line := range c.Lines {
			row.Lines = append(row.Lines, line.Address)
		}
		report.Channels = append(report.Channels, row)
	}
	for _, from := range sources {
		table := route.NewTable(network, from, nil)
		for _, to := range report.Nodes {
			if r, ok := table.To(to); ok && r.Hops <= route.MaxHops {
				report.Routes = append(report.Routes, checkedRoute{from, to, r.Cost, table.Path(to)})
			}
		}
	}
	return report
}

func printCheck(tty *terminal.Terminal, network *plan.Network, report checkReport, rows int) error {
	queues := 0
	for _, node := range network.Nodes {
		queues += len(node.Queues)
	}
	if _, err := fmt.Fprintf(tty.Stdout, "ok: network %s (%s) has %s, %s and %s\n", network.Name, network.Topology,
		terminal.Plural(len(network.Nodes), "node"), terminal.Plural(len(network.Channels), "channel"), terminal.Plural(queues, "queue")); err != nil {
		return err
	}
	const all = "--node NAME or --json"
	return cmp.Or(
		terminal.PrintSome(tty, "Channels:\n", report.Channels, rows, all, "FROM TO MODE TRANSPORT COST BANDWIDTH LINES", checkedChannel.cells),
		terminal.PrintSome(tty, "Routes:\n", report.Routes, rows, all, "FROM TO COST PATH", checkedRoute.cells))
}

func (c checkedChannel) cells() []string {
	return []string{c.From, c.To, c.Mode, string(c.Transport), terminal.FormatCount(c.Cost), c.Bandwidth, strings.Join(c.Lines, ",")}
}

func (r checkedRoute) cells() []string {
	return []string{r.From, r.To, terminal.FormatCount(r.Cost), strings.Join(r.Path, " -> ")}
}
