package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wire"
)

const (
	maxPasswordBytes  = 4096
	completionTimeout = 2 * time.Second
)

// connection holds the options that say how to reach a node.
type connection struct {
	server, user, passwordFile, ca string
	reconnect                      time.Duration
}

// connectionFlags makes cmd a client command.
func connectionFlags(cmd *cobra.Command) *connection {
	c := &connection{reconnect: 30 * time.Second}
	flags := cmd.Flags()
	flags.StringVarP(&c.server, "server", "s", cmp.Or(os.Getenv("POSTROAD_SERVER"), plan.DefaultClient),
		"the node's client `ADDR`, or several with commas (or POSTROAD_SERVER)")
	flags.StringVar(&c.user, "user", os.Getenv("POSTROAD_USER"), "log in as `NAME` (or POSTROAD_USER)")
	flags.StringVar(&c.passwordFile, "password-file", os.Getenv("POSTROAD_PASSWORD_FILE"),
		"read the password from `FILE` (or POSTROAD_PASSWORD_FILE)")
	flags.StringVar(&c.ca, "ca", os.Getenv("POSTROAD_CA"), "use TLS, and trust the CA in `FILE` (or POSTROAD_CA)")
	durationFlag(cmd, &c.reconnect, "reconnect", "how long to try a lost connection again")
	return c
}

func (c *connection) password() (string, error) {
	if c.passwordFile == "" {
		return os.Getenv("POSTROAD_PASSWORD"), nil
	}
	file, err := os.Open(c.passwordFile)
	if err != nil {
		return "", usagef("--password-file: %v", err)
	}
	defer file.Close()
	line, err := newLineReader(file, maxPasswordBytes).next()
	if err != nil && !errors.Is(err, io.EOF) {
		return "", usagef("--password-file: %v", err)
	}
	return string(line), nil
}

func (c *connection) dial(ctx context.Context) (*client.Client, error) {
	password, err := c.password()
	if err != nil {
		return nil, err
	}
	return client.Dial(ctx, c.server, client.Options{
		User: c.user, Password: password, CAFile: c.ca, Reconnect: cmp.Or(c.reconnect, -1),
	})
}

func (c *connection) dialOperator(ctx context.Context) (*wire.Operator, error) {
	password, err := c.password()
	if err != nil {
		return nil, err
	}
	return wire.DialOperator(ctx, wire.Target{Addresses: c.server, User: c.user, Password: password, CAFile: c.ca})
}

// operation makes cmd a client command that runs with an operator's connection. If its first argument is a QUEUE, a
// PEER or a NODE, the shell completes that.
func operation(cmd *cobra.Command, run func(ctx context.Context, call admin.Caller, args []string) error) *cobra.Command {
	conn := connectionFlags(cmd)
	cmd.ValidArgsFunction = conn.complete
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		operator, err := conn.dialOperator(cmd.Context())
		if err != nil {
			return err
		}
		defer operator.Close()
		return run(cmd.Context(), operator.Call, args)
	}
	return cmd
}

// listing returns an `ls` command that prints op's rows.
func listing[T any](a *app, short string, op admin.Op[admin.None, []T], heading string, cells func(T) []string) *cobra.Command {
	return operation(&cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: short, Args: argCount(0, 0)},
		func(ctx context.Context, call admin.Caller, _ []string) error {
			rows, err := op.Call(ctx, call, admin.None{})
			if err != nil {
				return err
			}
			return printTable(a, rows, heading, cells)
		})
}

// complete asks the node for the names that fit the next placeholder in the command's usage line.
func (c *connection) complete(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	var list func(context.Context, admin.Caller) []string
	switch placeholder(cmd, len(args)) {
	case "QUEUE", "TO":
		list = namesFrom(admin.ListQueues, func(q admin.Queue) string { return q.Name })
	case "PEER":
		list = namesFrom(admin.ListChannels, func(c admin.Channel) string { return c.Peer })
	case "GROUP":
		list = namesFrom(admin.ListConsumers, func(c admin.Consumer) string { return c.Name })
	case "NODE":
		list = namesFrom(admin.ListRoutes, func(r admin.Route) string { return r.Node })
	default:
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	operator, err := c.dialOperator(ctx)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer operator.Close()
	return list(ctx, operator.Call), cobra.ShellCompDirectiveNoFileComp
}

func namesFrom[T any](op admin.Op[admin.None, []T], name func(T) string) func(context.Context, admin.Caller) []string {
	return func(ctx context.Context, call admin.Caller) (all []string) {
		rows, _ := op.Call(ctx, call, admin.None{}) // A shell has nowhere to show an error.
		for _, row := range rows {
			all = append(all, name(row))
		}
		slices.Sort(all)
		return slices.Compact(all)
	}
}
