// Package load sends numbered random messages through a queue system, checks every byte that arrives, and times it.
// `postroad bench` and the project's benchmarks share it.
package load

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
)

// A body is the magic, the stream's id, the producer's number, the message's number, and then random bytes.
const (
	magic = "PRBENCH1"
	// MinSize and MaxSize bound a body.
	MinSize = len(magic) + 8 + 4 + 4
	MaxSize = 16 << 20
	// poolBytes is the most random data that is sent before it repeats: further back than a compressor looks.
	poolBytes = 16 << 20
)

// ErrForeign means that a message arrived which no stream sent. It has not been acknowledged.
var ErrForeign = errors.New("the queue holds a message that is not the benchmark's")

// A Producer sends messages in order. Send does not retain the body, and Flush waits for every confirmation.
type Producer interface {
	Send(ctx context.Context, body []byte) error
	Flush(ctx context.Context) error
}

// A Consumer receives messages. Ack acknowledges the latest one, and Flush waits until that is confirmed.
type Consumer interface {
	Next(ctx context.Context) ([]byte, error)
	Ack() error
	Flush(ctx context.Context) error
}

// A Stream is a set of messages whose every byte the receiver can tell from their numbers.
type Stream struct {
	size     int
	prefix   []byte
	pool     []byte
	progress atomic.Int64
}

// NewStream returns a stream of messages of one size, from MinSize to MaxSize.
func NewStream(size int) *Stream {
	s := &Stream{size: size, prefix: []byte(magic + rand.Text()[:8]), pool: make([]byte, poolBytes+size)}
	rand.Read(s.pool)
	return s
}

// Ours reports whether a body belongs to any stream.
func Ours(body []byte) bool { return len(body) >= MinSize && bytes.HasPrefix(body, []byte(magic)) }

func (s *Stream) filler(producer, n int) []byte {
	at := (int64(n)*int64(s.size) + int64(producer)*(poolBytes/67)) % poolBytes
	return s.pool[at:][:s.size-MinSize]
}

func (s *Stream) body(buf []byte, producer, n int) []byte {
	buf = append(buf[:0], s.prefix...)
	buf = binary.BigEndian.AppendUint32(buf, uint32(producer))
	buf = binary.BigEndian.AppendUint32(buf, uint32(n))
	return append(buf, s.filler(producer, n)...)
}

// Produce sends count messages as the producer with a number from 0, and waits until they are confirmed.
func (s *Stream) Produce(ctx context.Context, p Producer, producer, count int) error {
	var buf []byte
	for n := range count {
		buf = s.body(buf, producer, n)
		if err := p.Send(ctx, buf); err != nil {
			return err
		}
	}
	return p.Flush(ctx)
}

// Consume receives and acknowledges count messages of each producer. They must come once, in order and intact.
func (s *Stream) Consume(ctx context.Context, c Consumer, producers, count int) error {
	next := make([]int, producers)
	for range producers * count {
		if err := s.take(ctx, c, next); err != nil {
			return err
		}
	}
	return c.Flush(ctx)
}

// take receives one message, given the number that is due from each producer. It drops what earlier streams left.
func (s *Stream) take(ctx context.Context, c Consumer, next []int) error {
	for {
		body, err := c.Next(ctx)
		if err != nil {
			return err
		}
		if !Ours(body) {
			return ErrForeign
		}
		s.progress.Add(1)
		if err := c.Ack(); err != nil {
			return err
		}
		if rest, ok := bytes.CutPrefix(body, s.prefix); ok {
			return s.check(int(binary.BigEndian.Uint32(rest)), int(binary.BigEndian.Uint32(rest[4:])), rest[8:], next)
		}
	}
}

func (s *Stream) check(producer, n int, filler []byte, next []int) error {
	switch {
	case producer < 0 || producer >= len(next):
		return fmt.Errorf("a message arrived from producer %d, and there are %d", producer, len(next))
	case n != next[producer]:
		return fmt.Errorf("message %d arrived where %d was due; is another consumer reading the queue?", n, next[producer])
	case !bytes.Equal(filler, s.filler(producer, n)):
		return fmt.Errorf("message %d arrived changed", n)
	}
	next[producer]++
	return nil
}
