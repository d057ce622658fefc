package topics

import (
	"fmt"
	"testing"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

// BenchmarkPublish compares one topic with 100,000 topics beside 10,000 subscriptions that match none of them.
func BenchmarkPublish(b *testing.B) {
	for _, size := range []int{100, 1024} {
		for _, many := range []struct{ topics, subscriptions int }{{1, 0}, {100_000, 10_000}} {
			b.Run(fmt.Sprintf("bytes=%d/topics=%d", size, many.topics), func(b *testing.B) {
				network := rig.New(b, oneBroker)
				network.Start("hq")
				hq, ctx := network.Node("hq"), b.Context()
				var c *client.Client
				for i := range many.subscriptions {
					if i%1000 == 0 {
						c = hq.Dial()
					}
					_, err := c.Subscribe(ctx, []string{fmt.Sprintf("prices.other%d.*", i)}, client.SubscribeOptions{})
					rig.Must(b, err)
				}
				topics, body, publisher := rig.Numbered("prices.t", many.topics), make([]byte, size), hq.Dial()
				b.ResetTimer()
				for i := range b.N {
					if err := publisher.Send(ctx, client.Message{Topic: topics[i%len(topics)], Body: body}); err != nil {
						b.Fatal(err)
					}
				}
				rig.Must(b, publisher.Flush(ctx))
				b.StopTimer()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "publications/s")
			})
		}
	}
}
