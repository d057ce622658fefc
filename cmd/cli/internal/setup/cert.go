package setup

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

// CertCommand returns `postroad cert`.
func CertCommand(tty *terminal.Terminal) *cobra.Command {
	return command.Noun("cert", "Make, list, renew and replace certificates",
		certInitCommand(tty), certListCommand(tty), certRenewCommand(tty), certReplaceCommand(tty), changeCACommand(tty))
}

func lifetimeFlag(cmd *cobra.Command) *time.Duration {
	lifetime := new(time.Duration)
	command.DurationFlag(cmd, lifetime, "valid-for", "how long a node's certificate lasts (default 730d)")
	return lifetime
}

func certInitCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make the CA and every missing node certificate; it never overwrites",
		Args:  command.ArgCount(0, 0),
	}
	lifetime := lifetimeFlag(cmd)
	return command.RunOnFile(cmd, func(network *plan.Network, _ []string) error {
		made, err := pki.Init(network, *lifetime)
		switch {
		case err != nil:
		case len(made) == 0:
			tty.Notef("Every certificate exists already; `postroad cert ls` shows them.")
		default:
			defer tty.Notef("Keep ca.key safe: no node needs it. `postroad config bundle --node NAME` packs what one site needs.")
		}
		return errors.Join(err, printIssued(tty, made))
	})
}

func printIssued(tty *terminal.Terminal, made []pki.Entry) error {
	if len(made) == 0 && !tty.JSON {
		return nil
	}
	return terminal.PrintTable(tty, made, "NAME EXPIRES SERIAL FILE", func(e pki.Entry) []string {
		return []string{e.Name, e.Expires.Format(time.DateOnly), e.Serial, e.Path}
	})
}

func certListCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the certificates, with their state, expiry and serial number",
		Args:    command.ArgCount(0, 0),
	}
	return command.RunOnFile(cmd, func(network *plan.Network, _ []string) error {
		entries := pki.List(network, time.Now())
		err := terminal.PrintTable(tty, entries, "NAME STATE EXPIRES SERIAL HOSTS", func(e pki.Entry) []string {
			expires := ""
			if !e.Expires.IsZero() {
				expires = e.Expires.Format(time.DateOnly)
			}
			return []string{e.Name, string(e.State), expires, e.Serial, strings.Join(e.Hosts, ",")}
		})
		for _, e := range entries {
			if e.Problem != "" && !tty.JSON {
				tty.Notef("%s", e.Problem)
			}
		}
		return err
	})
}

func certRenewCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "renew [NODE...]",
		Short: "Give nodes new certificates for the keys they have",
		Long: "Give nodes new certificates for the keys they have, with the hosts that the network file names now.\n" +
			"Without names, it renews every certificate that is not missing, revoked or invalid.",
		Args: command.ArgCount(0, -1),
	}
	lifetime := lifetimeFlag(cmd)
	return command.RunOnFile(cmd, func(network *plan.Network, nodes []string) error {
		for _, name := range nodes {
			if _, err := command.FindNode(network, name); err != nil {
				return err
			}
		}
		if len(nodes) == 0 {
			nodes = renewable(tty, network)
			if len(nodes) == 0 {
				return errors.New("there is no certificate to renew; `postroad cert init` makes the missing ones")
			}
		}
		var made []pki.Entry
		for _, name := range nodes {
			entry, err := pki.Renew(network, name, *lifetime)
			if err != nil {
				return errors.Join(err, printIssued(tty, made))
			}
			made = append(made, entry)
		}
		if network.ManagedFrom != "" {
			defer tty.Notef("`postroad config push` brings them to their nodes.")
		} else {
			defer tty.Notef("Copy each file to its node, then run `postroad reload` there or send SIGHUP.")
		}
		return printIssued(tty, made)
	})
}

func renewable(tty *terminal.Terminal, network *plan.Network) (nodes []string) {
	for _, e := range pki.List(network, time.Now())[1:] { // The first is the CA's.
		switch e.State {
		case pki.Valid, pki.Expiring, pki.Expired:
			nodes = append(nodes, e.Name)
		default:
			tty.Notef("Skipping %s: its certificate is %s.", e.Name, e.State)
		}
	}
	return nodes
}

func certReplaceCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replace NODE",
		Short: "Give a dead or stolen machine's name a new key and certificate",
		Long: "Give a dead or stolen machine's name a new key and certificate.\n" +
			"The old ones work until their serial numbers, which this prints, are under `revoked` in the network file.",
		Args: command.ArgCount(1, 1),
	}
	lifetime := lifetimeFlag(cmd)
	return command.RunOnFile(cmd, func(network *plan.Network, args []string) error {
		if _, err := command.FindNode(network, args[0]); err != nil {
			return err
		}
		made, revoke, err := pki.Replace(network, args[0], *lifetime)
		if err != nil {
			return err
		}
		if tty.JSON {
			return terminal.PrintJSON(tty.Stdout, struct {
				pki.Entry
				Revoke []string `json:"revoke"`
			}{made, append([]string{}, revoke...)})
		}
		tty.Notef("Made a new key and %s; pack them with `postroad config bundle --node %s`.", made.Path, made.Name)
		if len(revoke) == 0 {
			tty.Notef("No earlier certificate of %s that still works is on record here, so there is none to revoke.", made.Name)
			return nil
		}
		then := "reload every node"
		if network.ManagedFrom != "" {
			then = "run `postroad config push`"
		}
		tty.Notef("The old key still works. To lock it out, put this line in %s and %s:", network.File, then)
		all := slices.Concat(network.Revoked, revoke)
		return terminal.PrintResult(tty, all, `revoked: ["%s"]`, strings.Join(all, `", "`))
	})
}
