package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
)

var testNode = Node{Memory: memory.NewBudget(memory.NodeBytes), Log: slog.Default()}

func TestLimitsOnTime(t *testing.T) {
	greeted := func(read func(*Conn) error) func(*Conn) error {
		return func(c *Conn) error { c.greeting.Stop(); return read(c) }
	}
	for name, c := range map[string]struct {
		read  func(*Conn) error
		after time.Duration
		want  error
	}{
		"no login":     {func(c *Conn) error { return c.Await(0) }, GreetingTime, errNoGreeting},
		"no heartbeat": {greeted(func(c *Conn) error { return c.Await(time.Hour) }), time.Hour, errSilent},
		"half a frame": {greeted(func(c *Conn) error { _, err := c.In.ReadByte(); return err }), FrameSilence, errSilent},
		"not reading":  {greeted(func(c *Conn) error { return c.Send([]byte("frame")) }), StallTime, errStalled},
	} {
		synctest.Test(t, func(t *testing.T) {
			ours, theirs := net.Pipe()
			defer theirs.Close()
			conn, start := testNode.NewConn(t.Context(), ours, "", nil), time.Now()
			err := conn.Run(func() error { return c.read(conn) }, func(*bufio.Writer, error) error { return nil })
			if took := time.Since(start); !errors.Is(err, c.want) || took < c.after || took > c.after+lingerTime {
				t.Errorf("%s: ended after %s with %v", name, took, err)
			}
		})
	}
}

func TestAnswersKeepTheOrderOfRequests(t *testing.T) {
	ours, theirs := net.Pipe()
	c := testNode.NewConn(t.Context(), ours, "", nil)
	go func() {
		_ = c.Run(func() error {
			first := c.Expect(func(error) error { return c.Send([]byte("first ")) })
			c.Expect(func(error) error { return c.Send([]byte("second")) })(nil)
			first(nil)
			return io.EOF
		}, nil)
	}()
	if got, err := io.ReadAll(theirs); string(got) != "first second" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func FuzzReadUntil(f *testing.F) {
	f.Add([]byte("a line\nrest"), uint8(6))
	f.Add([]byte("a line that is longer than the buffer\n"), uint8(20))
	f.Fuzz(func(t *testing.T, data []byte, limit uint8) {
		in := NewReader(t.Context(), iotest.OneByteReader(bytes.NewReader(data)), testNode.Memory.Open(nil))
		got, err := in.ReadUntil('\n', int(limit))
		rest, _ := io.ReadAll(in)
		want, wantRest, found := bytes.Cut(data, []byte("\n"))
		right := err == nil && bytes.Equal(got, want) && bytes.Equal(rest, wantRest)
		if len(want) > int(limit) {
			right = errors.Is(err, ErrLong)
		} else if !found {
			right = errors.Is(err, io.EOF)
		}
		if !right {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}
