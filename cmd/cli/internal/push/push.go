// Package push holds the commands that bring the network file to every node: config push, status, history and show.
package push

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/lines"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
)

type options struct {
	yes, dryRun, force  bool
	to                  []string
	after               uint64
	rollbackAfter, wait time.Duration
}

// A pusher is one run of `config push`.
type pusher struct {
	options
	tty  *terminal.Terminal
	conn *command.Connection
}

// result is what `config push --json` prints.
type result struct {
	Revision uint64   `json:"revision"`
	Pushed   bool     `json:"pushed"`
	Nodes    int      `json:"nodes"`
	Changes  []string `json:"changes"`
}

// Commands returns the verbs that this package adds to `postroad config`.
func Commands(tty *terminal.Terminal) []*cobra.Command {
	return []*cobra.Command{pushCommand(tty), statusCommand(tty), historyCommand(tty), showCommand(tty)}
}

func pushCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "push",
		Short: "Send the network file and the certificates to every node",
		Long: "Show what changes, make missing certificates, sign a revision, and hand it to the managing node at -s.\n" +
			"Run it where ca.key is. Nodes that are offline get the revision when they next connect.",
		Example: "  postroad config push -c network.yaml --wait 1m\n  postroad config push --to 'shop1*' --yes",
		Args:    command.ArgCount(0, 0),
	}
	o, flags := options{rollbackAfter: 10 * time.Minute}, cmd.Flags()
	flags.BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&o.dryRun, "dry-run", false, "only show what would change")
	flags.StringSliceVar(&o.to, "to", nil, "apply the file only at the nodes that match `PATTERN`: a name, a name with *, or role:NAME")
	command.DurationFlag(cmd, &o.rollbackAfter, "rollback-after", "how long a node that the file cuts off tries, before it goes back")
	command.DurationFlag(cmd, &o.wait, "wait", "wait this long for the nodes, and exit with 4 if some have not applied it")
	flags.BoolVar(&o.force, "force", false, "push even if that may cut nodes off, or lock you out, for good")
	flags.Uint64Var(&o.after, "after", 0, "confirm that the file takes `REVISION`, which was pushed from elsewhere, into account")
	conn := command.ConnectionFlags(cmd)
	return command.RunOnFile(cmd, func(network *plan.Network, _ []string) error {
		switch {
		case network.ManagedFrom == "":
			return exit.Usagef("%s has no `managed_from`, so no node takes a pushed file; add it to each node's file, and reload", network.File)
		case o.rollbackAfter <= 0:
			return exit.Usagef("--rollback-after must be more than 0")
		case flags.Changed("to") && len(o.to) == 0:
			return exit.Usagef("--to is empty, and would mean every node")
		}
		return (&pusher{options: o, tty: tty, conn: conn}).run(cmd.Context(), network)
	})
}

func (p *pusher) run(ctx context.Context, network *plan.Network) error {
	d, err := p.draft(ctx, network)
	if err != nil {
		return err
	}
	r := result{Revision: d.serial, Nodes: len(d.targets), Changes: d.changes()}
	if len(r.Changes) == 0 && d.previous != nil {
		r.Revision = d.previous.Serial
		if err := terminal.PrintResult(p.tty, r, "Nothing changes: revision %d has this file and these certificates.", r.Revision); err != nil || p.dryRun {
			return err
		}
		return cmp.Or(remember(network, d.previous), p.await(ctx, d, r.Revision))
	}
	p.preview(r)
	if err := p.checkSafe(d); err != nil {
		return err
	}
	if p.dryRun {
		return terminal.PrintResult(p.tty, r, "Nothing was pushed.")
	}
	if err := p.confirm(ctx); err != nil {
		return err
	}
	if err := p.send(ctx, d, r.Changes); err != nil {
		return err
	}
	r.Pushed = true
	if err := terminal.PrintResult(p.tty, r, "Pushed revision %d. `postroad config status` shows how far it has come.", r.Revision); err != nil {
		return err
	}
	return p.await(ctx, d, r.Revision)
}

