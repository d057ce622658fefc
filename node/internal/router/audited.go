package router

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

// audited is where byte messages are recorded in the audit trail.
type audited struct {
	addresses map[string]bool // the queues with `audit: true`, and the clusters that have one as a member
	topics    []string        // the patterns of the subscriptions that feed those
}

func findAudited(network *plan.Network) audited {
	a := audited{addresses: map[string]bool{}}
	for _, node := range network.Nodes {
		for _, q := range node.Queues {
			if q.Audit && !q.IsRemote() {
				a.addresses[q.Name+"@"+node.Name] = true
			}
		}
	}
	if len(a.addresses) == 0 {
		return a
	}
	for _, c := range network.Clusters {
		if slices.ContainsFunc(c.Members, func(m plan.Member) bool { return a.addresses[m.Queue.String()] }) {
			a.addresses[c.Name] = true
		}
	}
	for _, node := range network.Nodes {
		for _, s := range node.Subscriptions {
			to, err := network.Resolve(node.Name, s.To)
			if err == nil && a.addresses[to.Address.String()] && !slices.Contains(a.topics, s.Topic) {
				a.topics = append(a.topics, s.Topic)
			}
		}
	}
	return a
}

// AuditsBytes reports whether the byte messages for queue@node or a cluster are recorded.
func (v *View) AuditsBytes(address string) bool { return v.audited.addresses[address] }

// AuditsPut reports whether the put of a byte message to an address, or else its publication on a topic, is recorded.
func (v *View) AuditsPut(to plan.Address, topic string) bool {
	if to.Queue == "" {
		return slices.ContainsFunc(v.audited.topics, func(pattern string) bool { return names.MatchTopic(pattern, topic) })
	}
	return len(v.audited.addresses) > 0 && v.AuditsBytes(to.String())
}
