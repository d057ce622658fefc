package psbroker

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/psbroker/internal/stores"
	"github.com/postroad-mq/postroad/queue"
)

// subscribedShops returns the part of a network file for n shops that subscribe to topic a.
func subscribedShops(n int) (file string) {
	for i := range n {
		file += fmt.Sprintf("  n%d: {role: shop}\n", i)
	}
	return file + "roles: {shop: {queues: {in: }, subscriptions: [{topic: a, to: in}]}}\n"
}

func TestAbsentNeighboursShareOneCopy(t *testing.T) {
	t.Parallel()
	used := map[int]int64{}
	for _, shops := range []int{15, 150} {
		s := newSite(t, subscribedShops(shops)+small) // so that retention comes to them
		s.pub("a", numbered(2000)...)
		for range 2 {
			if first, last := s.owed("n0"), s.owed(fmt.Sprint("n", shops-1)); first != 2000 || last != 2000 {
				t.Fatalf("of %d shops, the first is owed %d and the last %d", shops, first, last)
			}
			s.restart()
		}
		used[shops] = s.unit.Status().UsedBytes
	}
	if used[150] > used[15]+4<<10 || used[150] > 3<<20 {
		t.Fatalf("bytes in use, by the number of shops: %v", used)
	}
}

func TestNeighboursThatReturnTogetherLeaveRoomForPuts(t *testing.T) {
	t.Parallel()
	s := newSite(t, subscribedShops(20)+"units: {default: {max_bytes: 8MiB}}")
	all := numbered(1000)
	s.pub("a", all...)
	for _, n := range s.trees.Load().Neighbours() {
		s.connect(n, true)
	}
	for _, n := range s.trees.Load().Neighbours() {
		until(t, n+" has its first copies", func() bool { return s.held(shareOf(n)).Messages > 0 })
	}
	must(t, s.unit.Update(func(tx *queue.Tx) error {
		return tx.Admit(tx.Queue(queue.Name{Queue: "orders"}), queue.Load{Messages: 1, Disk: 1 << 10}, queue.StepPut)
	}, nil))
	s.expectShare("n7", all...)
}

func TestABacklogLeavesRoomInTheUnitForOtherTopics(t *testing.T) {
	t.Parallel()
	s := newSite(t, subscribedShops(1)+"units: {default: {max_bytes: 1MiB}}")
	var stored []string
	var err error
	for _, body := range numbered(1000) {
		err = s.try(message.Header{Topic: "a"}, body)
		if err != nil {
			break
		}
		stored = append(stored, body)
	}
	if !errors.Is(err, fault.Full) || !strings.Contains(err.Error(), "the broker at n0") {
		t.Fatalf("after %d: %v", len(stored), err)
	}
	for _, body := range numbered(100) {
		must(t, s.try(message.Header{Topic: "b"}, body))
	}
	s.expectShare("n0", stored...)
}

func TestDropOldestAppliesBeyondSendQueues(t *testing.T) {
	t.Parallel()
	s, all := newSite(t, twoShops+"topics: [{match: '**', max_bytes: 64KiB, when_full: drop_oldest}]"), numbered(400)
	s.plan.Node("hq").SendQueues = []plan.SendQueue{{To: "*@east", MaxBytes: 100 << 10}}
	s.wants("east", "a")
	s.wants("west", "a")
	s.pub("a", all...)
	until(t, "an event tells of it", func() bool { return s.said("the broker at east had not had") && s.owed("east") == 164 })
	s.expectShare("east", all[400-164:]...)
	s.expectShare("west", all...)
}

func TestBacklogsStopCountingWhatHasExpired(t *testing.T) {
	t.Parallel()
	s := newSite(t, subscribedShops(1))
	s.join("g", message.FromNew, "a").Close()
	s.pub("a", "stays")
	must(t, s.try(message.Header{Topic: "a", TTL: 200 * time.Millisecond}, "expires"))
	until(t, "one is left", func() bool { return s.owed("n0") == 1 && s.consumers()[0].Lag == 1 })
}

// The counts are kept, not read, so they must agree with what the readers then get, whatever has happened.
func TestCountsAgreeWithWhatIsDelivered(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		rng := rand.New(rand.NewPCG(seed, 0))
		s := newSite(t, twoShops+fmt.Sprintf("topics: [{match: '**', max_bytes: 32KiB, when_full: drop_oldest, latest_only: %t}]", seed%2 == 0))
		s.wants("east", "a.*", "*.x")
		s.join("g", message.FromNew, "a.*", "*.x").Close()
		for range 40 {
			switch rng.IntN(12) {
			case 0:
				s.restart()
			case 1:
				s.connect("east", rng.IntN(2) == 0)
			case 2:
				s.says("east", news{Restate: true, Add: []string{"a.*"}, Sum: sumOf("a.*")})
			case 3:
				s.wants("east", "a.*", "*.x")
			default:
				for _, body := range numbered(rng.IntN(20)) {
					topic := []string{"a.x", "a.y", "b.x", "c"}[rng.IntN(4)]
					must(t, s.publish(message.Header{Topic: topic, Priority: uint8(rng.IntN(2))}, []byte(body), nil))
				}
				must(t, s.unit.Sync(t.Context()))
			}
		}
		owed := s.owed("east")
		if got := s.collect("east", int(owed)); len(got) != int(owed) || s.owed("east") != 0 {
			t.Fatalf("seed %d: east was owed %d, got %d, and is owed %d", seed, owed, len(got), s.owed("east"))
		}
		until(t, "the log is trimmed", func() bool { return s.held(logOf("**")).Bytes <= 32<<10 })
		lag := s.consumers()[0].Lag
		if got, _ := drain(t, s.join("g", message.FromNew, "a.*", "*.x")); len(got) != int(lag) {
			t.Fatalf("seed %d: the lag was %d, and the group got %d", seed, lag, len(got))
		}
	}
}

// Reading a backlog that is not in the cache would allocate for each of its publications.
func TestListingGroupsReadsNoBacklog(t *testing.T) {
	s := newSite(t, "")
	s.join("g", message.FromNew, "a").Close()
	s.pub("a", numbered(30_000)...)
	if lag := s.consumers()[0].Lag; lag != 30_000 {
		t.Fatalf("the lag is %d", lag)
	}
	if allocations := testing.AllocsPerRun(20, func() { s.consumers() }); allocations > 1000 {
		t.Fatalf("a list takes %.0f allocations", allocations)
	}
}

func TestRemovedGroupsLeaveNoQueues(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	s.pub("a", "makes the log")
	before := len(stores.Queues(s.unit))
	for i := range 10 {
		m := s.join(fmt.Sprint("g", i), message.FromNew, "a")
		s.pub("a", "1")
		expect(t, m, "1")
		m.Close()
		must(t, s.groups.Remove(t.Context(), fmt.Sprint("g", i), User{Admin: true}))
	}
	for range 2 {
		if after := len(stores.Queues(s.unit)); after != before {
			t.Fatalf("%d queues have become %d", before, after)
		}
		s.restart()
	}
}
