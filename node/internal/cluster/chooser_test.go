package cluster

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/postroad-mq/postroad/internal/plan"
)

func chooser(policy plan.Policy, weights ...int) *Chooser {
	c := &plan.Cluster{Policy: policy}
	for i, weight := range weights {
		c.Members = append(c.Members, plan.Member{Queue: plan.Address{Queue: "jobs", Node: fmt.Sprint("n", i)}, Weight: weight})
	}
	return New(c, nil)
}

func counts(c *Chooser, n int) []int {
	got := make([]int, len(c.Members))
	for range n {
		got[c.Choose("", 1, 1)]++
	}
	return got
}

func TestWeightedIsExactOverEachRoundAndSmooth(t *testing.T) {
	c := chooser(plan.Weighted, 1, 2, 3)
	for range 5 {
		var round []int
		for range 6 {
			round = append(round, c.Choose("", 1, 1))
		}
		if want := []int{2, 1, 0, 2, 1, 2}; !slices.Equal(round, want) {
			t.Fatalf("a round is %v, want %v", round, want)
		}
	}
}

func TestMemberComesBackToItsShareAndNoMore(t *testing.T) {
	c := chooser(plan.Weighted, 1, 2, 3)
	c.Members[1].State = Down
	if got := counts(c, 400); !slices.Equal(got, []int{100, 0, 300}) {
		t.Fatalf("with one down: %v", got)
	}
	c.Members[1].State = Up
	if got := counts(c, 6); !slices.Equal(got, []int{1, 2, 3}) {
		t.Fatalf("with it back: %v", got)
	}
}

func TestFailoverTakesTheFirstInTheBestState(t *testing.T) {
	for want, states := range [][]State{{Up, Up, Up}, {Full, Up, Up}, {Barred, Down, Full}} {
		c := chooser(plan.Failover, 1, 1, 1)
		for i, state := range states {
			c.Members[i].State = state
		}
		if got := c.Choose("", 1, 1); got != want {
			t.Errorf("with %v it chose %d", states, got)
		}
	}
}

func TestBytesSharesBySize(t *testing.T) {
	c, bytes := chooser(plan.ByBytes, 1, 3), [2]float64{}
	for i := range 10_000 {
		size := int64(1 + i*i%1000)
		bytes[c.Choose("", 1, size)] += float64(size)
	}
	if ratio := bytes[1] / bytes[0]; math.Abs(ratio-3) > 0.01 {
		t.Fatalf("the bytes are shared 1:%.3f", ratio)
	}
}

func TestLeastBacklogEvensOut(t *testing.T) {
	c := chooser(plan.LeastBacklog, 1, 1, 1)
	c.Members[0].Backlog, c.Members[1].Backlog = 100, 40
	if got := counts(c, 190); !slices.Equal(got, []int{10, 70, 110}) {
		t.Fatalf("got %v", got)
	}
}

func TestKeysMoveOnlyToANewMember(t *testing.T) {
	before, after, moved := chooser(plan.ByKey, 1, 1, 1), chooser(plan.ByKey, 1, 1, 1, 1), 0
	for i := range 10_000 {
		key := fmt.Sprint("customer-", i)
		was, now := before.Choose(key, 1, 1), after.Choose(key, 1, 1)
		if was != before.Choose(key, 1, 1) || now != was && now != 3 {
			t.Fatalf("%s went from member %d to %d", key, was, now)
		}
		if now != was {
			moved++
		}
	}
	if moved < 2300 || moved > 2700 {
		t.Fatalf("%d of 10,000 keys moved to a fourth member", moved)
	}
}
