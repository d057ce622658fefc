package psbroker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/queue"
)

func TestOverlappingPatternsGiveOneCopy(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	s.pub("a.b", "before")
	sub := s.sub(message.FromNew, "a.*", "a.**", "*.b")
	s.pub("a.b", "1")
	s.pub("c.d", "other")
	s.pub("a", "2")
	expect(t, sub, "1", "2")
}

func TestPatternsChangeOnASubscriberThatIsBehind(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	sub := s.sub(message.FromNew, "a", "gone")
	s.pub("a", "a1")
	s.pub("b", "too early")
	s.pub("gone", "unwanted")
	s.pub("c", "c1", "c2")
	s.pub("a", "a2")
	must(t, sub.SetPatterns([]string{"a", "b"}, message.Start{}))
	s.pub("b", "b1")
	expect(t, sub, "a1", "a2", "b1")

	must(t, sub.SetPatterns([]string{"a", "b", "*"}, message.Start{From: message.FromRetained}))
	must(t, sub.Known(context.Background()))
	s.pub("c", "c3", "c4")
	expect(t, sub, "c2", "unwanted", "c3", "c4")
}

func TestStarts(t *testing.T) {
	t.Parallel()
	s := newSite(t, "topics: [{match: b.**}]")
	s.pub("a", "a1", "a2")
	s.pub("b.x", "b1")
	old := time.Now()
	until(t, "they have aged", func() bool { return time.Since(old) > 2*time.Second })
	s.pub("b.x", "b2")
	recent, err := s.Subscribe([]string{"**"}, message.Start{From: message.FromTime, Ago: time.Since(old) - time.Second})
	must(t, err)
	defer recent.Close()
	expect(t, recent, "b2")
	s.restart()
	expect(t, s.sub(message.FromRetained, "**"), "a2", "b2")
	expect(t, s.sub(message.FromFirst, "a"), "a1", "a2")
	expect(t, s.sub(message.FromNew, "**"))
}

func TestHistoryJoinsLiveTraffic(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	want := numbered(3000)
	s.pub("a", want[:1000]...)
	published := make(chan error)
	go func() {
		var err error
		for _, body := range want[1000:] {
			err = errors.Join(err, s.publish(message.Header{Topic: "a"}, []byte(body), nil))
		}
		published <- errors.Join(err, s.unit.Sync(context.Background()))
	}()
	sub, member := s.sub(message.FromFirst, "a"), s.join("g", message.FromFirst, "a")
	must(t, errors.Join(sub.Known(context.Background()), <-published))
	expect(t, sub, want...)
	expect(t, member, want...)
}

func TestRetainedAcrossManyTopics(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	var want []string
	for i := range 800 {
		topic := fmt.Sprintf("%c.%04d", 'a'+i%3, i)
		must(t, s.publish(message.Header{Topic: topic}, []byte("old"), nil))
		must(t, s.publish(message.Header{Topic: topic, Transient: i%2 == 0}, []byte(topic), nil))
		if i%3 != 1 {
			want = append(want, topic)
		}
	}
	s.pub("b", "other")
	slices.Sort(want)
	expect(t, s.sub(message.FromRetained, "c.*", "a.**", "a.0003"), want...)
}

func TestPrioritiesLifetimesAndDelays(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	sub := s.sub(message.FromNew, "a")
	must(t, s.try(message.Header{Topic: "a", TTL: time.Millisecond}, "expired"))
	must(t, s.try(message.Header{Topic: "a", Priority: 1}, "low"))
	must(t, s.try(message.Header{Topic: "a", Priority: 9}, "high"))
	until(t, "the lifetime has ended", func() bool { return s.held(logOf("**")).Messages == 2 })
	expect(t, sub, "high", "low")

	began := time.Now()
	must(t, s.try(message.Header{Topic: "a", Delay: 300 * time.Millisecond}, "late"))
	if batch := next(t, sub); string(batch.Deliveries[0].Record.Body()) != "late" || time.Since(began) < 300*time.Millisecond {
		t.Fatalf("after %s came %q", time.Since(began), batch.Deliveries[0].Record.Body())
	}
}

func TestSubscriptionLimits(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	many := make([]string, interest.MaxPatterns+1)
	for i := range many {
		many[i] = fmt.Sprint("t", i)
	}
	for _, patterns := range [][]string{{"a..b"}, {"a*"}, many} {
		if _, err := s.Subscribe(patterns, message.Start{}); !errors.Is(err, fault.Invalid) {
			t.Errorf("%.20q: %v", patterns[0], err)
		}
	}
	sub := s.sub(message.FromNew, many[1:]...)
	sub.Close()
	if _, err := sub.Next(context.Background()); !errors.Is(err, fault.Closed) {
		t.Fatalf("after Close: %v", err)
	}
	s.pub("t1", "1")
	if rows, err := s.logs.Topics(t.Context(), admin.TopicSearch{}); err != nil || rows[0].Subscribers > 0 {
		t.Fatalf("its patterns are left: %+v, %v", rows, err)
	}
}

func TestAStartByTimeDoesNotDriftWhileTheDiskIsSlow(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	began := time.Now()
	s.pub("a", "1")
	const margin = 2 * time.Second
	held := make(chan struct{})
	must(t, s.unit.Update(func(*queue.Tx) error { return nil }, func(error) {
		close(held)
		time.Sleep(margin + margin/4) // on the committer
	}))
	<-held
	sub, err := s.Subscribe([]string{"a"}, message.Start{From: message.FromTime, Ago: time.Since(began) + margin})
	must(t, err)
	defer sub.Close()
	expect(t, sub, "1")
}

func TestAPublicationWakesOnlyItsReaders(t *testing.T) {
	t.Parallel()
	s, signal := newSite(t, ""), wake.New()
	wanted, other := s.sub(message.FromNew, "a"), topiclog.NewPlainReader(signal)
	s.table.Replace(other, []string{"b.**"}, nil)
	s.pub("a", "1")
	expect(t, wanted, "1")
	if len(signal) > 0 || other.Behind() {
		t.Fatal("an unrelated reader was woken")
	}
}
