package client_test

import (
	"io"
	"sync"
	"testing"

	"github.com/postroad-mq/postroad/client"
)

// BenchmarkPipeline passes 1 KiB messages from a producer through one node to an acknowledging consumer.
func BenchmarkPipeline(b *testing.B) {
	ctx, n := testContext(b), startNode(b, "hq", "")
	producer, consumer := dial(b, n.address, client.Options{}), dial(b, n.address, client.Options{})
	r := must(consumer.OpenReceiver(ctx, "orders", client.ReceiveOptions{Prefetch: 1024}))
	m := client.Message{Queue: "orders", Body: randomBytes(1 << 10)}
	b.ReportAllocs()
	b.ResetTimer()
	var producing sync.WaitGroup
	producing.Go(func() {
		for range b.N {
			check(producer.Send(ctx, m))
		}
		check(producer.Flush(ctx))
	})
	for range b.N {
		must(r.Receive(ctx)).AckAsync()
	}
	check(consumer.Flush(ctx))
	producing.Wait()
	b.StopTimer()
}

// BenchmarkRound puts and receives one message at a time.
func BenchmarkRound(b *testing.B) {
	ctx, n := testContext(b), startNode(b, "hq", "")
	c := dial(b, n.address, client.Options{})
	r := must(c.OpenReceiver(ctx, "orders", client.ReceiveOptions{}))
	m := client.Message{Queue: "orders", Body: randomBytes(1 << 10)}
	for b.Loop() {
		must(c.Put(ctx, m))
		must(r.Receive(ctx)).AckAsync()
	}
}

func BenchmarkFile(b *testing.B) {
	const size = 256 << 20
	ctx, n := testContext(b), startNode(b, "hq", "")
	c := dial(b, n.address, client.Options{})
	m := client.Message{Queue: "orders", File: writeFile(b, "f", randomBytes(size))}
	b.Run("upload", func(b *testing.B) {
		b.SetBytes(size)
		for b.Loop() {
			must(c.Put(ctx, m))
		}
	})
	must(c.Put(ctx, m))
	d := receiveOne(ctx, c, "orders")
	b.Run("download", func(b *testing.B) {
		b.SetBytes(size)
		for b.Loop() {
			must(io.Copy(io.Discard, must(d.Open(ctx))))
		}
	})
}
