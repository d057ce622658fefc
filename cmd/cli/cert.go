package cli

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

func (a *app) certCommand() *cobra.Command {
	return noun("cert", "Make, list, renew and replace certificates",
		a.certInitCommand(), a.certListCommand(), a.certRenewCommand(), a.certReplaceCommand())
}

func lifetimeFlag(cmd *cobra.Command) *time.Duration {
	lifetime := new(time.Duration)
	durationFlag(cmd, lifetime, "valid-for", "how long a node's certificate lasts (default 730d)")
	return lifetime
}

func (a *app) certInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make the CA and every missing node certificate; it never overwrites",
		Args:  argCount(0, 0),
	}
	lifetime := lifetimeFlag(cmd)
	return runOnFile(cmd, func(network *plan.Network, _ []string) error {
		made, err := pki.Init(network, *lifetime)
		switch {
		case err != nil:
		case len(made) == 0:
			a.notef("Every certificate exists already; `postroad cert ls` shows them.")
		default:
			defer a.notef("Keep ca.key safe: no node needs it. `postroad config bundle --node NAME` packs what one site needs.")
		}
		return errors.Join(err, a.printIssued(made))
	})
}

func (a *app) printIssued(made []pki.Entry) error {
	if len(made) == 0 && !a.json {
		return nil
	}
	return printTable(a, made, "NAME EXPIRES SERIAL FILE", func(e pki.Entry) []string {
		return []string{e.Name, e.Expires.Format(time.DateOnly), e.Serial, e.Path}
	})
}

func (a *app) certListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the certificates, with their state, expiry and serial number",
		Args:    argCount(0, 0),
	}
	return runOnFile(cmd, func(network *plan.Network, _ []string) error {
		entries := pki.List(network, time.Now())
		err := printTable(a, entries, "NAME STATE EXPIRES SERIAL HOSTS", func(e pki.Entry) []string {
			expires := ""
			if !e.Expires.IsZero() {
				expires = e.Expires.Format(time.DateOnly)
			}
			return []string{e.Name, string(e.State), expires, e.Serial, strings.Join(e.Hosts, ",")}
		})
		for _, e := range entries {
			if e.Problem != "" && !a.json {
				a.notef("%s", e.Problem)
			}
		}
		return err
	})
}

func (a *app) certRenewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "renew [NODE...]",
		Short: "Give nodes new certificates for the keys they have",
		Long: "Give nodes new certificates for the keys they have, with the hosts that the network file names now.\n" +
			"Without names, it renews every certificate that is not missing, revoked or invalid.",
		Args: argCount(0, -1),
	}
	lifetime := lifetimeFlag(cmd)
	return runOnFile(cmd, func(network *plan.Network, nodes []string) error {
		for _, name := range nodes {
			if _, err := findNode(network, name); err != nil {
				return err
			}
		}
		if len(nodes) == 0 {
			nodes = a.renewable(network)
			if len(nodes) == 0 {
				return errors.New("there is no certificate to renew; `postroad cert init` makes the missing ones")
			}
		}
		var made []pki.Entry
		for _, name := range nodes {
			entry, err := pki.Renew(network, name, *lifetime)
			if err != nil {
				return errors.Join(err, a.printIssued(made))
			}
			made = append(made, entry)
		}
		defer a.notef("Copy each file to its node, then run `postroad reload` there or send SIGHUP.")
		return a.printIssued(made)
	})
}

func (a *app) renewable(network *plan.Network) (nodes []string) {
	for _, e := range pki.List(network, time.Now())[1:] { // The first is the CA's.
		switch e.State {
		case pki.Valid, pki.Expiring, pki.Expired:
			nodes = append(nodes, e.Name)
		default:
			a.notef("Skipping %s: its certificate is %s.", e.Name, e.State)
		}
	}
	return nodes
}

func (a *app) certReplaceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replace NODE",
		Short: "Give a dead or stolen machine's name a new key and certificate",
		Long: "Give a dead or stolen machine's name a new key and certificate.\n" +
			"The old ones work until their serial numbers, which this prints, are under `revoked` in the network file.",
		Args: argCount(1, 1),
	}
	lifetime := lifetimeFlag(cmd)
	return runOnFile(cmd, func(network *plan.Network, args []string) error {
		if _, err := findNode(network, args[0]); err != nil {
			return err
		}
		made, revoke, err := pki.Replace(network, args[0], *lifetime)
		if err != nil {
			return err
		}
		if a.json {
			return printJSON(a.stdout, struct {
				pki.Entry
				Revoke []string `json:"revoke"`
			}{made, append([]string{}, revoke...)})
		}
		a.notef("Made a new key and %s; pack them with `postroad config bundle --node %s`.", made.Path, made.Name)
		if len(revoke) == 0 {
			a.notef("No earlier certificate of %s that still works is on record here, so there is none to revoke.", made.Name)
			return nil
		}
		a.notef("The old key still works. To lock it out, put this line in %s and reload every node:", network.File)
		all := slices.Concat(network.Revoked, revoke)
		return printResult(a, all, `revoked: ["%s"]`, strings.Join(all, `", "`))
	})
}
