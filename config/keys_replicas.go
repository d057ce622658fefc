package config

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

var replicaShape = either(
	shortFor(dialAddress, func(r *plan.Replica) *string { return &r.Address }),
	object("a replica",
		required(key("address", "Where the other replicas reach it, on TCP.",
			dialAddress, func(r *plan.Replica) *string { return &r.Address })),
		key("listen", "In place of the node's listen.",
			listener, func(r *plan.Replica) *string { return &r.Listen }),
		key("advertise", "What peers dial, where that differs from its listen.",
			dialAddress, func(r *plan.Replica) *string { return &r.Advertise }),
		key("client", "In place of the node's client.",
			listener, func(r *plan.Replica) *string { return &r.Client }),
		key("http", "In place of the node's http.",
			listener, func(r *plan.Replica) *string { return &r.HTTP }),
		key("stomp", "In place of the node's stomp.",
			listener, func(r *plan.Replica) *string { return &r.STOMP }),
		key("amqp", "In place of the node's amqp.",
			listener, func(r *plan.Replica) *string { return &r.AMQP }),
		key("zeromq", "In place of the node's zeromq addresses.", object("a replica's zeromq",
			key("xsub", "Where PUB sockets connect.",
				listener, func(r *plan.Replica) *string { return &r.XSub }),
			key("xpub", "Where SUB sockets connect.",
				listener, func(r *plan.Replica) *string { return &r.XPub }),
		), itself),
		key("text_hub", "In place of the node's text_hub.",
			listener, func(r *plan.Replica) *string { return &r.TextHub }),
	))

// takenNames lie in a node's data folder, beside the folders of its replicas.
var takenNames = []string{"units", "state", "versions", "lock", "spare", "node.json"}

func checkReplicaName(name string) error {
	if slices.Contains(takenNames, strings.ToLower(name)) {
		return fmt.Errorf("a replica's folder has its name, and a data folder already has a %q; choose another name", name)
	}
	return names.Check("replica", name)
}

func (p *parser) readReplica(name, value *yaml.Node, d *draft) {
	r := &plan.Replica{Name: name.Value}
	replicaShape.apply(p, value, r)
	p.source[r] = name
	d.Replicas = append(d.Replicas, r)
}

// completeReplicas gives each replica the listeners that it does not name: the node's ports, on its own host.
func (p *parser) completeReplicas(node *plan.Node) {
	for _, r := range node.Replicas {
		host := hostOf(r.Address)
		for i, own := range r.Listeners() {
			shared := *node.Listeners()[i]
			if p.source[own] != nil || shared == "" {
				continue
			}
			*own, p.source[own] = net.JoinHostPort(host, portOf(shared)), p.at(node.Listeners()[i])
			// On a machine of its own, a listener that is on every interface stays so, and so does one for local applications.
			if !onLoopback(r.Address) && (onEveryInterface(shared) || onLoopback(shared) && own != &r.Listen) {
				*own = shared
			}
		}
		if r.Listen == "" {
			continue
		}
		if onLoopback(r.Listen) && !onLoopback(cmp.Or(r.Advertise, r.Address)) && !strings.Contains(unalias(p.at(&r.Listen)).Value, ":") {
			r.Listen = net.JoinHostPort("", portOf(r.Listen))
		}
		r.Advertise = cmp.Or(r.Advertise, r.Listen)
		if onEveryInterface(r.Advertise) {
			r.Advertise = net.JoinHostPort(host, portOf(r.Listen))
		}
		node.Listen = cmp.Or(node.Listen, r.Listen)
	}
}

// linesToReplicas returns a line to each replica. Only the leader answers.
func linesToReplicas(node *plan.Node) (lines []plan.Line) {
	for _, r := range node.Replicas {
		if r.Listen != "" && diallable(r.Advertise) {
			lines = append(lines, plan.Line{Address: r.Advertise, Bandwidth: plan.NoCap})
		}
	}
	slices.SortFunc(lines, func(a, b plan.Line) int { return cmp.Compare(a.Address, b.Address) })
	return lines
}
