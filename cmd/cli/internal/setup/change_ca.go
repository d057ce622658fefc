package setup

import (
	"bytes"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/push"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

func changeCACommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "change-ca STEP",
		Short: "Replace the CA, in the steps add, switch and drop",
		Long: "add makes a new CA and puts it into ca.crt. switch has it renew every certificate, and deletes the old\n" +
			"CA's key. drop takes the old CA out of ca.crt. After each step, push and wait until every node is current.",
		Args:      command.ArgCount(1, 1),
		ValidArgs: []string{"add", "switch", "drop"},
	}
	return command.RunOnFile(cmd, func(network *plan.Network, args []string) (err error) {
		var done string
		switch args[0] {
		case "add":
			done, err = "ca.crt now holds a new CA beside the old one.", pki.AddCA(network)
		case "switch":
			done, err = "The new CA has renewed the certificates.", switchCA(tty, network)
		case "drop":
			done, err = "ca.crt now holds only the new CA.", pki.DropOtherCAs(network)
		default:
			return exit.Usagef("there is no step %q; use add, switch or drop", args[0])
		}
		if err != nil {
			return err
		}
		defer tty.Notef("Run `postroad config push`, and wait until every node is current.")
		if nodes := servingOwnCertificate(network); len(nodes) > 0 {
			defer tty.Notef("Applications at %s trust ca.crt too. %s", terminal.Plural(len(nodes), "node"), forApplications[args[0]])
		}
		return terminal.PrintResult(tty, struct {
			Step string `json:"step"`
		}{args[0]}, "%s", done)
	})
}

// forApplications says what each step asks of those who run applications.
var forApplications = map[string]string{
	"add":    "Give each of them this ca.crt before the switch.",
	"switch": "Push only once each of them has the ca.crt with both CAs, or it can no longer connect.",
	"drop":   "Give each of them this ca.crt, so that it stops trusting the old CA.",
}

// servingOwnCertificate returns the nodes that show applications a certificate from the network's CA.
func servingOwnCertificate(network *plan.Network) []*plan.Node {
	return slices.DeleteFunc(slices.Clone(network.Nodes), func(n *plan.Node) bool { return n.TLS == nil || n.TLS.Cert != "" })
}

func switchCA(tty *terminal.Terminal, network *plan.Network) error {
	next, err := pki.NextCA(network)
	if err != nil {
		return err
	} else if next == nil {
		return errors.New("there is no new CA to switch to; run `postroad cert change-ca add`, or `postroad cert renew` if a switch was interrupted")
	}
	// Without the old key, nothing could be pushed to a node that does not trust the new one.
	pushed, err := push.LastPushed(network)
	if err != nil {
		return err
	}
	if network.ManagedFrom != "" && (pushed == nil || !slices.ContainsFunc(pushed.Authorities, func(der []byte) bool { return bytes.Equal(der, next.Raw) })) {
		return errors.New("the nodes do not trust the new CA yet; run `postroad config push` first")
	}
	if err := pki.SwitchCA(network); err != nil {
		return err
	}
	for _, name := range renewable(tty, network) {
		if _, err := pki.Renew(network, name, 0); err != nil {
			return err
		}
	}
	return nil
}
