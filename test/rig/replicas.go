package rig

import (
	"context"
	"fmt"
	"strings"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/wire"
)

// ReplicasOf returns the value of `replicas` for a node on this machine. Replica a of hq gets the address $hq_a_peer
// and the client address $hq_a, and for each further key such as listen, $hq_a_listen.
func ReplicasOf(node string, names []string, keys ...string) string {
	var entries []string
	for _, name := range names {
		entry := fmt.Sprintf("%s: {address: $%s_%[1]s_peer, client: $%[2]s_%[1]s", name, node)
		for _, key := range keys {
			entry += fmt.Sprintf(", %s: $%s_%s_%[1]s", key, node, name)
		}
		entries = append(entries, entry+"}")
	}
	return "{" + strings.Join(entries, ", ") + "}"
}

// Replica returns one replica of a node, whether or not it is running.
func (n *Network) Replica(node, name string) *Node {
	replica := n.Node(node + "_" + name)
	replica.Name, replica.Replica = node, name
	return replica
}

// A Group is the replicas of one node.
type Group []*Node

// Group returns the named replicas of a node.
func (n *Network) Group(node string, names ...string) (g Group) {
	for _, name := range names {
		g = append(g, n.Replica(node, name))
	}
	return g
}

// Found founds the group at its first replica, starts all, and waits until all count.
func (g Group) Found() {
	first := g[0]
	first.network.T.Helper()
	first.network.Run("replica", "init", "-c", first.File, "--node", first.Name, "--replica", first.Replica)
	for _, r := range g {
		r.Launch()
	}
	g.AwaitWhole()
}

// Clients returns every replica's client address, as an application lists them.
func (g Group) Clients() string {
	var addresses []string
	for _, r := range g {
		addresses = append(addresses, r.Client)
	}
	return strings.Join(addresses, ",")
}

// Dial returns a client that knows every replica, and is closed when the test ends.
func (g Group) Dial() *client.Client {
	t := g[0].network.T
	t.Helper()
	var c *client.Client
	Until(t, func() (err error) {
		c, err = client.Dial(t.Context(), g.Clients(), client.Options{Reconnect: Patience})
		return err
	})
	t.Cleanup(func() { c.Close() })
	return c
}

// List returns the rows of `replica ls`.
func (g Group) List() ([]admin.Replica, error) {
	ctx, cancel := context.WithTimeout(g[0].network.T.Context(), Patience)
	defer cancel()
	operator, err := wire.DialOperator(ctx, wire.Target{Addresses: g.Clients()})
	if err != nil {
		return nil, err
	}
	defer operator.Close()
	return admin.ListReplicas.Call(ctx, operator.Call, admin.None{})
}

// await waits until `replica ls` names a leader of the group and each row of the group passes, and returns that leader.
func (g Group) await(passes func(admin.Replica) bool) (leader *Node) {
	t := g[0].network.T
	t.Helper()
	Until(t, func() error {
		rows, err := g.List()
		passed := 0
		leader = nil
		for _, row := range rows {
			for _, r := range g {
				if r.Replica == row.Replica && passes(row) {
					passed++
				}
				if r.Replica == row.Replica && row.Role == admin.ReplicaLeader {
					leader = r
				}
			}
		}
		if err == nil && (leader == nil || passed < len(g)) {
			return fmt.Errorf("the replicas are %+v", rows)
		}
		return err
	})
	return leader
}

// Leader waits until one of the group leads, and returns it.
func (g Group) Leader() *Node { return g.await(func(admin.Replica) bool { return true }) }

// AwaitWhole waits until each replica of the group counts, and returns the leader.
func (g Group) AwaitWhole() *Node { return g.await(admin.Replica.Counts) }

// AwaitLevel is AwaitWhole that also waits until no replica is behind.
func (g Group) AwaitLevel() *Node {
	return g.await(func(r admin.Replica) bool { return r.Counts() && r.Behind == 0 })
}

// Without returns the other replicas.
func (g Group) Without(gone *Node) (rest Group) {
	for _, r := range g {
		if r != gone {
			rest = append(rest, r)
		}
	}
	return rest
}

// HandOver makes a replica the leader.
func (g Group) HandOver(to *Node) {
	to.network.T.Helper()
	Until(to.network.T, func() error {
		if g.Leader() == to {
			return nil
		}
		return fmt.Errorf("%s does not lead: %+v", to.Replica, to.Try(nil, "replica", "handover", to.Replica))
	})
}
