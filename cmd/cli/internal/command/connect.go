package command

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/lines"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wire"
)

const (
	maxPasswordBytes  = 4096
	completionTimeout = 2 * time.Second
	systemRoots       = "system" // as the value of --ca
)

// Connection holds the options that say how to reach a node.
type Connection struct {
	Server                 string
	Reconnect              time.Duration
	user, passwordFile, ca string
}

// ConnectionFlags makes cmd a client command.
func ConnectionFlags(cmd *cobra.Command) *Connection {
	c := &Connection{Reconnect: 30 * time.Second}
	flags := cmd.Flags()
	flags.StringVarP(&c.Server, "server", "s", cmp.Or(os.Getenv("POSTROAD_SERVER"), plan.DefaultClient),
		"the node's client `ADDR`, or several with commas (or POSTROAD_SERVER)")
	flags.StringVar(&c.user, "user", os.Getenv("POSTROAD_USER"), "log in as `NAME` (or POSTROAD_USER)")
	flags.StringVar(&c.passwordFile, "password-file", os.Getenv("POSTROAD_PASSWORD_FILE"),
		"read the password from `FILE` (or POSTROAD_PASSWORD_FILE)")
	flags.StringVar(&c.ca, "ca", os.Getenv("POSTROAD_CA"), "use TLS, and trust the CA in `FILE`, or with the word system this machine's CAs (or POSTROAD_CA)")
	flags.Var(durationOrForever{(*duration)(&c.Reconnect)}, "reconnect", "how long to try a lost connection again, or forever")
	return c
}

type durationOrForever struct{ *duration }

func (d durationOrForever) Set(text string) error {
	if text == "forever" {
		*d.duration = duration(client.Forever)
		return nil
	}
	return d.duration.Set(text)
}

func (c *Connection) password() (string, error) {
	if c.passwordFile == "" {
		return os.Getenv("POSTROAD_PASSWORD"), nil
	}
	return ReadPasswordFile(c.passwordFile)
}

// ReadPasswordFile returns the first line of the file that --password-file names.
func ReadPasswordFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", exit.Usagef("--password-file: %v", err)
	}
	defer file.Close()
	line, err := lines.NewReader(file, maxPasswordBytes).Next()
	if err != nil && !errors.Is(err, io.EOF) {
		return "", exit.Usagef("--password-file: %v", err)
	}
	return string(line), nil
}

func (c *Connection) Dial(ctx context.Context) (*client.Client, error) {
	target, err := c.target()
	if err != nil {
		return nil, err
	}
	return client.Dial(ctx, c.Server, client.Options{
		User: c.user, Password: target.Password, CAFile: target.CAFile, TLS: target.TLS, Reconnect: cmp.Or(c.Reconnect, -1),
	})
}

func (c *Connection) DialOperator(ctx context.Context) (*wire.Operator, error) {
	target, err := c.target()
	if err != nil {
		return nil, err
	}
	return wire.DialOperator(ctx, target)
}

func (c *Connection) target() (wire.Target, error) {
	password, err := c.password()
	target := wire.Target{Addresses: c.Server, User: c.user, Password: password, CAFile: c.ca}
	if c.ca == systemRoots {
		target.CAFile, target.TLS = "", &tls.Config{MinVersion: tls.VersionTLS13}
	}
	return target, err
}

// Operation makes cmd a client command that runs operations, at its node or wherever --at says. If its first argument
// is a QUEUE, a PEER or a NODE, the shell completes that.
func Operation(cmd *cobra.Command, run func(ctx context.Context, call admin.Caller, args []string) error) *cobra.Command {
	conn := ConnectionFlags(cmd)
	cmd.ValidArgsFunction = conn.Complete
	at := AtFlags(cmd, conn)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return at.Run(cmd.Context(), func(ctx context.Context, call admin.Caller) error { return run(ctx, call, args) })
	}
	return cmd
}

// Listing returns an `ls` command that prints op's rows.
func Listing[T any](tty *terminal.Terminal, short string, op admin.Op[admin.None, []T], heading string, cells func(T) []string) *cobra.Command {
	return Operation(&cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: short, Args: ArgCount(0, 0)},
		func(ctx context.Context, call admin.Caller, _ []string) error {
			rows, err := op.Call(ctx, call, admin.None{})
			if err != nil {
				return err
			}
			return terminal.PrintTable(tty, rows, heading, cells)
		})
}

// Complete asks the node for the names that fit the next placeholder in the command's usage line.
func (c *Connection) Complete(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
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
	operator, err := c.DialOperator(ctx)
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

// Status asks the node for its status, over a connection of its own.
func (c *Connection) Status(ctx context.Context) (admin.Status, error) {
	operator, err := c.DialOperator(ctx)
	if err != nil {
		return admin.Status{}, err
	}
	defer operator.Close()
	return admin.GetStatus.Call(ctx, operator.Call, admin.None{})
}

// User returns the name under which the command logs in, or "".
func (c *Connection) User() string { return c.user }
