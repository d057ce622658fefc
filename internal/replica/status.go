package replica

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/replica/peers"
)

// answerTime is how long a handover waits, so that its answer reaches the operator first.
const answerTime = 100 * time.Millisecond

func (t *Term) view() groupView {
	r := t.run.replica
	return groupView{self: r.name, standing: t.lead.Standing(), others: r.mesh.Peers()}
}

// Replicas returns every replica of the network file, by name.
func (t *Term) Replicas() []admin.Replica { return t.rows(t.view()) }

func (t *Term) rows(v groupView) (rows []admin.Replica) {
	r := t.run.replica
	addresses := r.settings.Load().Addresses
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		report := v.others[name].Report
		if name == v.self {
			report = r.Report()
		}
		row := admin.Replica{Replica: name, Role: v.role(name), Address: addresses[name], Version: report.Release, FreeDiskBytes: report.Free}
		if m, listed := v.standing.Roster.Named(name); listed && name != v.self {
			row.Behind = v.standing.Committed - min(v.standing.Stored[m.ID], v.standing.Committed)
		}
		rows = append(rows, row)
	}
	return rows
}

func (v groupView) role(name string) string {
	p := v.others[name]
	m, listed := v.standing.Roster.Named(name)
	own, _ := p.Roster.Named(name) // it counts once it knows that it does
	switch {
	case name == v.self:
		return admin.ReplicaLeader
	case listed && v.works(m) && m.Voter && own.Voter:
		return admin.ReplicaFollower
	case listed && v.works(m) || p.Phase == peers.Empty:
		return admin.ReplicaLearner
	}
	return admin.ReplicaDown
}

// Problems returns what needs attention in the group.
func (t *Term) Problems() (problems []admin.Problem) {
	v, own := t.view(), t.run.replica.Report()
	add := func(what, remedy string) { problems = append(problems, admin.Problem{What: what, Remedy: remedy}) }
	rows, counting := t.rows(v), 0
	for _, row := range rows {
		name, p := row.Replica, v.others[row.Replica]
		switch row.Role {
		case admin.ReplicaLeader:
			p.Report = own
			counting++
		case admin.ReplicaFollower:
			counting++
		case admin.ReplicaLearner:
			add(fmt.Sprintf("Replica %s is copying the node's data, and does not count yet.", name), "Wait, and keep the others running.")
		default:
			add(v.whyDown(name))
		}
		if p.Mended > 0 {
			add(fmt.Sprintf("Replica %s has found damage in %d places, and mended it from the others.", name, p.Mended),
				"Check its disk. A restart of that replica clears this.")
		}
		if p.Up && p.Digest != own.Digest {
			add(fmt.Sprintf("Replica %s has another network file than the leader, and may run that after a failover.", name),
				"Give every replica the same file, and run `postroad reload`. If files are pushed, take it from `postroad config show`.")
		}
	}
	if counting == 1 {
		add("Only one replica counts, so what is confirmed now lies on one disk, and one more failure would stop the node.",
			"Start the other replicas. `postroad replica ls` shows them.")
	} else if admin.SpareReplicas(rows) == 0 {
		add(fmt.Sprintf("Only %d replicas count, so one more failure would stop the node.", counting),
			"Bring the others back first. `postroad replica ls` shows them.")
	}
	return problems
}

func (v groupView) whyDown(name string) (what, remedy string) {
	p := v.others[name]
	switch {
	case !p.Up && p.Failure != nil:
		return fmt.Sprintf("Replica %s cannot be reached at %s: %v.", name, p.Address, p.Failure),
			"Start it. If its machine is lost, start it empty on another: it copies the data by itself."
	case p.Serving != 0 && p.Roster.Group != v.standing.Roster.Group:
		return fmt.Sprintf("Replica %s leads another group, from a second `postroad replica init`, and takes messages of its own.", name),
			"Choose one group to keep. Take the other's messages out, stop its replicas, move their data folders aside, and start them empty."
	case p.Roster.Group != 0 && p.Roster.Group != v.standing.Roster.Group:
		return fmt.Sprintf("Replica %s belongs to another group, from an earlier `postroad replica init` or before a recovery.", name),
			"Stop it, move its data folder aside, and start it empty."
	case p.Phase == peers.Ready && p.Trouble == "" && v.standing.Silent[p.ID]:
		return fmt.Sprintf("Replica %s is running, but its answers do not reach the leader.", name),
			"Check that it can connect to the leader's address under `replicas`, and that its network file has that address."
	}
	return fmt.Sprintf("Replica %s takes no part: %s.", name, cmp.Or(p.Trouble, "it is starting")),
		"Check its log and its disk. It comes back by itself once it can."
}

// HandOver is admin.HandOver.
func (t *Term) HandOver(_ context.Context, to admin.Successor) (admin.Successor, error) {
	v := t.view()
	rows := t.rows(v)
	slices.SortStableFunc(rows, func(a, b admin.Replica) int { return cmp.Compare(a.Behind, b.Behind) })
	i := slices.IndexFunc(rows, func(r admin.Replica) bool {
		return r.Replica == to.Replica || to.Replica == "" && r.Role == admin.ReplicaFollower
	})
	switch {
	case i < 0 && to.Replica != "":
		return to, fault.New(fault.NotFound, "the node has no replica %q", to.Replica).WithRemedy("see `postroad replica ls`")
	case i < 0:
		return to, fault.New(fault.Conflict, "no follower can take over").WithRemedy("see `postroad replica ls`")
	case rows[i].Role == admin.ReplicaLeader:
		return to, nil
	case rows[i].Role != admin.ReplicaFollower:
		return to, fault.New(fault.Conflict, "replica %s cannot take over, as its role is %s", to.Replica, rows[i].Role).
			WithRemedy("wait until `postroad replica ls` shows it as a follower")
	}
	m, _ := v.standing.Roster.Named(rows[i].Replica)
	if t.successor.Swap(m.ID) == 0 {
		time.AfterFunc(answerTime, func() { t.resigning <- struct{}{} })
	}
	return admin.Successor{Replica: m.Name}, nil
}
