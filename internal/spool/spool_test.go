package spool

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/zeebo/blake3"
	"go.uber.org/goleak"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/ranges"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func unreferenced(message.Hash) bool { return false }

func open(t testing.TB, dir string, referenced func(message.Hash) bool) *Spool {
	s, err := Open(dir, referenced)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func write(t *testing.T, s *Spool, owner, content string, offset int64) *Part {
	t.Helper()
	p, err := s.Part(owner, "name")
	must(t, err)
	_, err = p.WriteAt([]byte(content), offset)
	must(t, err)
	return p
}

func add(t *testing.T, s *Spool, content string) *Pin {
	t.Helper()
	pin, err := write(t, s, Client, content, 0).Finish(int64(len(content)), message.Hash{})
	must(t, err)
	return pin
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func awaitRemoval(t *testing.T, path string) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); exists(path); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s is still there", path)
		}
	}
}

// settle returns once the spool has considered every body that was released before.
func settle(t *testing.T, s *Spool) {
	for range 2 {
		pin := add(t, s, "passing")
		pin.Release()
		awaitRemoval(t, s.Path(pin.Hash))
	}
}

func TestPartResumesInAnyOrder(t *testing.T) {
	s := open(t, t.TempDir(), unreferenced)
	p := write(t, s, "shop", "world", 6)
	if _, err := s.Part("shop", "name"); !errors.Is(err, ErrBusy) {
		t.Fatalf("a second Part = %v", err)
	}
	p.Suspend()
	p = write(t, s, "shop", "hello ", 0)
	if have := p.Have(); !slices.Equal(have, ranges.Set{{Start: 0, End: 11}}) {
		t.Fatalf("the part has %v", have)
	}
	pin, err := p.Finish(11, blake3.Sum256([]byte("hello world")))
	must(t, err)
	f, err := s.Open(pin.Hash, pin.Size, true)
	must(t, err)
	defer f.Close()
	if content, err := io.ReadAll(f); string(content) != "hello world" {
		t.Fatalf("read %q, %v", content, err)
	}
}

func TestFinishRefusesAndLeavesNothing(t *testing.T) {
	s := open(t, t.TempDir(), unreferenced)
	if _, err := write(t, s, Client, "abc", 0).Finish(3, message.Hash{1}); !errors.Is(err, ErrMismatch) {
		t.Errorf("a wrong hash: %v", err)
	}
	if _, err := write(t, s, Client, "abc", 1).Finish(4, message.Hash{}); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a gap: %v", err)
	}
	write(t, s, "shop", "abc", 0).Suspend()
	s.DropParts("shop")
	if left, err := os.ReadDir(s.parts); len(left) > 0 || err != nil {
		t.Fatalf("%v are left, %v", left, err)
	}
}

func TestAbandonedUploadsGoSoonerThanPartsFromPeers(t *testing.T) {
	s := open(t, t.TempDir(), unreferenced)
	upload, fromPeer := write(t, s, Client, "a", 0), write(t, s, "shop", "a", 0)
	for _, p := range []*Part{upload, fromPeer} {
		p.Suspend()
		must(t, os.Chtimes(p.path(), time.Time{}, time.Now().Add(-2*KeepUpload)))
	}
	s.sweepParts()
	if exists(upload.path()) || !exists(fromPeer.path()) {
		t.Fatalf("the upload is kept: %v; the peer's part is kept: %v", exists(upload.path()), exists(fromPeer.path()))
	}
}

func TestBodyStaysWhilePinnedReferencedOrFrozen(t *testing.T) {
	kept := message.Hash(blake3.Sum256([]byte("referenced")))
	s := open(t, t.TempDir(), func(hash message.Hash) bool { return hash == kept })
	add(t, s, "referenced").Release()
	first := add(t, s, "pinned")
	second := s.Pin(first.Hash)
	first.Release()
	first.Release()
	settle(t, s)
	thaw := s.Freeze()
	second.Release()
	s.Pin(kept).Release()
	if !exists(s.Path(kept)) || !exists(s.Path(first.Hash)) {
		t.Fatal("a body went too soon")
	}
	thaw()
	awaitRemoval(t, s.Path(first.Hash))
}

// The unit may pin a body, under its own lock, at the very moment when the spool asks about it.
func TestPinDuringTheQuestionKeepsTheBody(t *testing.T) {
	hash := message.Hash(blake3.Sum256([]byte("body")))
	var s *Spool
	var once sync.Once
	pinned := make(chan *Pin, 1)
	s = open(t, t.TempDir(), func(asked message.Hash) bool {
		if asked == hash {
			once.Do(func() { pinned <- s.Pin(hash) })
		}
		return false
	})
	add(t, s, "body").Release()
	pin := <-pinned
	settle(t, s)
	if !exists(s.Path(hash)) {
		t.Fatal("a pinned body was removed")
	}
	pin.Release()
	awaitRemoval(t, s.Path(hash))
}

func TestStartRemovesStrayBodies(t *testing.T) {
	dir := t.TempDir()
	pin := add(t, open(t, dir, unreferenced), "stray")
	awaitRemoval(t, open(t, dir, unreferenced).Path(pin.Hash))
}

// Whatever the record of its ranges holds, a part claims no bytes beyond its file.
func FuzzRangesRecord(f *testing.F) {
	f.Add([]byte{})
	f.Add(ranges.Set{{Start: 0, End: 99}}.Append(make([]byte, 4)))
	s := open(f, f.TempDir(), unreferenced)
	f.Fuzz(func(t *testing.T, record []byte) {
		p, err := s.Part(Client, "name")
		must(t, err)
		defer p.Discard()
		must(t, errors.Join(os.WriteFile(p.path(), bytes.Repeat([]byte{1}, 10), 0o600), os.WriteFile(p.path()+rangesSuffix, record, 0o600)))
		if have := p.readRanges(); have.End() > 10 {
			t.Fatalf("the part claims %v", have)
		}
	})
}
