package load

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// pipe is a queue system that passes each message through a fault.
type pipe struct {
	bodies chan []byte
	fault  func(n int, body []byte) [][]byte
	sent   int
}

func (p *pipe) Send(_ context.Context, body []byte) error {
	for _, body := range p.fault(p.sent, slices.Clone(body)) {
		p.bodies <- body
	}
	p.sent++
	return nil
}

func (p *pipe) Next(ctx context.Context) ([]byte, error) {
	select {
	case body := <-p.bodies:
		return body, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (p *pipe) Ack() error                  { return nil }
func (p *pipe) Flush(context.Context) error { return nil }

func TestEveryFaultIsNoticed(t *testing.T) {
	earlier := NewStream(100).body(nil, 0, 7)
	for name, c := range map[string]struct {
		at    int
		fault func([]byte) [][]byte
		want  string
	}{
		"leftover":  {3, func(b []byte) [][]byte { return [][]byte{earlier, b} }, ""},
		"lost":      {3, func([]byte) [][]byte { return nil }, "message 4 arrived where 3 was due"},
		"last lost": {9, func([]byte) [][]byte { return nil }, ErrStalled.Error()},
		"repeated":  {3, func(b []byte) [][]byte { return [][]byte{b, b} }, "message 3 arrived where 4 was due"},
		"changed":   {3, func(b []byte) [][]byte { b[99]++; return [][]byte{b} }, "message 3 arrived changed"},
		"cut short": {3, func(b []byte) [][]byte { return [][]byte{b[:99]} }, "message 3 arrived changed"},
		"foreign":   {3, func(b []byte) [][]byte { return [][]byte{[]byte("an order"), b} }, ErrForeign.Error()},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := &pipe{bodies: make(chan []byte, 20), fault: func(n int, body []byte) [][]byte {
				if n == c.at {
					return c.fault(body)
				}
				return [][]byte{body}
			}}
			s := NewStream(100)
			ctx, stop := s.Watch(t.Context(), time.Minute)
			defer stop()
			_, err := s.Throughput(ctx, []Producer{p}, []Consumer{p}, 10)
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: got %v, want %q", name, err, c.want)
			}
		})
	}
}

func TestLatencyIsFromPutToArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := func() *pipe {
			return &pipe{bodies: make(chan []byte, 1), fault: func(n int, body []byte) [][]byte {
				time.Sleep(time.Duration(n+1) * time.Millisecond)
				return [][]byte{body}
			}}
		}
		p, q, done := slow(), slow(), make(chan struct{})
		single, err := NewStream(MinSize).OneAtATime(t.Context(), p, p, 100)
		time.AfterFunc(100500*time.Millisecond, func() { close(done) })
		paced, pacedErr := NewStream(MinSize).Paced(t.Context(), q, q, time.Second, done)
		if err := errors.Join(err, pacedErr); err != nil {
			t.Fatal(err)
		}
		for _, times := range []Latencies{single, paced} {
			if times.Percentile(50) != 50*time.Millisecond || times.Percentile(99) != 99*time.Millisecond {
				t.Errorf("got %v, want 1 ms to 100 ms", times)
			}
		}
	})
}
