package psbroker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

const twoShops = "  east: {}\n  west: {}\n"

// news is the request of broker.interest, as the first release has it.
type news struct {
	Add     []string `json:"add,omitempty"`
	Remove  []string `json:"remove,omitempty"`
	Restate bool     `json:"restate,omitempty"`
	More    bool     `json:"more,omitempty"`
	Sum     uint64   `json:"sum"`
	Version version  `json:"version,omitzero"`
}

type version struct {
	Run  uint64 `json:"run"`
	Call uint64 `json:"call"`
}

func sumOf(patterns ...string) (sum uint64) {
	for _, pattern := range patterns {
		sum ^= xxhash.Sum64String(pattern)
	}
	return sum
}

// says has a neighbour state its interest, and reports whether the sums agree.
func (s *site) says(peer string, told news) bool {
	s.t.Helper()
	request, _ := json.Marshal(told)
	answer, err := s.calls.Answer(context.Background(), peer, "broker.interest", request)
	must(s.t, err)
	return string(answer) == "true"
}

func shareOf(peer string) queue.Name {
	return queue.Name{Kind: queue.Send, Queue: "#**@" + peer, Via: peer}
}

// arrives offers publications from a neighbour, in a flow that has never been seen.
func (s *site) arrives(peer string, headers ...message.Header) error {
	intake, err := s.Intake(peer, queue.FlowID{Unit: "default", To: "#**@hq"})
	must(s.t, err)
	var offered []queue.Incoming
	epoch := xxhash.Sum64String(s.ids.Next())
	for i, h := range headers {
		body := fmt.Append(nil, h.Number)
		h.Size = int64(len(body))
		record, _ := message.Encode(&h, body)
		offered = append(offered, queue.Incoming{
			Position: queue.Position{Epoch: epoch, Seq: uint64(i + 1)}, Entry: message.Entry{Record: record}, Header: h,
		})
	}
	_, err = intake.Accept(offered, func(error) {})
	return errors.Join(err, s.unit.Sync(context.Background()))
}

func from(origin string, at time.Time, numbers ...uint64) (headers []message.Header) {
	for _, n := range numbers {
		headers = append(headers, message.Header{Topic: "a", Origin: origin, PutAt: at, Epoch: 7, Number: n})
	}
	return headers
}

func TestInterestIsStoredAndPassedOnButNotBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops)
	if !s.says("east", news{Add: []string{"a", "b"}, Sum: sumOf("a", "b")}) || s.says("east", news{Sum: sumOf("a")}) {
		t.Fatal("the sums do not tell agreement from a lost change")
	}
	s.says("east", news{Restate: true, More: true, Add: []string{"a"}})
	if !s.says("east", news{Add: []string{"c"}, Sum: sumOf("a", "c")}) {
		t.Fatal("a restatement in two parts left something else")
	}
	s.wants("west", "a", "w")
	s.close()
	var restated sync.Map
	s.answer = func(peer, _ string, request []byte) ([]byte, error) {
		var told news
		err := json.Unmarshal(request, &told)
		if told.Restate {
			restated.Store(peer, told)
		}
		return fmt.Append(nil, told.Restate), err
	}
	s.open()
	s.sub(message.FromNew, "here")
	for peer, want := range map[string][]string{"east": {"a", "here", "w"}, "west": {"a", "c", "here"}} {
		s.connect(peer, true)
		var told news
		until(t, peer+" is told everything", func() bool {
			value, ok := restated.Load(peer)
			told, _ = value.(news)
			return ok
		})
		if !slices.Equal(slices.Sorted(slices.Values(told.Add)), want) || told.Sum != sumOf(want...) {
			t.Errorf("%s is told %q with the sum %x, want %q", peer, told.Add, told.Sum, want)
		}
	}
	must(t, s.arrives("east", from("east", time.Now(), 1)...))
	s.pub("c", "for east")
	until(t, "each has its one", func() bool { return s.held(shareOf("west")).Messages+s.held(shareOf("east")).Messages >= 2 })
	if east, west := s.held(shareOf("east")), s.held(shareOf("west")); east.Bytes != 8 || west.Bytes != 1 {
		t.Fatalf("east gets %+v and west %+v", east, west)
	}
}

func TestRepeatsAreDroppedAndGapsFilled(t *testing.T) {
	t.Parallel()
	s, at := newSite(t, twoShops), time.Now()
	s.join("g", message.FromNew, "a").Close()
	must(t, s.arrives("east", from("east", at, 2, 9, 5000)...))
	s.restart()
	must(t, s.arrives("east", from("east", at, 1, 2, 3, 9, 5000)...))
	// An origin that was resumed from a snapshot gives a number to another publication.
	must(t, s.arrives("east", from("east", at.Add(time.Second), 9, 9)...))
	expect(t, s.join("g", message.FromNew, "a"), "2", "9", "5000", "1", "3", "9")
}

func TestArrivalsAreChecked(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops+"unknown_destination_wait: 1ms\ntopics: [{match: '**', publish_from: [hq, west]}]")
	until(t, "an origin on the wrong side is refused", func() bool {
		return strings.Contains(fmt.Sprint(s.arrives("east", from("west", time.Now(), 1)...)), "cannot have come through east")
	})
	if err := s.arrives("east", from("east", time.Now(), 1)...); !errors.Is(err, fault.Denied) {
		t.Errorf("publish_from: %v", err)
	}
	if err := s.arrives("west", message.Header{Topic: "a.*", Origin: "west", Number: 1}); !errors.Is(err, fault.Invalid) {
		t.Errorf("a pattern as the topic: %v", err)
	}
	if held := s.held(logOf("**")); held.Messages != 0 {
		t.Errorf("the log holds %+v", held)
	}
}

func TestOnePublicationForAThousandNeighbours(t *testing.T) {
	t.Parallel()
	file := ""
	for i := range 1000 {
		file += fmt.Sprintf("  n%d: {role: branch}\n", i)
	}
	s := newSite(t, file+"roles: {branch: {queues: {in: }, subscriptions: [{topic: a, to: in}]}}")
	s.pub("a", strings.Repeat("x", 1300))
	s.restart()
	for _, n := range s.trees.Load().Neighbours() {
		s.connect(n, true)
	}
	for _, n := range s.trees.Load().Neighbours() {
		until(t, n+" has its copy", func() bool { return s.held(shareOf(n)).Messages == 1 })
	}
}

func FuzzCalls(f *testing.F) {
	s := newSite(f, twoShops)
	s.pub("a.b", "1", "2")
	f.Add([]byte(`{"add":["a.*"],"remove":["b"],"restate":true,"sum":1}`))
	f.Add([]byte(`{"log":{"unit":"default","match":"**"},"patterns":["a.*"],"from":2,"at":"/w==","until":"AQID"}`))
	f.Add([]byte(`{"log":{"unit":"default","match":"**"},"patterns":["",".*"],"from":1,"after":"a","length":-1}`))
	f.Fuzz(func(t *testing.T, request []byte) {
		for _, name := range []string{"broker.interest", "history", "history.body"} {
			if _, err := s.calls.Answer(t.Context(), "east", name, request); err != nil && fault.CodeOf(err) == fault.Internal {
				t.Fatalf("no clear refusal of %s: %v", name, err)
			}
		}
	})
}
