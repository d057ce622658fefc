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
