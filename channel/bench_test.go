package channel

import (
	"testing"

	"github.com/postroad-mq/postroad/internal/message"
)

func eachTransport(b *testing.B, run func(b *testing.B, shop, hq *site)) {
	for _, transport := range []string{"quic", "tcp"} {
		b.Run(transport, func(b *testing.B) {
			shop, hq := pair(b, "transport: "+transport)
			shop.waitFor(Up, "")
			b.ResetTimer()
			run(b, shop, hq)
			b.StopTimer()
		})
	}
}

// BenchmarkMessages is from a put at one unit to an acknowledging consumer at the other.
func BenchmarkMessages(b *testing.B) {
	noise := random(1, 16<<20)
	eachTransport(b, func(b *testing.B, shop, hq *site) {
		go func() {
			for i := range b.N {
				shop.put("hq", "orders", normal, noise[i%(16<<10)<<10:][:1<<10])
			}
		}()
		hq.take("orders", b.N, func(*message.Entry, []byte) {})
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
	})
}

func BenchmarkLoneMessage(b *testing.B) {
	body := random(1, 1<<10)
	eachTransport(b, func(b *testing.B, shop, hq *site) {
		for range b.N {
			shop.put("hq", "orders", normal, body)
			hq.expect("orders", body)
		}
	})
}

// BenchmarkBody is from one spool to the other.
func BenchmarkBody(b *testing.B) {
	body := random(1, 256<<20)
	eachTransport(b, func(b *testing.B, shop, hq *site) {
		b.SetBytes(int64(len(body)))
		for i := range b.N {
			b.StopTimer()
			body[0], body[1] = byte(i), byte(i>>8)
			shop.put("hq", "files", normal, body)
			b.StartTimer()
			shop.waitSent("hq")
		}
	})
}
