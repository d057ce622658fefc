package push

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

// risks returns the ways in which the revision could prevent the next one, so that no rollback would help. It may cut
// off a node that does not have it yet, or lock the operators out.
func (d *draft) risks() (risks []error) {
	if stranded := d.stranded(); len(stranded) > 0 {
		risks = append(risks, fmt.Errorf("this takes the last line from %s; first push the new line beside the old one, "+
			"and wait until `postroad config status` shows those nodes as current", someNodes(stranded)))
	}
	if manager := d.network.ManagedFrom; d.public.Nodes[manager] == nil && !pki.LacksCertificate(d.network.Node(manager)) {
		risks = append(risks, fmt.Errorf("this revokes the certificate of %s, through which all nodes get revisions; "+
			"run `postroad cert replace %[1]s` first", manager))
	}
	if manager := d.network.ManagedFrom; !canBeAdministered(d.after(manager), manager) {
		risks = append(risks, fmt.Errorf("this leaves %s without an admin, so nobody could push again; "+
			"give a user `admin: true`, and `nodes` that include %[1]s", manager))
	}
	if err := d.checkAuthorities(); err != nil {
		risks = append(risks, err)
	}
	return risks
}

// canBeAdministered reports whether a node asks for no login, or has an admin.
func canBeAdministered(network *plan.Network, node string) bool {
	return len(network.Users) == 0 ||
		slices.ContainsFunc(network.Users, func(u *plan.User) bool { return u.Admin && network.MatchNode(u.Nodes, node) })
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
	// A node that has missed a push may know only the channel that it loses now.
	if report := d.reports[behind]; report.Digest != before.Digest && d.losesChannel(behind) &&
		!slices.ContainsFunc(old.LinesFrom(behind), func(l plan.Line) bool { return slices.Contains(report.Lines, l.Address) }) {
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

// unexpected returns the new nodes that no neighbour will know, because --to leaves those on their earlier file.
func (d *draft) unexpected() []string {
	return slices.DeleteFunc(slices.Clone(d.targets), func(name string) bool {
		neighbours := d.network.Neighbours(name)
		return d.before(name).Node(name) != nil || len(neighbours) == 0 || slices.ContainsFunc(neighbours, d.isTarget)
	})
}

// losesChannel reports whether the file takes any channel from a node.
func (d *draft) losesChannel(node string) bool {
	return slices.ContainsFunc(d.before(node).ChannelsOf(node), func(c *plan.Channel) bool { return d.network.Channel(c.From, c.To) == nil })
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
