package psbroker

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/queue"
)

// collect reads a neighbour's flow as its channel would, until it has n publications.
func (s *site) collect(peer string, n int) (bodies []string) {
	s.t.Helper()
	s.connect(peer, true)
	attached := map[*queue.Flow]bool{}
	until(s.t, peer+" has had its share", func() bool {
		for _, f := range s.unit.Flows() {
			if f.Via() != peer {
				continue
			}
			if !attached[f] {
				attached[f] = true
				f.Resume(nil)
			}
			var last uint64
			f.ReadWhile(func(m queue.Outgoing) bool {
				bodies, last = append(bodies, string(m.Record.Body())), m.Seq
				return true
			})
			f.Ack(last)
		}
		return len(bodies) >= n
	})
	return bodies
}

func (s *site) expectShare(peer string, want ...string) {
	s.t.Helper()
	if got := s.collect(peer, len(want)); !slices.Equal(got, want) {
		s.t.Fatalf("%s got %d: %.4q, want %d: %.4q", peer, len(got), got, len(want), want)
	}
}

func (s *site) wants(peer string, patterns ...string) {
	s.says(peer, news{Add: patterns, Sum: sumOf(patterns...)})
}

func TestADeadNeighbourHoldsUpNoOneAndLosesNothing(t *testing.T) {
	t.Parallel()
	for _, more := range []string{"", ", when_full: drop_oldest", ", retain: 0"} {
		t.Run(more, func(t *testing.T) {
			t.Parallel()
			s, all := newSite(t, twoShops+"topics: [{match: '**', max_bytes: 64KiB"+more+"}]"), numbered(500)
			s.wants("east", "a")
			s.wants("west", "a", "*")
			s.pub("a", all[:60]...)
			if more == ", retain: 0" {
				until(t, "age has come to them all", func() bool { return s.held(queue.Name{Kind: queue.Topic, Queue: "**", Via: "kept"}).Messages == 1 })
			}
			s.pub("a", all[60:300]...)
			s.restart()
			s.pub("a", all[300:]...)
			s.pub("other.topic", all...)
			until(t, "the rest is trimmed", func() bool { return s.held(logOf("**")).Bytes <= (500+64)<<10 })
			if east, west := s.owed("east"), s.owed("west"); east != 500 || west != 500 {
				t.Fatalf("east is owed %d, and west %d", east, west)
			}
			s.expectShare("east", all...)
			s.expectShare("west", all...)
			until(t, "the log is trimmed", func() bool { return s.held(logOf("**")).Bytes <= 64<<10 })
		})
	}
}

func TestSendQueuesLimitsABacklog(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops+small)
	s.plan.Node("hq").SendQueues = []plan.SendQueue{{To: "*@east", MaxMessages: 100}}
	s.wants("east", "a")
	var stored []string
	var err error
	for _, body := range numbered(400) {
		err = s.try(message.Header{Topic: "a"}, body)
		if err != nil {
			break
		}
		stored = append(stored, body)
	}
	if !errors.Is(err, fault.Full) || !strings.Contains(err.Error(), "the broker at east") || len(stored) != 100+64 {
		t.Fatalf("after %d: %v", len(stored), err)
	}
	s.expectShare("east", stored...)
	s.pub("a", "again")
}

func TestAWipedBrokerSendsWhatItConfirmedBeforeItHeard(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops)
	s.pub("a", "1")
	s.restart()
	s.pub("b", "unwanted")
	s.pub("a", "2")
	// East remembers this broker, and has to restate. West is new, and starts from now.
	s.says("east", news{Sum: sumOf("a")})
	s.says("east", news{Restate: true, Add: []string{"a"}, Sum: sumOf("a")})
	s.says("west", news{})
	s.says("west", news{Restate: true, Add: []string{"a"}, Sum: sumOf("a")})
	s.pub("a", "3")
	s.expectShare("east", "1", "2", "3")
	s.expectShare("west", "3")
}

func TestALateCallUndoesNoLaterOne(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops)
	s.says("east", news{Add: []string{"a"}, Sum: sumOf("a"), Version: version{7, 2}})
	s.says("east", news{Remove: []string{"a"}, Version: version{7, 1}})
	s.pub("a", "1")
	s.expectShare("east", "1")
}

func TestARestatementThatIsCutShortWithdrawsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops)
	s.wants("east", "a", "b")
	s.says("east", news{Restate: true, More: true, Add: []string{"a"}, Sum: sumOf("a", "b")})
	s.says("east", news{Sum: sumOf("a", "b")})
	s.pub("b", "1")
	s.expectShare("east", "1")
}

func TestASurveyTellsOfAnOverdueShare(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops)
	behind := func() bool {
		return s.survey()[0].Behind
	}
	if behind() {
		t.Fatal("a broker that holds nothing is behind")
	}
	h := message.Header{Topic: "a", Origin: "hq"}
	record, err := message.Encode(&h, nil)
	must(t, err)
	must(t, s.unit.UpdateWait(t.Context(), func(tx *queue.Tx) error {
		tx.Append(tx.Queue(shareOf("east")), &message.Entry{Record: record, Age: time.Minute}, &h)
		return nil
	}))
	if !behind() {
		t.Fatal("an overdue share goes unreported")
	}
}

func TestTheBacklogOfARemovedNodeIsReported(t *testing.T) {
	t.Parallel()
	const subscribed = "  east: {queues: {in: }, subscriptions: [{topic: a, to: in}]}\n  west: {}\n"
	for _, c := range []struct {
		name, file string
		restart    bool
	}{{"reload", twoShops, false}, {"restart", twoShops, true}, {"restart with patterns from the file", subscribed, true}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.file+small)
			if c.file != subscribed {
				s.wants("east", "a")
			}
			s.pub("a", numbered(60)...)
			s.logs.Settle() // so that the count is of them all
			if without := s.load("  west: {}\n" + small); c.restart {
				s.close()
				s.plan = without
				s.open()
			} else {
				s.Reload(without)
			}
			if !s.said("east is gone, so the log of topics ** at hq no longer keeps the up to 44 publications") {
				t.Fatal("no event tells of it")
			}
			if held := s.held(shareOf("east")).Messages; held != 16 {
				t.Fatalf("its send queue has %d, not a window", held)
			}
		})
	}
}

func (s *site) survey() []interest.Reach {
	reached, err := s.subscribers.Surveyor.Survey(s.t.Context())
	must(s.t, err)
	return reached
}

func TestASurveyOutlastsAReplacedSession(t *testing.T) {
	t.Parallel()
	s := newSite(t, "  east: {}\n")
	s.close()
	var replaced atomic.Bool
	s.answer = func(peer, name string, _ []byte) ([]byte, error) {
		if name == "broker.interest" {
			return json.Marshal(true)
		} else if !replaced.Swap(true) {
			return nil, fault.Closed
		}
		return json.Marshal([]interest.Reach{{Node: peer}})
	}
	s.open()
	s.connect("east", true)
	if reached := s.survey(); len(reached) != 2 || len(reached[0].Cut) > 0 {
		t.Fatalf("it reached %+v", reached)
	}
}
