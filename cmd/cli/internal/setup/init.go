// Package setup holds the commands that work on the network file, certificates and logins.
package setup

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/names"
)

// InitCommand returns `postroad init`.
func InitCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a commented network file to start from",
		Args:  command.ArgCount(0, 0),
	}
	path := cmd.Flags().StringP("config", "c", cmp.Or(os.Getenv("POSTROAD_CONFIG"), "network.yaml"),
		"the `FILE` to write, or - for standard output; it is never overwritten")
	topology := cmd.Flags().String("topology", "tree", "the `SHAPE`: tree, star, mesh or custom")
	name := cmd.Flags().String("name", "acme", "the network's `NAME`")
	cmd.RunE = func(*cobra.Command, []string) error {
		body, ok := starterFiles[strings.ToLower(*topology)]
		if !ok {
			return exit.Usagef("unknown topology %q; use tree, star, mesh or custom", *topology)
		}
		if err := names.Check("network", *name); err != nil {
			return exit.Usagef("%v", err)
		}
		text := fmt.Appendf(nil, "%snetwork: \"%s\"\n%s", starterHead, *name, body)
		if *path == "-" {
			_, err := tty.Stdout.Write(text)
			return err
		}
		if err := createFile(*path, text, 0o644, "-c"); err != nil {
			return err
		}
		defer tty.Notef("Run all of it on this machine with: postroad up -c %s", *path)
		return terminal.PrintResult(tty, struct {
			Path string `json:"path"`
		}{*path}, "wrote %s", *path)
	}
	return cmd
}

const starterHead = `# One file describes the whole network, and every node reads the same one.
#
#   postroad config check                            checks it, and prints the routes
#   postroad up                                      runs every node on this machine
#   postroad put -s 127.0.0.1:7411 orders@hq hello   puts a message at shop
#   postroad get -s 127.0.0.1:7401 orders            takes it at hq
#
# On real machines, change each listen to an address that the others can reach,
# run "postroad cert init", and give each site its "postroad config bundle".

defaults:
  queue: {custody: true}          # an origin keeps each message until its destination has it

`

var starterFiles = map[string]string{
	"tree": `topology: tree                    # each node has a channel to its parent

nodes:
  hq:
    listen: 127.0.0.1:7400        # channels, UDP and TCP
    client: 127.0.0.1:7401        # applications and the command line
    http: 127.0.0.1:7402          # the console
    queues:
      orders:

  region:                         # stores and forwards for the nodes below it
    parent: hq
    listen: 127.0.0.1:7420
    client: 127.0.0.1:7421

  shop:                           # no listen: it only dials, so it works behind NAT
    parent: region
    client: 127.0.0.1:7411
    # uplink: {mode: on_demand, bandwidth: 2Mbit}
    queues:
      orders: {remote: orders@hq} # "orders" here is short for orders@hq
      files: {inbox: "in/{node}"} # files sent to files@shop land in this folder
`,
	"star": `topology: star                    # each node has a channel to the hub
hub: hq

roles:
  branch:                         # keys that every branch shares
    # uplink: {mode: on_demand, bandwidth: 2Mbit}
    queues:
      orders: {remote: orders@hq} # "orders" here is short for orders@hq
      files: {inbox: "in/{node}"} # files sent to files@NODE land in this folder

nodes:
  hq:
    listen: 127.0.0.1:7400        # channels, UDP and TCP
    client: 127.0.0.1:7401        # applications and the command line
    http: 127.0.0.1:7402          # the console
    queues:
      orders:

  # No listen: branches only dial, so they work behind NAT.
  shop: {role: branch, client: "127.0.0.1:7411"}
  depot: {role: branch, client: "127.0.0.1:7421"}
`,
	"mesh": `topology: mesh                    # each pair has a channel; messages go round a dead one

nodes:
  hq:
    listen: 127.0.0.1:7400        # channels, UDP and TCP
    client: 127.0.0.1:7401        # applications and the command line
    http: 127.0.0.1:7402          # the console
    queues:
      orders:

  shop:
    listen: 127.0.0.1:7410
    client: 127.0.0.1:7411
    queues:
      orders: {remote: orders@hq} # "orders" here is short for orders@hq

  depot:
    listen: 127.0.0.1:7420
    client: 127.0.0.1:7421

# channels:                       # tunes a channel of the mesh
#   - {from: shop, to: hq, cost: 5}
`,
	"custom": `topology: custom                  # only the channels listed below exist

nodes:
  hq:
    listen: 127.0.0.1:7400        # channels, UDP and TCP
    client: 127.0.0.1:7401        # applications and the command line
    http: 127.0.0.1:7402          # the console
    queues:
      orders:

  depot:
    listen: 127.0.0.1:7420
    client: 127.0.0.1:7421

  shop:                           # no listen: it only dials, so it works behind NAT
    client: 127.0.0.1:7411
    queues:
      orders: {remote: orders@hq} # "orders" here is short for orders@hq

channels:                         # "from" dials; messages go both ways, by the cheapest path that is up
  - {from: depot, to: hq}
  - {from: shop, to: depot}
  - {from: shop, to: hq, cost: 5, mode: on_demand}
`,
}
