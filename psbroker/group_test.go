package psbroker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/selector"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/queue"
)

func TestAGroupKeepsItsPlaceAcrossRestarts(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	s.pub("a", "before")
	m := s.join("g", message.FromNew, "a")
	s.pub("a", "1")
	expect(t, m, "1")
	m.Close()
	s.pub("a", "2", "3")
	s.restart()
	s.pub("a", "4")
	expect(t, s.join("g", message.FromFirst, "a"), "2", "3", "4")
	s.restart()
	expect(t, s.join("g", message.FromFirst, "a"))
}

func TestAGroupsHistorySurvivesARestart(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	var want []string
	for i := range 2 * topiclog.WindowBytes / (200 << 10) {
		want = append(want, fmt.Sprint(i, strings.Repeat(".", 200<<10)))
	}
	s.pub("a", want...)
	s.join("g", message.FromFirst, "a").Close()
	s.pub("a", "live")
	until(t, "the window is full", func() bool { return s.held(queue.Name{Kind: queue.Group, Queue: "g"}).Bytes >= topiclog.WindowBytes })
	s.restart()
	m := s.join("g", message.FromNew, "a")
	var got []string
	until(t, "all have come", func() bool {
		more, _ := drain(t, m)
		got = append(got, more...)
		return len(got) > len(want)
	})
	if !slices.Equal(got, append(want, "live")) {
		t.Fatalf("got %d of %d, or in another order", len(got), len(want)+1)
	}
}

func TestOtherPatternsAreRefusedWithBothLists(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	s.join("g", message.FromNew, "b", "a")
	s.join("g", message.FromNew, "a", "b", "a")
	_, err := s.Join(JoinRequest{Name: "g", Patterns: []string{"a", "c.*"}})
	if !errors.Is(err, fault.Conflict) || !strings.Contains(err.Error(), "[a, b]") || !strings.Contains(err.Error(), "[a, c.*]") {
		t.Fatal(err)
	}
}

func TestKeysStayWithOneMemberAndASpareTakesOver(t *testing.T) {
	t.Parallel()
	s := newSite(t, "topics: [{match: a, ordered: true}]")
	members := []*Member{s.join("g", message.FromNew, "a"), s.join("g", message.FromNew, "a"), s.join("g", message.FromNew, "a")}
	publish := func(round int) {
		for i := range 6 {
			key := string(rune('x' + i%2))
			must(t, s.try(message.Header{Topic: "a", Key: key}, fmt.Sprint(key, 3*round+i/2)))
		}
	}
	publish(0)
	// The first member has no credit yet. Its key waits for it, and holds up no other.
	expect(t, members[2])
	expect(t, members[1], "y0", "y1", "y2")
	expect(t, members[0], "x0", "x1", "x2")
	publish(1)
	members[0].Close()
	expect(t, members[1], "y3", "y4", "y5")
	expect(t, members[2], "x3", "x4", "x5")
}

func TestRewindAndRemove(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t, ""), context.Background()
	s.pub("a", "1")
	m := s.join("g", message.FromNew, "a")
	s.pub("a", "2")
	expect(t, m, "2")
	m.Close()
	s.pub("a", "3")
	must(t, s.groups.Rewind(ctx, "g", time.Hour))
	s.pub("a", "4")
	m = s.join("g", message.FromNew, "a")
	expect(t, m, "1", "2", "3", "4")
	if err := s.groups.Remove(ctx, "g", User{Admin: true}); !errors.Is(err, fault.Conflict) {
		t.Fatalf("removing a group with a member: %v", err)
	}
	m.Close()
	s.pub("a", "skipped")
	must(t, s.groups.Rewind(ctx, "g", 0))
	if lag := s.consumers()[0].Lag; lag != 0 {
		t.Fatalf("the lag is %d", lag)
	}
	s.pub("a", "dropped")
	must(t, s.groups.Remove(ctx, "g", User{Admin: true}))
	s.restart()
	if err := s.groups.Remove(ctx, "g", User{Admin: true}); !errors.Is(err, fault.NotFound) {
		t.Fatalf("after a restart: %v", err)
	}
	expect(t, s.join("g", message.FromNew, "*"))
}

func TestAGroupKeepsItsSelectorAndItsOwner(t *testing.T) {
	t.Parallel()
	s, owner, other := newSite(t, ""), User{Name: "app"}, User{Name: "other"}
	join := func(key string, by User) (*Member, error) {
		where, err := selector.Parse("JMSXGroupID = '" + key + "'")
		must(t, err)
		return s.Join(JoinRequest{Name: "g", Patterns: []string{"a"}, Where: where, Replace: true, By: by})
	}
	publish := func(round string) {
		for _, key := range []string{"x", "y"} {
			must(t, s.try(message.Header{Topic: "a", Key: key}, key+round))
		}
	}
	m, err := join("x", owner)
	must(t, err)
	if _, err := join("y", owner); !errors.Is(err, fault.Conflict) {
		t.Fatalf("replacing a group with a member: %v", err)
	}
	m.Close()
	publish("1")
	s.restart()
	if _, err := join("y", other); !errors.Is(err, fault.Conflict) {
		t.Fatalf("replacing another user's group: %v", err)
	}
	if err := s.RemoveGroup(t.Context(), "g", other); !errors.Is(err, fault.Denied) {
		t.Fatalf("removing another user's group: %v", err)
	}
	m, err = join("x", other)
	must(t, err)
	expect(t, m, "x1")
	m.Close()

	publish("2")
	m, err = join("y", owner)
	must(t, err)
	publish("3")
	expect(t, m, "y3")
	m.Close()
	must(t, s.RemoveGroup(t.Context(), "g", owner))
}

func TestATemporaryGroupEndsWithItsLastMemberOrARestart(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	join := func() *Member {
		m, err := s.Join(JoinRequest{Name: "g", Patterns: []string{"a"}, Temporary: true})
		must(t, err)
		t.Cleanup(m.Close)
		return m
	}
	first, second := join(), join()
	s.pub("a", "1")
	first.Close()
	expect(t, second, "1")
	s.pub("a", "dropped")
	second.Close()
	if groups := s.consumers(); len(groups) > 0 {
		t.Fatalf("after its last member there are %v", groups)
	}
	expect(t, join())
	s.restart()
	if groups := s.consumers(); len(groups) > 0 {
		t.Fatalf("after a restart there are %v", groups)
	}
}
