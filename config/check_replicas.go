package config

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/plan"
)

// checkReplicas refuses replicas that could not stand in for each other.
func (p *parser) checkReplicas(n *plan.Network, node *plan.Node) {
	if len(node.Replicas) == 0 || slices.ContainsFunc(node.Replicas, func(r *plan.Replica) bool { return r.Address == "" }) {
		return
	}
	if count := len(node.Replicas); count != 3 && count != 5 {
		p.fail(p.at(node.Replicas[0]), "a node has 3 or 5 replicas, so that a majority outlives a failure, and %q has %d", node.Name, count)
	}
	if p.source[&node.Advertise] != nil {
		p.fail(p.at(&node.Advertise), "peers dial each replica at its own address; move `advertise` to the replicas that need it")
	}
	seen := map[string]string{}
	for i, r := range node.Replicas {
		p.checkCase(seen, "replica", r.Name, p.at(r))
		p.checkReplicaListeners(n, node, r)
		p.checkReplicaCanLead(node, r)
		for _, other := range node.Replicas[:i] {
			p.checkSharedMachine(other, r)
		}
	}
	for _, q := range node.Queues {
		if q.Inbox != nil && !q.Inbox.Shared {
			p.fail(p.at(q.Inbox), "%s has replicas, so its inbox must be a folder that all of them mount; "+
				"say so with `shared: true`, or land the files at another node", node.Name)
		}
	}
	for _, o := range node.Outboxes() {
		if !o.Shared {
			p.fail(p.at(&o.Dir, o.Outbox), "%s has replicas, so its outbox must be a folder that all of them mount; "+
				"say so with `shared: true`, or send the files from another node", node.Name)
		}
	}
}

// checkReplicaCanLead refuses a replica that lacks a listener of another. Only the leader serves, so whenever
// this one led, that listener would be dead at every replica.
func (p *parser) checkReplicaCanLead(node *plan.Node, r *plan.Replica) {
	for i, address := range r.Listeners() {
		other := slices.IndexFunc(node.Replicas, func(other *plan.Replica) bool { return *other.Listeners()[i] != "" })
		if *address == "" && other >= 0 {
			p.fail(p.at(r), "replica %s has no `%s`, so that of replica %s would not work while %[1]s leads; give each replica one",
				r.Name, plan.ListenerKeys[i], node.Replicas[other].Name)
		}
	}
}

func (p *parser) checkReplicaListeners(n *plan.Network, node *plan.Node, r *plan.Replica) {
	secured := node.Insecure || len(n.Users) > 0 && (node.TLS != nil || p.refused[&node.TLS])
	all := r.Listeners()
	for i, address := range all {
		key := plan.ListenerKeys[i]
		if *address == "" {
			continue
		}
		if clash(*address, r.Address) {
			p.fail(p.at(r), "replica %s uses port %s both for replication and for %s; give each its own", r.Name, portOf(*address), key)
		}
		if p.at(address) == p.at(node.Listeners()[i]) {
			continue // it is checked as the node's
		}
		for j, other := range all {
			if j != i && *other != "" && clash(*address, *other) {
				p.fail(p.at(r), "%s and %s of replica %s both use port %s; give each its own",
					plan.ListenerKeys[min(i, j)], plan.ListenerKeys[max(i, j)], r.Name, portOf(*address))
				return
			}
		}
		if address != &r.Listen && !onLoopback(*address) && !secured {
			p.fail(p.at(address), "%s: %s is not a loopback address, so it needs `users` and `tls: true`; "+
				"or accept the risk with `insecure: true`", key, *address)
		}
	}
}

// checkSharedMachine refuses two replicas on one host that would listen at the same address.
func (p *parser) checkSharedMachine(a, b *plan.Replica) {
	if a.Address == b.Address {
		p.fail(p.at(b), "the replicas %s and %s have the same address; give each its own", a.Name, b.Name)
	}
	if hostOf(a.Address) != hostOf(b.Address) {
		return
	}
	for i, address := range b.Listeners() {
		if other := *a.Listeners()[i]; *address != "" && other != "" && clash(*address, other) {
			p.fail(p.at(b), "the replicas %s and %s share a host, and both use port %s for %s; give each its own, as in "+
				"%[2]s: {address: %[5]s, %[4]s: HOST:PORT}", a.Name, b.Name, portOf(other), plan.ListenerKeys[i], b.Address)
			return
		}
	}
}
