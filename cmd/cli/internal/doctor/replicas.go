package doctor

import (
	"context"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/plan"
)

// replicaAddresses tries the address of each of the node's replicas.
func replicaAddresses(ctx context.Context, node *plan.Node) (findings []Finding) {
	for _, r := range node.Replicas {
		check := "replica " + r.Name
		if err := probeTCP(ctx, r.Address); err != nil {
			findings = append(findings, finding(check, Warn, "%s does not answer (%v); check that it runs, and the firewalls between", r.Address, err))
		} else {
			findings = append(findings, finding(check, OK, "%s answers", r.Address))
		}
	}
	return findings
}

// majority says how many more replicas of a running node may fail.
func majority(replicas []admin.Replica) []Finding {
	if len(replicas) == 0 {
		return nil
	}
	var roles []string
	for _, r := range replicas {
		roles = append(roles, r.Replica+" "+r.Role)
	}
	if spare := admin.SpareReplicas(replicas); spare > 0 {
		return []Finding{finding("replicas", OK, "%s; %d more may fail", strings.Join(roles, ", "), spare)}
	}
	return []Finding{finding("replicas", Warn, "%s; one more failure would stop the node, so see `postroad status`", strings.Join(roles, ", "))}
}

// withoutFollowers leaves out the silent lines to a peer with replicas, if one of them answers. Only the leader does.
func withoutFollowers(network *plan.Network, findings []Finding) []Finding {
	for _, peer := range network.Nodes {
		check := lineCheck(peer.Name)
		if len(peer.Replicas) > 0 && slices.ContainsFunc(findings, func(f Finding) bool { return f.Check == check && f.Verdict != Fail }) {
			findings = slices.DeleteFunc(findings, func(f Finding) bool { return f.Check == check && f.Verdict == Fail })
		}
	}
	return findings
}

func lineCheck(peer string) string { return "line to " + peer }

// clientAddresses returns where the node serves clients by its file, or "".
func clientAddresses(node *plan.Node) string {
	if len(node.Replicas) == 0 {
		return Dialable(node.Client)
	}
	var addresses []string
	for _, r := range node.Replicas {
		if r.Client != "" {
			addresses = append(addresses, Dialable(r.Client))
		}
	}
	return strings.Join(slices.Compact(addresses), ",")
}
