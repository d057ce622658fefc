package cli

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/doctor"
	"github.com/postroad-mq/postroad/internal/plan"
)

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a node's certificate, disk, lines, clock and network file",
		Long: "Run it on the node's machine, whether or not the node is running. It changes nothing.\n" +
			"The exit code is 1 if a check fails; warnings leave it at 0.",
		Example: "  postroad doctor -c network.yaml --node shop",
		Args:    argCount(0, 0),
	}
	conn := connectionFlags(cmd)
	name := cmd.Flags().String("node", os.Getenv("POSTROAD_NODE"), "the node's `NAME` in the file (or POSTROAD_NODE)")
	return runOnFile(cmd, func(network *plan.Network, _ []string) error {
		if *name == "" && len(network.Nodes) > 1 { // it is the node that answers, if one does
			status, err := conn.status(cmd.Context())
			*name = status.Node
			if err != nil {
				return usagef("say which node to examine, as in --node %s", network.Nodes[0].Name)
			}
		}
		node, err := chooseNode(network, *name)
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("server") && node.Client != "" {
			conn.server = dialable(node.Client)
		}
		findings := slices.Concat(doctor.Machine(network, node), doctor.Lines(cmd.Context(), network, node))
		if status, err := conn.status(cmd.Context()); err != nil {
			findings = append(findings, doctor.Finding{Check: "node", Verdict: doctor.Warn,
				Text: fmt.Sprintf("its neighbours' clocks and files were not checked: %v", err)})
		} else {
			findings = append(findings, doctor.Running(network, node, &status)...)
		}
		err = printTable(a, findings, "CHECK RESULT DETAIL", func(f doctor.Finding) []string {
			return []string{f.Check, string(f.Verdict), f.Text}
		})
		if failed := len(slices.DeleteFunc(findings, func(f doctor.Finding) bool { return f.Verdict != doctor.Fail })); failed > 0 {
			return fmt.Errorf("%s failed", plural(failed, "check"))
		}
		return err
	})
}

func (c *connection) status(ctx context.Context) (admin.Status, error) {
	operator, err := c.dialOperator(ctx)
	if err != nil {
		return admin.Status{}, err
	}
	defer operator.Close()
	return admin.GetStatus.Call(ctx, operator.Call, admin.None{})
}

// dialable turns a listener's "every interface" into loopback.
func dialable(address string) string {
	if host, port, err := net.SplitHostPort(address); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return address
}
