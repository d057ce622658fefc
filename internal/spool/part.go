package spool

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/ranges"
)

// How long a part that no one writes to is kept for its sender to come back.
const (
	KeepUpload   = time.Hour
	KeepFromPeer = 7 * 24 * time.Hour
)

const (
	// Client is the owner of uploads. Any other owner is a peer's name.
	Client = ""

	trashName     = "trash"
	rangesSuffix  = ".ranges"
	maxRanges     = 4096                  // separate runs of bytes in one part
	checkpointGap = 25 * time.Millisecond // bounds what a kill costs, and how often the disk is synced
)

// Errors of parts.
var (
	ErrBusy     = errors.New("the part is being written by another transfer")
	ErrMismatch = errors.New("the body does not match its hash")
	errClosed   = errors.New("the part is closed")
)

// A Part is a body that is still arriving, in any order. In the background it syncs what it has, records those
// ranges for a later resume, and hashes as far as it has no gap. It is safe for concurrent use.
//
// End it with one of Finish, Suspend or Discard. Those wait for the disk.
type Part struct {
	spool *Spool
	name  string
	file  *os.File

	mu      sync.Mutex // guards this group
	written ranges.Set
	unpaced int // bytes
	err     error

	hasher *blake3.Hasher // these two belong to the background goroutine until it has stopped
	buf    []byte
	hashed atomic.Int64 // only it adds to this

	wake, stop, stopped chan struct{}
	ending              sync.Once
	ended               chan struct{}
	finished            atomic.Bool // it has become a body
	kept                atomic.Bool // it has ended, and can be resumed
}

