package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/replica/peers"
)

// An answer is what one replica says of itself.
type answer struct {
	name string
	peers.Report
}

// askReplicas asks each of the node's replicas directly, which works when none leads too.
func askReplicas(ctx context.Context, network *plan.Network, node *plan.Node) (findings []Finding) {
	if len(node.Replicas) == 0 {
		return nil
	}
	identity, err := pki.Load(network, node.Name)
	if err != nil {
		return nil // the check of the certificate says why
	}
	var answers []answer
	for _, r := range node.Replicas {
		check := "replica " + r.Name
		report, err := peers.Ask(ctx, identity, node.Name, r.Name, r.Address)
		if err != nil {
			findings = append(findings, finding(check, Warn, "%s does not answer (%v); check that it runs, and the firewalls between", r.Address, err))
			continue
		}
		answers = append(answers, answer{r.Name, report})
		verdict, text := describeReplica(report)
		findings = append(findings, finding(check, verdict, "%s answers, and %s", r.Address, text))
	}
	return append(findings, leadership(answers)...)
}

func describeReplica(r peers.Report) (Verdict, string) {
	switch {
	case r.Trouble != "":
		return Warn, "takes no part: " + r.Trouble
	case r.Serving != 0:
		return OK, "leads"
	case r.Phase == peers.Ready:
		return OK, "has the data"
	}
	return Warn, "is " + string(r.Phase)
}

// leadership fails unless exactly one group has a leader. With no replica running, it has nothing to say.
func leadership(answers []answer) []Finding {
	const check = "leader"
	var leaders []string
	var whole []answer
	groups := map[uint64]bool{}
	for _, a := range answers {
		if a.Serving != 0 {
			leaders, groups[a.Roster.Group] = append(leaders, a.name), true
		}
		if a.Phase == peers.Ready {
			whole = append(whole, a)
		}
	}
	switch {
	case len(answers) == 0 || len(groups) == 1:
		return nil
	case len(groups) > 1:
		return []Finding{finding(check, Fail, "%s each lead a group of their own, as `postroad replica init` ran more than once; see `postroad status`",
			strings.Join(leaders, ", "))}
	case len(whole) == 0:
		return []Finding{finding(check, Fail, "none of those that answer has the data; start one that has, "+
			"or for a new group run `postroad replica init` at one")}
	}
	newest := slices.MaxFunc(whole, func(a, b answer) int {
		return cmp.Or(cmp.Compare(a.LastTerm, b.LastTerm), cmp.Compare(a.LastIndex, b.LastIndex))
	})
	return []Finding{finding(check, Fail, "none of those that answer leads; bring back a majority with their data, "+
		"or if that is lost for good, recover %s, which has the newest data among them", newest.name)}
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
