package queue

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
)

var backlog = flag.Int("backlog", 1_000_000, "messages in BenchmarkBacklog")

// pour puts n messages, 50 in each Update and with up to 1,000 unconfirmed.
func (r *rig) pour(n, size int, header func(i int) message.Header) {
	const run = 50
	body, window, q := make([]byte, size), make(chan struct{}, 1000/run), r.queue(orders)
	_, _ = rand.Read(body)
	var e message.Entry
	for i := 0; i < n; i += run {
		window <- struct{}{}
		r.must(r.Update(func(tx *Tx) (err error) {
			for j := i; j < min(i+run, n) && err == nil; j++ {
				h := header(j)
				h.ID, h.Origin, h.Size = r.ids.Next(), "hq", int64(size)
				e.Record, _ = message.Append(e.Record[:0], &h, body)
				err = tx.Admit(q, LoadOf(&h, len(e.Record)), StepPut)
				if err == nil {
					tx.Append(q, &e, &h)
				}
			}
			return err
		}, func(error) { <-window }))
	}
	r.must(r.Sync(context.Background()))
}

// swallow acknowledges n messages, with up to 1,000 leased.
func (r *rig) swallow(n int) {
	c := r.consume(orders, message.Selector{})
	defer c.Close()
	var tags []uint64
	for c.Grant(1000); n > 0; n -= len(tags) {
		batch, err := c.Next(context.Background())
		r.must(err)
		tags = tags[:0]
		for _, d := range batch.Deliveries {
			tags = append(tags, d.Tag)
		}
		c.Settle(tags, message.Ack, "", func(error) {})
		c.Grant(len(tags))
	}
}

func plainHeader(int) message.Header { return message.Header{} }

// procFigure returns a number from a file of /proc/self, or 0 where there is none.
func procFigure(file, name string) float64 {
	text, _ := os.ReadFile("/proc/self/" + file)
	_, rest, _ := strings.Cut(string(text), name+":")
	n, _ := strconv.ParseFloat(strings.Fields(rest + " 0")[0], 64)
	return n
}

// reportCost returns a function that reports the processor time and the disk writes since, for each of n operations.
func reportCost(b *testing.B, n int) func() {
	cpu := func() float64 {
		text, _ := os.ReadFile("/proc/self/stat")
		var user, system float64
		if fields := strings.Fields(string(text)); len(fields) > 14 {
			_, _ = fmt.Sscan(fields[13]+" "+fields[14], &user, &system)
		}
		return (user + system) * 1e7
	}
	ns, written := cpu(), procFigure("io", "write_bytes")
	b.ResetTimer()
	return func() {
		b.StopTimer()
		b.ReportMetric((cpu()-ns)/float64(n), "cpu-ns/op")
		b.ReportMetric((procFigure("io", "write_bytes")-written)/float64(n), "disk-B/op")
	}
}

func BenchmarkPut(b *testing.B) {
	r := newRig(b)
	defer reportCost(b, b.N)()
	r.pour(b.N, 1024, plainHeader)
}

func BenchmarkPutAndAck(b *testing.B) {
	r := newRig(b)
	defer reportCost(b, b.N)()
	done := make(chan struct{})
	go func() { defer close(done); r.swallow(b.N) }()
	r.pour(b.N, 1024, plainHeader)
	<-done
}

func BenchmarkLonePut(b *testing.B) {
	for _, size := range []int{1024, 4096} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			r := newRig(b)
			body := make([]byte, size)
			defer reportCost(b, b.N)()
			for range b.N {
				r.must(r.fill(orders, 1, message.Header{}, body))
			}
		})
	}
}

// Run one of these at a time, with -benchtime 1x, since the peak is that of the process.
func BenchmarkBacklog(b *testing.B) {
	for name, header := range map[string]func(int) message.Header{
		"plain": plainHeader,
		"keyed": func(i int) message.Header { return message.Header{Key: strconv.Itoa(i)} },
		"delayed": func(i int) message.Header {
			return message.Header{Delay: time.Hour + time.Duration(i*7919%3600)*time.Second}
		},
	} {
		b.Run(name, func(b *testing.B) {
			r := newRig(b)
			timed := func(f func()) float64 { began := time.Now(); f(); return time.Since(began).Seconds() }
			b.ReportMetric(float64(*backlog)/timed(func() { r.pour(*backlog, 100, header) }), "puts/s")
			b.ReportMetric(procFigure("status", "VmHWM")/1024, "filled-MiB")
			b.ReportMetric(timed(r.crash), "reopen-s")
			b.ReportMetric(float64(*backlog)/timed(func() { r.advance(3 * time.Hour); r.swallow(*backlog) }), "acks/s")
			b.ReportMetric(procFigure("status", "VmHWM")/1024, "peak-MiB")
		})
	}
}

func BenchmarkIdle(b *testing.B) {
	r := newRig(b)
	r.put(orders, message.Header{})
	defer reportCost(b, b.N)()
	time.Sleep(time.Duration(b.N) * time.Second)
	b.ReportMetric(procFigure("status", "VmRSS")/1024, "resident-MiB")
}
