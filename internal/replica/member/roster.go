package member

import (
	"crypto/rand"
	"encoding/binary"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// A Member is one replica's data, from the moment it joined. A replica that starts again empty is another member, so
// that it cannot be counted on for what it has forgotten.
type Member struct {
	ID    uint64 `json:"id,string"`
	Name  string `json:"name"`
	Voter bool   `json:"voter"` // else it is a learner, which still copies
}

// A Roster is a group's identity and members, as of one entry of its log. It is never changed in place.
type Roster struct {
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`

	Group    uint64 `json:"group,string"`
	Replaces uint64 `json:"replaces,string,omitempty"` // the group that this one was recovered from
	Store    uint64 `json:"store,string"`              // the identity of the node's data, which peers and clients see
	Starts   uint64 `json:"starts"`                    // of the node, before it had replicas

	Members []Member `json:"members"`
}

// NewID returns a random number that is not 0, nor one that Raft keeps for itself.
func NewID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it cannot fail
	return binary.BigEndian.Uint64(b[:])>>1 | 1
}

// Has reports whether there is a member with this id.
func (r Roster) Has(id uint64) bool {
	return slices.ContainsFunc(r.Members, func(m Member) bool { return m.ID == id })
}

// Named returns the member that a replica is.
func (r Roster) Named(name string) (Member, bool) {
	for _, m := range r.Members {
		if m.Name == name {
			return m, true
		}
	}
	return Member{}, false
}

// Voters returns the members that count toward a majority.
func (r Roster) Voters() []Member {
	return slices.DeleteFunc(slices.Clone(r.Members), func(m Member) bool { return !m.Voter })
}

// Majority returns how many voters must have an entry.
func (r Roster) Majority() int { return len(r.Voters())/2 + 1 }

// ConfState returns the members as Raft knows them.
func (r Roster) ConfState() *pb.ConfState {
	state := pb.EnsureConfState(nil)
	for _, m := range r.Members {
		if m.Voter {
			state.Voters = append(state.Voters, m.ID)
		} else {
			state.Learners = append(state.Learners, m.ID)
		}
	}
	return state
}

// Change returns the change that adds, promotes or removes a member.
func Change(kind pb.ConfChangeType, m Member) *pb.ConfChange {
	return &pb.ConfChange{Type: kind.Enum(), NodeId: new(m.ID), Context: []byte(m.Name)}
}

// After returns the roster that an entry with a Change leads to, and that change.
func (r Roster) After(e *pb.Entry) (Roster, *pb.ConfChange, error) {
	change := &pb.ConfChange{}
	if err := proto.Unmarshal(e.GetData(), change); err != nil {
		return Roster{}, nil, err
	}
	r.Index, r.Term = e.GetIndex(), e.GetTerm()
	r.Members = slices.DeleteFunc(slices.Clone(r.Members), func(m Member) bool { return m.ID == change.GetNodeId() })
	if kind := change.GetType(); kind != pb.ConfChangeRemoveNode {
		r.Members = append(r.Members, Member{change.GetNodeId(), string(change.GetContext()), kind == pb.ConfChangeAddNode})
	}
	return r, change, nil
}
