package doctor

import (
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/peers"
)

func TestLeadership(t *testing.T) {
	holds := func(name string, term, index uint64) answer {
		return answer{name, peers.Report{Phase: peers.Ready, LastTerm: term, LastIndex: index}}
	}
	leads := func(name string, group uint64) answer {
		return answer{name, peers.Report{Phase: peers.Ready, Serving: 2, Roster: member.Roster{Group: group}}}
	}
	copying := answer{"c", peers.Report{Phase: peers.Copying, LastTerm: 9, LastIndex: 900}}
	for _, c := range []struct {
		answers []answer
		failure string
	}{
		{nil, ""},
		{[]answer{leads("a", 1), holds("b", 2, 5)}, ""},
		{[]answer{leads("a", 1), leads("b", 2)}, "a, b each lead a group"},
		{[]answer{copying}, "replica init"},
		{[]answer{holds("a", 2, 7), holds("b", 2, 8), copying}, "recover b"},
		{[]answer{holds("a", 3, 7), holds("b", 2, 80)}, "recover a"}, // b's further entries were never committed
	} {
		got := leadership(c.answers)
		if (len(got) == 0) != (c.failure == "") || len(got) > 0 && (got[0].Verdict != Fail || !strings.Contains(got[0].Text, c.failure)) {
			t.Errorf("%+v gives %+v, want %q", c.answers, got, c.failure)
		}
	}
}
