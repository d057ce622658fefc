package replica

import (
	"fmt"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/replica/consensus"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/peers"
)

func TestTheKeeperChangesOnlyWhatIsSafe(t *testing.T) {
	a, b := member.Member{ID: 1, Name: "a", Voter: true}, member.Member{ID: 2, Name: "b", Voter: true}
	voter, learner := []member.Member{a, b, {ID: 3, Name: "c", Voter: true}}, []member.Member{a, b, {ID: 3, Name: "c"}}
	is := func(id uint64, phase peers.Phase) peers.Peer {
		return peers.Peer{Up: true, Report: peers.Report{ID: id, Phase: phase}}
	}
	ready, down := is(2, peers.Ready), peers.Peer{}
	for _, c := range []struct {
		name    string
		members []member.Member
		b, c    peers.Peer
		stored  uint64 // by c, of 10
		want    string
	}{
		{"all is well", voter, ready, is(3, peers.Ready), 10, ""},
		{"one is down", voter, ready, down, 5, ""},
		{"one is damaged", voter, ready, is(3, peers.Damaged), 10, "ConfChangeRemoveNode 3"},
		{"one is wiped", voter, ready, is(9, peers.Empty), 10, "ConfChangeRemoveNode 3"},
		{"one is wiped and another down", voter, down, is(9, peers.Empty), 10, ""},
		{"two are damaged", voter, is(2, peers.Damaged), is(3, peers.Damaged), 10, ""},
		{"the last but one is damaged", voter[:2], is(2, peers.Damaged), down, 0, ""},
		{"an empty one waits", voter[:2], ready, is(9, peers.Empty), 0, "ConfChangeAddLearnerNode 9"},
		{"one of another group waits", voter[:2], ready, is(9, peers.Ready), 0, ""},
		{"a learner copies", learner, ready, is(3, peers.Copying), 10, ""},
		{"a learner lags", learner, ready, is(3, peers.Ready), 9, ""},
		{"a learner has caught up", learner, ready, is(3, peers.Ready), 10, "ConfChangeAddNode 3"},
	} {
		view := groupView{
			self: "a", others: map[string]peers.Peer{"b": c.b, "c": c.c}, keepsUpFrom: 10,
			standing: consensus.Standing{Roster: member.Roster{Members: c.members}, Stored: map[uint64]uint64{1: 10, 2: 10, 3: c.stored}},
		}
		got := ""
		if kind, m, why := view.nextChange(); why != "" {
			got = fmt.Sprint(kind, " ", m.ID)
		}
		if got != c.want {
			t.Errorf("%s: the change is %q, want %q", c.name, got, c.want)
		}
	}
}

func TestANewLeaderTakesTheEarliestClock(t *testing.T) {
	const day = 24 * time.Hour
	now, roster := time.Now(), member.Roster{Members: []member.Member{{ID: 1}, {ID: 2}, {ID: 3}}}
	ahead := func(id uint64, by time.Duration) peers.Peer {
		return peers.Peer{Report: peers.Report{ID: id, Clock: now.Add(by), Received: now}}
	}
	var clock groupClock
	clock.offset.Store(int64(2 * day))
	clock.holdBack(roster, map[string]peers.Peer{
		"earlier": ahead(1, day), "later": ahead(2, 3*day), "opening": {Report: peers.Report{ID: 3, Received: now}}, "stranger": ahead(9, -day),
	})
	if got := time.Duration(clock.offset.Load()); got != day {
		t.Fatalf("its clock is %s ahead of the machine's, want %s", got, day)
	}
}
