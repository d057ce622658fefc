// Package doctor examines a node's machine and surroundings. It changes nothing, and works whether or not the node runs.
package doctor

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/plan"
)

// Command returns `postroad doctor`.
func Command(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a node's certificate, disk, lines, clock and network file",
		Long: "Run it on the node's machine, whether or not the node is running. It changes nothing.\n" +
			"The exit code is 1 if a check fails; warnings leave it at 0.",
		Example: "  postroad doctor -c network.yaml --node shop",
		Args:    command.ArgCount(0, 0),
	}
	conn := command.ConnectionFlags(cmd)
	name := cmd.Flags().String("node", os.Getenv("POSTROAD_NODE"), "the node's `NAME` in the file (or POSTROAD_NODE)")
	return command.RunOnFile(cmd, func(network *plan.Network, _ []string) error {
		if *name == "" && len(network.Nodes) > 1 { // it is the node that answers, if one does
			status, err := conn.Status(cmd.Context())
			*name = status.Node
			if err != nil {
				return exit.Usagef("say which node to examine, as in --node %s", network.Nodes[0].Name)
			}
		}
		node, err := command.ChooseNode(network, *name)
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("server") && clientAddresses(node) != "" {
			conn.Server = clientAddresses(node)
		}
		return Examine(cmd.Context(), tty, conn, network, node)
	})
}

// Examine makes every check and prints the findings. It fails if a check does.
func Examine(ctx context.Context, tty *terminal.Terminal, conn *command.Connection, network *plan.Network, node *plan.Node) error {
	findings := slices.Concat(Machine(network, node), askReplicas(ctx, network, node), Lines(ctx, network, node))
	if status, err := conn.Status(ctx); err != nil {
		findings = append(findings, Finding{Check: "node", Verdict: Warn,
			Text: fmt.Sprintf("its neighbours' clocks and files were not checked: %v", err)})
	} else {
		findings = append(findings, Running(network, node, &status)...)
	}
	err := terminal.PrintTable(tty, findings, "CHECK RESULT DETAIL", func(f Finding) []string {
		return []string{f.Check, string(f.Verdict), f.Text}
	})
	if failed := len(slices.DeleteFunc(findings, func(f Finding) bool { return f.Verdict != Fail })); failed > 0 {
		return fmt.Errorf("%s failed", terminal.Plural(failed, "check"))
	}
	return err
}

// Dialable turns a listener's "every interface" into loopback.
func Dialable(address string) string {
	if host, port, err := net.SplitHostPort(address); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return address
}
