package psbroker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

const small = "topics: [{match: '**', max_bytes: 64KiB}]"

func TestAgeLeavesEachTopicsLatest(t *testing.T) {
	t.Parallel()
	s := newSite(t, "topics: [{match: '**', retain: 0}]")
	kept := queue.Name{Kind: queue.Topic, Queue: "**", Via: "kept"}
	s.join("g", message.FromNew, "b").Close()
	s.pub("a", "a1", "a2")
	s.pub("b", "b1", "b2")
	s.pub("c", "c1")
	until(t, "only what the group needs is in the log", func() bool { return s.held(logOf("**")).Messages == 2 })
	s.restart()
	expect(t, s.sub(message.FromFirst, "*"), "a2", "b1", "b2", "c1")
	expect(t, s.join("g", message.FromNew, "b"), "b1", "b2")
	s.pub("a", "a3")
	expect(t, s.sub(message.FromRetained, "*"), "a3", "b2", "c1")
	until(t, "one is kept for each topic", func() bool { return s.held(logOf("**")).Messages == 0 && s.held(kept).Messages == 3 })
	expect(t, s.sub(message.FromFirst, "*"), "b2", "c1", "a3")
}

func TestAnOvertakenSubscriberIsToldHowManyItMissed(t *testing.T) {
	t.Parallel()
	s := newSite(t, small)
	sub, all := s.sub(message.FromNew, "a", "a.**"), numbered(500)
	s.pub("b", all...)
	s.pub("a", all...)
	until(t, "the log is trimmed", func() bool { return s.held(logOf("**")).Bytes <= 64<<10 })
	if got, missed := drain(t, sub); len(got) != 64 || missed != 500-64 || !slices.Equal(got, all[missed:]) {
		t.Fatalf("got %d and missed %d", len(got), missed)
	}
}

func TestHistoryThatIsOvertakenIsCounted(t *testing.T) {
	t.Parallel()
	s := newSite(t, "topics: [{match: '**', max_bytes: 1MiB}]")
	s.pub("a", numbered(1000)...)
	sub := s.sub(message.FromFirst, "a")
	must(t, sub.Known(context.Background()))
	s.pub("b", numbered(1100)...)
	until(t, "the log is trimmed", func() bool { return s.held(logOf("**")).Bytes <= 1<<20 })
	if got, missed := drain(t, sub); missed == 0 || int64(len(got))+missed != 1000 {
		t.Fatalf("got %d and missed %d", len(got), missed)
	}
}

func TestAFullLogRefusesOnlyWhatAStuckGroupWants(t *testing.T) {
	t.Parallel()
	s := newSite(t, small)
	s.join("g", message.FromNew, "a").Close()
	var stored []string
	var err error
	for _, body := range numbered(200) {
		err = s.publish(message.Header{Topic: "a"}, []byte(body), nil)
		if err != nil {
			break
		}
		stored = append(stored, body)
	}
	if !errors.Is(err, fault.Full) || !strings.Contains(err.Error(), "consumer group g") || len(stored) < 64 || len(stored) > 72 {
		t.Fatalf("after %d: %v", len(stored), err)
	}
	s.pub("b", numbered(500)...)
	until(t, "the other topic is trimmed", func() bool { return s.held(logOf("**")).Bytes <= 80<<10 })
	if problems := s.Problems(); len(problems) != 1 || !problems[0].Blocked {
		t.Fatalf("problems: %v", problems)
	}
	if lag := s.consumers()[0].Lag; lag != int64(len(stored)) {
		t.Fatalf("the lag is %d of %d", lag, len(stored))
	}
	expect(t, s.join("g", message.FromNew, "a"), stored...)
	s.pub("a", "again")
	until(t, "the problem is gone", func() bool { return len(s.Problems()) == 0 })
}

func TestDropOldestCountsWhatAGroupLoses(t *testing.T) {
	t.Parallel()
	s := newSite(t, "topics: [{match: '**', max_bytes: 64KiB, when_full: drop_oldest}]")
	s.join("g", message.FromNew, "a").Close()
	all := numbered(300)
	s.pub("a", all...)
	until(t, "an event tells of it", func() bool { return s.said("consumer group g") && s.consumers()[0].Dropped == 300-64 })
	if got, missed := drain(t, s.join("g", message.FromNew, "a")); missed != 300-64 || !slices.Equal(got, all[missed:]) {
		t.Fatalf("got %d and missed %d", len(got), missed)
	}
}

func TestHistoryGivesWayToTheUnitsQuotaAndToMemory(t *testing.T) {
	t.Parallel()
	s := newSite(t, "units: {default: {max_bytes: 1MiB}}")
	for _, transient := range []bool{false, true} {
		for i, body := range numbered(2000) {
			must(t, s.publish(message.Header{Topic: "a", Transient: transient}, []byte(body), nil))
			if i%100 == 0 {
				must(t, s.unit.Sync(context.Background()))
			}
		}
	}
}

func TestLatestPublicationsStopAtTheirShareUntilPurged(t *testing.T) {
	t.Parallel()
	s := newSite(t, "units: {default: {max_bytes: 256KiB}}\ntopics: [{match: '**', max_bytes: 8KiB}]")
	s.join("g", message.FromNew, "needed").Close()
	s.pub("needed", "1")
	var err error
	for i := 0; err == nil; i++ {
		err = s.try(message.Header{Topic: fmt.Sprint("order.", i)}, strings.Repeat("x", 1024))
		until(t, "the log is trimmed", func() bool { return s.held(logOf("**")).Bytes <= 8<<10 })
	}
	if used := s.unit.Status().UsedBytes; !strings.Contains(err.Error(), "topic purge") || used > 160<<10 || len(s.Problems()) != 1 {
		t.Fatalf("at %d bytes: %v; problems: %v", used, err, s.Problems())
	}
	count, err := s.logs.Purge(context.Background(), admin.TopicPattern{Pattern: "**"})
	must(t, err)
	if count.Messages < 64 {
		t.Fatalf("purged %d", count.Messages)
	}
	s.pub("order.new", "2")
	expect(t, s.sub(message.FromRetained, "order.*"), "2")
	expect(t, s.join("g", message.FromNew, "needed"), "1")
}

func TestAPublicationLargerThanTheLog(t *testing.T) {
	t.Parallel()
	if err := newSite(t, small).try(message.Header{Topic: "a"}, strings.Repeat("x", 65<<10)); !errors.Is(err, fault.TooLarge) {
		t.Fatal(err)
	}
}
