package push

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

// risks returns the ways in which the revision could cut off a node that does not have it yet. Such a node could not
// fetch it, nor any later one, so no rollback would help.
func (d *draft) risks() (risks []error) {
	if stranded := d.stranded(); len(stranded) > 0 {
		risks = append(risks, fmt.Errorf("this takes the last line from %s; first push the new line beside the old one, "+
			"and wait until `postroad config status` shows those nodes as current", someNodes(stranded)))
	}
	if manager := d.network.ManagedFrom; d.public.Nodes[manager] == nil && !pki.LacksCertificate(d.network.Node(manager)) {
		risks = append(risks, fmt.Errorf("this revokes the certificate of %s, through which all nodes get revisions; "+
			"run `postroad cert replace %[1]s` first", manager))
	}
	if err := d.checkAuthorities(); err != nil {
		risks = append(risks, err)
	}
	return risks
}

// stranded returns the nodes that the revision could not reach, if each ran its present file while the nodes before it
// on the way ran their new ones.
func (d *draft) stranded() (nodes []string) {
	reached := map[string]bool{d.network.ManagedFrom: true}
	for next := []string{d.network.ManagedFrom}; len(next) > 0; next = next[1:] {
		from := next[0]
		for _, c := range d.after(from).ChannelsOf(from) {
			if to := c.Peer(from); !reached[to] && d.stillConnects(c, from, to) {
				reached[to], next = true, append(next, to)
			}
		}
	}
	for _, name := range d.network.NodeNames() {
		if !reached[name] && d.before(name).Node(name) != nil {
			nodes = append(nodes, name)
		}
	}
	return nodes
}

// stillConnects reports whether the node ahead, which has the channel c, can be joined by one that is behind.
func (d *draft) stillConnects(c *plan.Channel, ahead, behind string) bool {
	before := d.before(behind)
	if before.Node(behind) == nil {
		return true // A new node starts from its bundle.
	}
	old := before.Channel(ahead, behind)
	if old == nil || old.ExtraCipher != c.ExtraCipher {
		return false
	}
	for _, line := range c.LinesFrom(ahead) {
		if slices.ContainsFunc(old.LinesFrom(ahead), func(l plan.Line) bool { return l.Address == line.Address }) {
			return true
		}
	}
	was, now := before.Node(ahead), d.after(ahead).Node(ahead)
	if len(old.LinesFrom(behind)) == 0 || now.Listen == "" {
		return false
	}
	if was.Listen == now.Listen && was.Advertise == now.Advertise {
		return true
	}
	// The listener moves, so only what the node itself has reported counts.
	return slices.ContainsFunc(c.LinesFrom(behind), func(line plan.Line) bool {
		left := line.Address == was.Advertise && line.Address != now.Advertise
		return !left && slices.Contains(d.reports[behind].Lines, line.Address)
	})
}

// checkAuthorities holds a change of CA to its steps. A CA may be used only once every node trusts it, and may be
// dropped only once every node has a certificate from another.
func (d *draft) checkAuthorities() error {
	if d.previous == nil {
		return nil
	}
	trusted, err := pki.ParseAll(d.previous.Authorities)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(trusted, d.signer.Equal) {
		return errors.New("no node trusts the CA of this ca.key yet; begin a change of CA with `postroad cert change-ca add`, and push that")
	}
	isStep := len(trusted) > 1 && len(d.public.Authorities) == 1
	var behind []string
	for _, name := range d.network.NodeNames() {
		pushed, own := d.pushedCertificate(name), d.public.Nodes[name]
		if pushed != nil && pki.Issuer(d.public.Authorities, pushed) == nil {
			return fmt.Errorf("this drops the CA of the certificate that %s has; push its new certificate first, with both CAs in ca.crt", name)
		}
		isStep = isStep || pushed != nil && own != nil && !slices.Equal(pushed.AuthorityKeyId, own.AuthorityKeyId)
		if pushed != nil && d.reports[name].Received < d.previous.Serial {
			behind = append(behind, name)
		}
	}
	if isStep && len(behind) > 0 {
		return fmt.Errorf("the step before in this change of CA has not reached %s; wait until `postroad config status` shows that it has", someNodes(behind))
	}
	return nil
}
