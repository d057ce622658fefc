package metrics

import "fmt"

// OfFollower returns the metrics of a replica that does not lead, and so has no node to ask.
func OfFollower(node, replica string, stores, hasLeader bool) string {
	flag := func(name, help string, on bool) string {
		return fmt.Sprintf("# HELP postroad_%s %s\n# TYPE postroad_%[1]s gauge\npostroad_%[1]s{node=%[3]q,replica=%[4]q} %[5]g\n",
			name, help, node, replica, oneIf(on))
	}
	return flag("replica_stores", "1 if this follower has the data, and stores what is sent.", stores) +
		flag("replica_has_leader", "1 if this follower reaches a leader.", hasLeader)
}
