package psbroker

import (
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

const latestOnly = "topics: [{match: '**', latest_only: true}]"

func (s *site) pubFile(topic, name, body string) {
	s.t.Helper()
	must(s.t, s.try(message.Header{Topic: topic, Kind: message.File, Path: name}, body))
}

func TestOnlyTheNewestOfEachTopicAndFileNameWaits(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops+latestOnly)
	s.wants("east", "*")
	s.join("g", message.FromNew, "*").Close()
	s.pubFile("a", "prices.csv", "prices 1")
	s.pubFile("a", "stock.csv", "stock 1")
	s.pubFile("b", "prices.csv", "other topic")
	s.restart()
	s.pubFile("a", "prices.csv", "prices 2")
	s.pub("c", numbered(300)...)
	s.pub("c", "last")
	want := []string{"stock 1", "other topic", "prices 2", "last"}
	if owed, lag := s.owed("east"), s.consumers()[0].Lag; owed != 4 || lag != 4 {
		t.Fatalf("east is owed %d, and the lag is %d", owed, lag)
	}
	s.expectShare("east", want...)
	expect(t, s.join("g", message.FromNew, "*"), want...)
}

func TestASupersededCopyGoesUnlessItIsOnItsWay(t *testing.T) {
	t.Parallel()
	s := newSite(t, twoShops+latestOnly)
	shops := []string{"east", "west"}
	for _, shop := range shops {
		s.wants(shop, "a")
		s.connect(shop, true)
	}
	s.pub("a", "1")
	until(t, "both are sending it", func() bool {
		sending := 0
		for _, f := range s.unit.Flows() {
			f.Resume(nil)
			f.ReadWhile(func(queue.Outgoing) bool { sending++; return true })
		}
		return sending == 2
	})
	s.connect("west", false)
	s.pub("a", "2")
	s.logs.Settle()
	s.expectShare("east", "1", "2")
	s.expectShare("west", "2")
}

func TestAnOvertakenPublicationSupersedesNothing(t *testing.T) {
	t.Parallel()
	s, at := newSite(t, twoShops+latestOnly), time.Now()
	s.join("g", message.FromNew, "a").Close()
	must(t, s.arrives("east", from("east", at, 2)...))
	must(t, s.arrives("east", from("east", at.Add(-time.Second), 1)...))
	s.logs.Settle()
	expect(t, s.join("g", message.FromNew, "a"), "2")
	expect(t, s.sub(message.FromRetained, "a"), "2")
}
