package spool

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/postroad-mq/postroad/internal/durable"
)

// followEvery is how often a follower looks whether its bytes have come.
const followEvery = 50 * time.Millisecond

var errUnfinished = errors.New("the part ended without becoming a body")

// A Follower reads a part while it arrives. What it reads is unchecked until Wait has returned nil.
type Follower struct {
	part *Part
	file *os.File
}

// Follow returns a follower of a part, or nil if that is not open.
func (s *Spool) Follow(owner, name string) *Follower {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.active[partName(owner, name)]
	if p == nil {
		return nil
	}
	file, err := durable.Open(p.path())
	if err != nil {
		return nil // it has just ended
	}
	return &Follower{p, file}
}

// ReadAt fills b, once the part has every byte up to its end.
func (f *Follower) ReadAt(ctx context.Context, b []byte, offset int64) error {
	for ended := false; f.part.Have().Prefix() < offset+int64(len(b)); {
		if ended {
			return errUnfinished
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-f.part.ended:
			ended = true
		case <-time.After(followEvery):
		}
	}
	_, err := f.file.ReadAt(b, offset)
	return err
}

// Uncache says that no one is likely to read the bytes below end again. The system can then use their memory for the
// rest of the body.
func (f *Follower) Uncache(end int64) { durable.UncacheStart(f.file, min(end, f.part.hashed.Load())) }

// Wait returns nil once the part has matched its hash and become a body.
func (f *Follower) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-f.part.ended:
	}
	if !f.Finished() {
		return errUnfinished
	}
	return nil
}

// Prefix returns how many bytes at the start of the part have arrived.
func (f *Follower) Prefix() int64 { return f.part.Have().Prefix() }

// Ended is closed when the part has ended, whether or not it has become a body.
func (f *Follower) Ended() <-chan struct{} { return f.part.ended }

// Finished reports whether the part has become a body.
func (f *Follower) Finished() bool { return f.part.finished.Load() }

// Discarded reports whether the part has ended as neither a body nor one that can be resumed.
func (f *Follower) Discarded() bool {
	select {
	case <-f.part.ended:
		return !f.Finished() && !f.part.kept.Load()
	default:
		return false
	}
}

// Close ends the reading.
func (f *Follower) Close() { _ = f.file.Close() } // it was only read
