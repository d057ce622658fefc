package revision

import (
	"maps"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
)

// CheckFixed refuses a change to a key of the named node that only its own file may set. Both networks must have the
// node, and must have been read as if from the same path.
func CheckFixed(before, after *plan.Network, name string) error {
	was, now := before.Node(name), after.Node(name)
	for _, key := range []struct {
		name    string
		changed bool
	}{
		{"network", before.Name != after.Name},
		{"managed_from", before.ManagedFrom != after.ManagedFrom},
		{"data", was.DataDir != now.DataDir},
		{"replicas", !maps.Equal(was.ReplicaAddresses(), now.ReplicaAddresses())},
		{"pki", was.PKIDir != now.PKIDir},
	} {
		if key.changed {
			return fault.New(fault.Invalid, "`%s` of node %s would change, which a push cannot do", key.name, name).
				WithRemedy("leave it as it was, or first change it in the file at the site and restart the node")
		}
	}
	return nil
}