func digest(text string) string {
	sum := blake3.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

func partName(owner, name string) string { return digest(owner) + "-" + digest(name) }

// Part opens the part that its owner knows by name, with whatever an earlier one had synced.
func (s *Spool) Part(owner, name string) (*Part, error) {
	p := &Part{
		spool: s, name: partName(owner, name), hasher: blake3.New(),
		wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
		ended: make(chan struct{}),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active[p.name] != nil {
		return nil, ErrBusy
	}
	var err error
	p.file, err = os.OpenFile(p.path(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	p.written = p.readRanges()
	if len(p.written) > 0 {
		p.wake <- struct{}{}
	}
	s.active[p.name] = p
	go p.run()
	return p, nil
}

// PartBytes returns how many bytes of a part are on disk, without opening it.
func (s *Spool) PartBytes(owner, name string) int64 {
	p := Part{spool: s, name: partName(owner, name)}
	s.mu.Lock()
	active := s.active[p.name]
	if active == nil {
		defer s.mu.Unlock()
		return p.readRanges().Len()
	}
	s.mu.Unlock()
	return active.Have().Len()
}

func (p *Part) path() string { return filepath.Join(p.spool.parts, p.name) }

// Have returns the bytes that the part holds.
func (p *Part) Have() ranges.Set {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.written)
}

// WriteAt stores data. Bytes that the part already has may only be written again with the same content.
func (p *Part) WriteAt(data []byte, offset int64) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil && len(p.written) > maxRanges {
		p.err = fmt.Errorf("the body arrives in more than %d separate runs", maxRanges)
	}
	if p.err != nil {
		return 0, p.err
	}
	n, err := p.file.WriteAt(data, offset)
	p.written.Add(offset, offset+int64(n))
	p.unpaced += n
	if err == nil && p.unpaced >= durable.PaceBytes {
		p.unpaced, p.err = 0, durable.Pace(p.file)
		err = p.err
	}
	select {
	case p.wake <- struct{}{}:
	default:
	}
	return n, err
}

func (p *Part) run() {
	defer close(p.stopped)
	for {
		select {
		case <-p.stop:
			return
		case <-p.wake:
		}
		select {
		case <-p.stop:
			return
		case <-time.After(checkpointGap):
		}
		have := p.Have()
		// A failed sync is not reported twice, so the first failure must end the part.
		if err := errors.Join(p.checkpoint(have), p.hashTo(have.Prefix(), p.stop)); err != nil {
			p.mu.Lock()
			p.err = err
			p.mu.Unlock()
			return
		}
	}
}

// checkpoint syncs the data and then records its ranges. The record needs no sync: an old one only costs a resend.
func (p *Part) checkpoint(have ranges.Set) error {
	if err := p.file.Sync(); err != nil {
		return err
	}
	record := have.Append(make([]byte, crc32.Size))
	binary.LittleEndian.PutUint32(record, crc32.ChecksumIEEE(record[crc32.Size:]))
	// Written in place, so that a kill never finds the file truncated and empty.
	f, err := os.OpenFile(p.path()+rangesSuffix, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(record)
	return errors.Join(err, f.Close())
}

func (p *Part) readRanges() ranges.Set {
	record, err := os.ReadFile(p.path() + rangesSuffix)
	if err != nil || len(record) < crc32.Size {
		return nil
	}
	in := binenc.NewReader(record[crc32.Size:])
	have := ranges.Read(&in)
	sum := crc32.ChecksumIEEE(record[crc32.Size : len(record)-in.Len()])
	info, err := os.Stat(p.path())
	if err != nil || in.Err() != nil || sum != binary.LittleEndian.Uint32(record) || info.Size() < have.End() {
		_ = os.Remove(p.path() + rangesSuffix)
		return nil
	}
	return have
}

func (p *Part) hashTo(end int64, stop <-chan struct{}) error {
	for at := p.hashed.Load(); at < end; {
		select {
		case <-stop:
			return nil
		default:
		}
		if p.buf == nil {
			p.buf = make([]byte, 128<<10)
		}
		chunk := p.buf[:min(int64(len(p.buf)), end-at)]
		if _, err := p.file.ReadAt(chunk, at); err != nil {
			return err
		}
		_, _ = p.hasher.Write(chunk) // it cannot fail
		at = p.hashed.Add(int64(len(chunk)))
	}
	return nil
}

// end stops the part and runs last on it, unless it has ended before. A part that last does not keep is removed.
func (p *Part) end(last func(failed error) (keep bool)) {
	p.ending.Do(func() {
		defer close(p.ended)
		close(p.stop)
		<-p.stopped
		p.mu.Lock()
		failed := p.err
		p.err = errClosed
		p.mu.Unlock()
		keep := last(failed)
		p.kept.Store(keep)
		_ = p.file.Close() // whatever matters has been synced
		if !keep {
			_ = os.Remove(p.path() + rangesSuffix)
			_ = os.Remove(p.path())
		}
		p.spool.mu.Lock()
		defer p.spool.mu.Unlock()
		delete(p.spool.active, p.name)
	})
}

// Suspend closes the part and keeps it for a resume.
func (p *Part) Suspend() {
	p.end(func(failed error) bool { return failed == nil && len(p.written) > 0 && p.checkpoint(p.written) == nil })
}

// Discard closes the part and removes it.
func (p *Part) Discard() { p.end(func(error) bool { return false }) }

// Finish makes the first size bytes a synced and pinned body of the spool. Unless want is zero, they must have that
// hash. On an error the part is removed.
func (p *Part) Finish(size int64, want message.Hash) (pin *Pin, err error) {
	err = errClosed
	p.end(func(failed error) bool {
		err = failed
		if err == nil {
			pin, err = p.publish(size, want)
			p.finished.Store(err == nil)
		}
		return false
	})
	if err == nil && p.spool.copies != nil && !strings.HasPrefix(p.name, digest(Replica)) {
		p.spool.copies.Share(pin.Hash)
	}
	return pin, err
}

func (p *Part) publish(size int64, want message.Hash) (*Pin, error) {
	if p.written.Prefix() < size {
		return nil, io.ErrUnexpectedEOF
	}
	if err := errors.Join(p.hashTo(size, nil), p.file.Truncate(size), p.file.Sync(), p.file.Close()); err != nil {
		return nil, err
	}
	hash := message.Hash(p.hasher.Sum(nil))
	if p.hashed.Load() != size || want != (message.Hash{}) && want != hash {
		return nil, ErrMismatch
	}
	s := p.spool
	s.mu.Lock()
	pin := s.pinLocked(hash, size)
	s.unsyncedNames++
	s.mu.Unlock()
	err := durable.WhileHeld(func() error {
		err := os.Rename(p.path(), s.Path(hash))
		if durable.IsHeld(err) && isThere(s.Path(hash)) {
			return nil // Windows replaces no file that is being read, and this one has the same content.
		}
		return err
	})
	if err == nil {
		err = durable.SyncDir(s.bodies)
	}
	s.mu.Lock()
	s.unsyncedNames--
	s.mu.Unlock()
	if err != nil {
		pin.Release()
		return nil, err
	}
	return pin, nil
}

// DropParts removes the owner's parts that are not open, except the named ones.
func (s *Spool) DropParts(owner string, except ...string) {
	spared := map[string]bool{}
	for _, name := range except {
		spared[partName(owner, name)] = true
	}
	s.removeParts(func(name string, _ time.Duration) bool {
		return strings.HasPrefix(name, digest(owner)) && !spared[strings.TrimSuffix(name, rangesSuffix)]
	})
}

func (s *Spool) sweepParts() {
	s.removeParts(func(name string, idle time.Duration) bool {
		return name == trashName || idle > KeepFromPeer || idle > KeepUpload && strings.HasPrefix(name, digest(Client))
	})
}

func (s *Spool) removeParts(unwanted func(name string, idle time.Duration) bool) {
	s.eachName(s.parts, func(name string) {
		path := filepath.Join(s.parts, name)
		s.mu.Lock()
		defer s.mu.Unlock()
		if info, err := os.Stat(path); err == nil && s.active[strings.TrimSuffix(name, rangesSuffix)] == nil &&
			unwanted(name, time.Since(info.ModTime())) {
			_ = os.Remove(path)
		}
	})
}
