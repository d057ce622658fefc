package psbroker

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// collect reads a neighbour's flow as its channel would, until it has n publications.
func (s *site) collect(peer string, n int) (bodies []string) {
	s.t.Helper()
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
	s.says(peer, interest{Add: patterns, Sum: sumOf(patterns...)})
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
				until(t, "age has emptied the log", func() bool { return s.held(logOf("**")).Messages == 0 })
			} else {
				until(t, "only the window is copied", func() bool { return s.held(shareOf("east")).Messages == 16 })
			}
			s.pub("a", all[60:300]...)
			s.restart()
			s.pub("a", all[300:]...)
			until(t, "the log is trimmed", func() bool { return s.held(logOf("**")).Bytes <= 64<<10 })
			s.expectShare("east", all...)
			s.expectShare("west", all...)
		})
	}
}

func TestSendQueuesLimitsWhatSpills(t *testing.T) {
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
	if !errors.Is(err, fault.Full) || !strings.Contains(err.Error(), "the broker at east") || s.held(shareOf("east")).Messages != 100 {
		t.Fatalf("after %d, with %+v spilled: %v", len(stored), s.held(shareOf("east")), err)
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
	s.says("east", interest{Sum: sumOf("a")})
	s.says("east", interest{Restate: true, Add: []string{"a"}, Sum: sumOf("a")})
	s.says("west", interest{})
	s.says("west", interest{Restate: true, Add: []string{"a"}, Sum: sumOf("a")})
	s.pub("a", "3")
	s.expectShare("east", "1", "2", "3")
	s.expectShare("west", "3")
}

func TestALateCallUndoesNoLaterOne(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops)
	s.says("east", interest{Add: []string{"a"}, Sum: sumOf("a"), Version: version{7, 2}})
	s.says("east", interest{Remove: []string{"a"}, Version: version{7, 1}})
	s.pub("a", "1")
	s.expectShare("east", "1")
}

func TestARestatementThatIsCutShortWithdrawsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops)
	s.wants("east", "a", "b")
	s.says("east", interest{Restate: true, More: true, Add: []string{"a"}, Sum: sumOf("a", "b")})
	s.says("east", interest{Sum: sumOf("a", "b")})
	s.pub("b", "1")
	s.expectShare("east", "1")
}

func TestASurveyTellsOfAnOverdueShare(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops)
	behind := func() bool {
		reached, err := s.survey(t.Context(), "")
		must(t, err)
		return reached[0].Behind
	}
	if behind() {
		t.Fatal("a broker that holds nothing is behind")
	}
	h := message.Header{Topic: "a", Origin: "hq"}
	record, err := message.Encode(&h, nil)
	must(t, err)
	must(t, s.unit.UpdateWait(t.Context(), func(tx *queue.Tx) error {
		tx.Append(tx.Queue(shareOf("east")), &message.Entry{Record: record, Age: linger}, &h)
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
	}{{"reload", twoShops, false}, {"restart", twoShops, true}, {"restart with unknown patterns", subscribed, true}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.file+small)
			if c.file != subscribed {
				s.wants("east", "a")
			}
			s.pub("a", numbered(60)...)
			until(t, "only the window is copied", func() bool { return s.held(shareOf("east")).Messages == 16 })
			if without := s.load("  west: {}\n" + small); c.restart {
				l, err := s.Log("a")
				must(t, err)
				l.atEnd(func(*queue.Tx) {}) // so that the count is of them all
				s.close()
				s.plan = without
				s.open()
			} else {
				s.Reload(without)
			}
			if !s.said("east is gone, so the log of topics ** at hq no longer keeps the up to 44 publications") {
				t.Fatal("no event tells of it")
			}
		})
	}
}

// replacing is a host whose channels are up, and whose first survey meets a session that is being replaced.
type replacing struct {
	host
	replaced atomic.Bool
}

func (*replacing) State(string) channel.State { return channel.Up }

func (h *replacing) Call(_ context.Context, peer, name string, _ []byte) ([]byte, error) {
	if name == callInterest {
		return json.Marshal(true)
	} else if !h.replaced.Swap(true) {
		return nil, fault.Closed
	}
	return json.Marshal([]reach{{Node: peer}})
}

func TestASurveyOutlastsAReplacedSession(t *testing.T) {
	t.Parallel()
	s := newSite(t, "  east: {}\n")
	s.Close()
	s.Broker = New(s.plan, "hq", &replacing{host: host{s}})
	must(t, s.Start())
	reached, err := s.survey(t.Context(), "")
	must(t, err)
	if len(reached) != 2 || len(reached[0].Cut) > 0 {
		t.Fatalf("it reached %+v", reached)
	}
}
