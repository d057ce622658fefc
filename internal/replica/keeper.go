package replica

import (
	"maps"
	"math"
	"slices"
	"sync/atomic"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/replica/consensus"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/peers"
)

// A keeper is the leader's care of the roster. It brings that in line with the network file, one change at a time.
type keeper struct {
	replica   *Replica
	lead      *consensus.Lead
	committed uint64 // at the last round; a learner that has this much keeps up
	logged    uint64 // the roster whose change was last logged

	leastFree atomic.Int64 // the room on the fullest disk of the other voters
}

func newKeeper(r *Replica, lead *consensus.Lead) *keeper {
	k := &keeper{replica: r, lead: lead}
	k.measureDisks(lead.Standing().Roster)
	return k
}

func (k *keeper) measureDisks(roster member.Roster) {
	least, others := int64(math.MaxInt64), k.replica.mesh.Peers()
	for _, m := range roster.Voters() {
		if p := others[m.Name]; p.ID == m.ID && p.Phase == peers.Ready {
			least = min(least, p.Free)
		}
	}
	k.leastFree.Store(least)
}

// tend proposes the next change, if one is due. It returns the oldest entry that some member may lack.
func (k *keeper) tend() (wanted uint64) {
	s := k.lead.Standing()
	if s.Stored == nil {
		return 0
	}
	view := groupView{self: k.replica.name, standing: s, others: k.replica.mesh.Peers(), keepsUpFrom: k.committed}
	if kind, m, why := view.nextChange(); why != "" {
		k.lead.ChangeMembers(s.Roster, member.Change(kind, m))
		if k.logged != s.Roster.Index {
			k.replica.opts.Log.Info(why, "other", m.Name)
		}
		k.logged = s.Roster.Index
	}
	k.committed = s.Committed
	k.measureDisks(s.Roster)
	return slices.Min(slices.Collect(maps.Values(s.Stored)))
}

// A groupView is what the leader knows of its group at one moment.
type groupView struct {
	self        string
	standing    consensus.Standing
	others      map[string]peers.Peer // those of the network file
	keepsUpFrom uint64
}

// nextChange returns a change and the reason for it, which is empty if the roster is as it should be.
func (v groupView) nextChange() (kind pb.ConfChangeType, m member.Member, why string) {
	roster := v.standing.Roster
	for _, m := range roster.Members {
		if why := v.whyRemove(m); why != "" && v.canSpare(m) {
			return pb.ConfChangeRemoveNode, m, "removing a replica, as " + why
		}
	}
	for _, m := range roster.Members {
		if !m.Voter && v.works(m) && v.others[m.Name].Phase == peers.Ready && v.standing.Stored[m.ID] >= max(v.keepsUpFrom, 1) {
			return pb.ConfChangeAddNode, m, "a replica has caught up, and now counts"
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.others)) {
		if _, listed := roster.Named(name); !listed && v.others[name].Phase == peers.Empty {
			return pb.ConfChangeAddLearnerNode, member.Member{ID: v.others[name].ID, Name: name}, "adding an empty replica"
		}
	}
	return kind, m, ""
}

func (v groupView) whyRemove(m member.Member) string {
	p, inFile := v.others[m.Name]
	switch {
	case m.Name == v.self:
	case !inFile:
		return "it is no longer in the network file"
	case p.Phase == peers.Damaged:
		return "it is damaged"
	case p.ID != 0 && p.ID != m.ID:
		return "its data has been replaced"
	case p.Phase != peers.Opening && p.ID == m.ID && v.standing.Stranded[m.ID]:
		return "it is further behind than the log reaches"
	}
	return ""
}

// works reports whether a member stores what it is sent.
func (v groupView) works(m member.Member) bool {
	p := v.others[m.Name]
	able := p.ID == m.ID && (p.Phase == peers.Ready || p.Phase == peers.Copying) && p.Trouble == ""
	return m.Name == v.self || able && !v.standing.Stranded[m.ID] && !v.standing.Silent[m.ID]
}

// canSpare reports whether the group still has two copies and a working majority without a member.
func (v groupView) canSpare(gone member.Member) bool {
	voters, working := 0, 0
	for _, m := range v.standing.Roster.Voters() {
		if m == gone {
			continue
		}
		voters++
		if v.works(m) {
			working++
		}
	}
	return !gone.Voter || voters > 1 && working > voters/2
}
