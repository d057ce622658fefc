package setup

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

func configGraphCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "graph",
		Short: "Draw the network, as DOT or Mermaid",
		Long:  "Draw the network, as DOT or Mermaid. An arrow shows who dials, and is dashed for an on-demand channel.",
		Example: `  postroad config graph | dot -Tsvg > network.svg
  postroad config graph --format mermaid`,
		Args: command.ArgCount(0, 0),
	}
	format := cmd.Flags().String("format", "dot", "the `LANGUAGE`: dot or mermaid")
	return command.RunOnFile(cmd, func(network *plan.Network, _ []string) error {
		out := bufio.NewWriter(tty.Stdout)
		switch language := strings.ToLower(*format); {
		case tty.JSON:
			return exit.Usagef("a graph is DOT or Mermaid; `postroad config check --json` has the same channels as JSON")
		case language == "dot":
			writeDOT(out, network)
		case language == "mermaid":
			writeMermaid(out, network)
		default:
			return exit.Usagef("unknown format %q; use dot or mermaid", *format)
		}
		return out.Flush()
	})
}

// Names hold no quote, backslash or bracket, so both languages take them as they are.

func writeDOT(w io.Writer, network *plan.Network) {
	fmt.Fprintf(w, "digraph \"%s\" {\n  rankdir=BT;\n  node [shape=box, style=rounded];\n", network.Name)
	for _, node := range network.Nodes {
		fmt.Fprintf(w, "  \"%s\";\n", node.Name)
	}
	for _, c := range network.Channels {
		var attributes []string
		if c.OnDemand {
			attributes = append(attributes, "style=dashed")
		}
		if len(c.BackLines) > 0 {
			attributes = append(attributes, "dir=both")
		}
		if label := edgeLabel(c); label != "" {
			attributes = append(attributes, `label="`+label+`"`)
		}
		fmt.Fprintf(w, "  \"%s\" -> \"%s\"", c.From, c.To)
		if len(attributes) > 0 {
			fmt.Fprintf(w, " [%s]", strings.Join(attributes, ", "))
		}
		fmt.Fprintln(w, ";")
	}
	fmt.Fprintln(w, "}")
}

// writeMermaid numbers the nodes, because a name such as "end" is a keyword there.
func writeMermaid(w io.Writer, network *plan.Network) {
	fmt.Fprintln(w, "flowchart BT")
	for _, node := range network.Nodes {
		fmt.Fprintf(w, "  n%d[\"%s\"]\n", node.Index, node.Name)
	}
	for _, c := range network.Channels {
		arrow := "-->"
		if c.OnDemand {
			arrow = "-.->"
		}
		if len(c.BackLines) > 0 {
			arrow = "<" + arrow
		}
		if label := edgeLabel(c); label != "" {
			arrow += `|"` + label + `"|`
		}
		fmt.Fprintf(w, "  n%d %s n%d\n", network.Node(c.From).Index, arrow, network.Node(c.To).Index)
	}
}

func edgeLabel(c *plan.Channel) string {
	var parts []string
	if c.Cost != 1 {
		parts = append(parts, "cost "+terminal.FormatCount(c.Cost))
	}
	if c.Bandwidth != plan.NoCap {
		parts = append(parts, names.FormatBandwidth(int64(c.Bandwidth)))
	}
	if len(c.Lines) > 1 {
		parts = append(parts, terminal.Plural(len(c.Lines), "line"))
	}
	return strings.Join(parts, ", ")
}