// draft asks the managing node what the network runs now.
func (p *pusher) draft(ctx context.Context, network *plan.Network) (*draft, error) {
	base, err := ask(ctx, p.conn, admin.LatestConfig, admin.None{})
	if err != nil {
		return nil, err
	}
	reports, err := ask(ctx, p.conn, admin.ConfigStatus, admin.None{})
	if err != nil {
		return nil, err
	}
	d, err := newDraft(network, base, reports, p.to)
	if err != nil {
		return nil, err
	}
	return d, d.checkSeen(p.after)
}

// ask runs an operation over a connection of its own, as the operator may take long to answer and a push may move the
// listener.
func ask[A, R any](ctx context.Context, conn *command.Connection, op admin.Op[A, R], args A) (result R, err error) {
	operator, err := conn.DialOperator(ctx)
	if err != nil {
		return result, err
	}
	defer operator.Close()
	return op.Call(ctx, operator.Call, args)
}

func (p *pusher) preview(r result) {
	say := p.tty.Linef
	if p.tty.JSON {
		say = p.tty.Notef
	}
	say("Revision %d goes to %s.", r.Revision, terminal.Plural(r.Nodes, "node"))
	for _, change := range r.Changes {
		say("  * %s", change)
	}
	if len(r.Changes) == 0 {
		say("  * It is the first, and has the file that the managing node runs.")
	}
}

func (p *pusher) checkSafe(d *draft) error {
	if nodes := d.unexpected(); len(nodes) > 0 {
		p.tty.Notef("warning: --to leaves out every neighbour of %s; a new node cannot connect until one of them has this file", someNodes(nodes))
	}
	risks := d.risks()
	for _, risk := range risks {
		p.tty.Notef("warning: %v", risk)
	}
	if len(risks) > 0 && !p.force {
		return errors.New("nothing was pushed, as no later push might be able to undo it; follow the advice above, or add --force")
	}
	return nil
}

func (p *pusher) confirm(ctx context.Context) error {
	if p.yes {
		return nil
	}
	fmt.Fprint(p.tty.Stderr, "Push it? [y/N] ")
	answer, err := lines.NewReader(terminal.Interruptible(ctx, p.tty.Stdin), 100).Next()
	switch word := strings.ToLower(strings.TrimSpace(string(answer))); {
	case errors.Is(err, io.EOF):
		fmt.Fprintln(p.tty.Stderr)
		return exit.Usagef("nothing was pushed, as there was no answer; add --yes")
	case err != nil:
		return err
	case word != "y" && word != "yes":
		return errors.New("nothing was pushed")
	}
	return nil
}

func (p *pusher) send(ctx context.Context, d *draft, changes []string) error {
	made, err := pki.Init(d.network, 0)
	if err != nil {
		return err
	}
	if len(made) > 0 {
		p.tty.Notef("Made %s. `postroad config bundle --node %s` packs what a new site needs.", terminal.Plural(len(made), "certificate"), made[0].Name)
	}
	signed, err := d.sign(p.author(), changes, p.rollbackAfter)
	if err != nil {
		return err
	}
	packed, err := revision.Pack(signed, nil)
	if err != nil {
		return err
	}
	if _, err := ask(ctx, p.conn, admin.PushConfig, admin.PackedRevision{Packed: packed}); err != nil {
		return err
	}
	return remember(d.network, signed)
}

// author names who pushes: the login, or else the account and the machine.
func (p *pusher) author() string {
	if login := p.conn.User(); login != "" {
		return login
	}
	name := "unknown"
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	if host, err := os.Hostname(); err == nil {
		name += "@" + host
	}
	return name
}

// remember keeps a revision beside the CA's key, for bundles and for the next push.
func remember(network *plan.Network, s *revision.Signed) error {
	if err := durable.WriteFile(pki.RevisionPath(network.PKIDir), s.Bytes, 0o644); err != nil {
		return fmt.Errorf("the managing node has revision %d, but it cannot be kept for bundles: %w", s.Serial, err)
	}
	return nil
}
