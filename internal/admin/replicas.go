package admin

// Operations on the replicas of a node.
var (
	ListReplicas = Op[None, []Replica]{Name: "replica.ls"}
	// HandOver returns the replica that is taking over. The caller's connection ends soon after the answer.
	HandOver = Op[Successor, Successor]{Name: "replica.handover", Changes: true}
)

// The roles of a Replica.
const (
	ReplicaLeader   = "leader"
	ReplicaFollower = "follower"
	ReplicaLearner  = "learner" // it is copying the node's data, and does not count yet
	ReplicaDown     = "down"
)

// Replica is a row of `replica ls`, as the leader sees it.
type Replica struct {
	Replica       string `json:"replica"`
	Role          string `json:"role"`
	Behind        uint64 `json:"behind"` // commits that it has not stored yet
	Address       string `json:"address"`
	Version       string `json:"version,omitempty"`
	FreeDiskBytes int64  `json:"free_disk_bytes,omitempty"`
}

// Successor names the replica that is to lead. If it is empty, the one that is least behind is chosen.
type Successor struct {
	Replica string `json:"replica,omitempty"`
}

// Counts reports whether the replica has the node's data, and is one of those that make a majority.
func (r Replica) Counts() bool { return r.Role == ReplicaLeader || r.Role == ReplicaFollower }

// SpareReplicas returns how many more replicas may fail before the node stops.
func SpareReplicas(all []Replica) int {
	spare := -(len(all)/2 + 1)
	for _, r := range all {
		if r.Counts() {
			spare++
		}
	}
	return max(spare, 0)
}
