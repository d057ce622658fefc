package psbroker

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// publishAll publishes b.N bodies of 1 KiB on the topics in turn, with 1,000 unconfirmed.
func publishAll(b *testing.B, s *site, topics []string) {
	body, window := make([]byte, 1024), make(chan struct{}, 1000)
	confirmed := func(error) { <-window }
	for i := range b.N {
		window <- struct{}{}
		if err := s.publish(message.Header{Topic: topics[i%len(topics)]}, body, confirmed); err != nil {
			b.Fatal(err)
		}
	}
	must(b, s.unit.Sync(context.Background()))
}

func BenchmarkPublish(b *testing.B) {
	for _, size := range []struct{ topics, subscriptions int }{{1, 1}, {100_000, 10_000}} {
		for _, limit := range []string{"1GiB", "128MiB", "32MiB"} { // the smaller logs are being trimmed all the time
			b.Run(fmt.Sprintf("topics=%d/subscriptions=%d/log=%s", size.topics, size.subscriptions, limit), func(b *testing.B) {
				s := newSite(b, "topics: [{match: '**', max_bytes: "+limit+"}]")
				topics := make([]string, size.topics)
				for i := range topics {
					topics[i] = fmt.Sprintf("prices.%d.%d", i%100, i)
				}
				for i := range size.subscriptions {
					s.sub(message.FromNew, fmt.Sprintf("prices.%d.other%d.*", i%100, i))
				}
				b.ResetTimer()
				publishAll(b, s, topics)
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "publications/s")
			})
		}
	}
}

func BenchmarkFanOut(b *testing.B) {
	const subscribers = 100
	s := newSite(b, "")
	var reading sync.WaitGroup
	for range subscribers {
		sub := s.sub(message.FromNew, "prices.*")
		sub.Grant(queue.MaxPrefetch)
		reading.Go(func() {
			for got := 0; got < b.N; {
				batch, err := sub.Next(b.Context())
				if err != nil || batch.Missed > 0 {
					b.Errorf("missed %d: %v", batch.Missed, err)
					return
				}
				got += len(batch.Deliveries)
				sub.Grant(len(batch.Deliveries))
			}
		})
	}
	b.ResetTimer()
	publishAll(b, s, []string{"prices.tea"})
	reading.Wait()
	b.ReportMetric(float64(b.N*subscribers)/b.Elapsed().Seconds(), "deliveries/s")
}
