// Package spool keeps a unit's large bodies as files named by their BLAKE3 hash, and the parts of those still arriving.
//
// A body stays while it is pinned or its unit refers to it. Whoever adds a body holds a pin until the message that
// refers to it has been handed to the unit.
package spool

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
)

// Spool is one unit's folder of bodies. It is safe for concurrent use.
type Spool struct {
	bodies, parts, damaged string
	referenced             func(message.Hash) bool
	copies                 Copies // nil on a node without replicas

	mu            sync.Mutex // guards this group
	pins          map[message.Hash]int
	active        map[string]*Part
	frozen        int
	unsyncedNames int // bodies that have their name, which is not synced yet
	// removing is the body that is being considered for removal. A pin clears it, and its release has it considered again.
	removing *message.Hash

	candidatesMu sync.Mutex // guards candidates; taken after mu, and apart from it so that Collect never waits for the disk
	candidates   map[message.Hash]struct{}

	wake, wakeForAll wake.Signal
	stop             chan struct{}
	wg               sync.WaitGroup
}

// Open opens the spool in dir, and removes in the background the bodies that referenced does not claim.
func Open(dir string, referenced func(message.Hash) bool) (*Spool, error) {
	return OpenWithCopies(dir, referenced, nil)
}

// OpenWithCopies is Open for the spool of a replica.
func OpenWithCopies(dir string, referenced func(message.Hash) bool, copies Copies) (*Spool, error) {
	s := &Spool{
		bodies: filepath.Join(dir, "bodies"), parts: filepath.Join(dir, "parts"), damaged: filepath.Join(dir, "damaged"),
		referenced: referenced, copies: copies,
		pins: map[message.Hash]int{}, active: map[string]*Part{}, candidates: map[message.Hash]struct{}{},
		wake: wake.New(), wakeForAll: wake.New(), stop: make(chan struct{}),
	}
	// A kill may have left a body whose name is not synced, and Pin would vouch for it.
	if err := errors.Join(durable.MkdirAll(s.bodies, 0o700), durable.MkdirAll(s.parts, 0o700),
		durable.SyncDir(s.bodies)); err != nil {
		return nil, fmt.Errorf("open the spool: %w", err)
	}
	s.wg.Go(s.run)
	return s, nil
}

// Close stops the background work. Parts must have been closed.
func (s *Spool) Close() {
	close(s.stop)
	s.wg.Wait()
}

// Path returns where the body with this hash lies.
func (s *Spool) Path(hash message.Hash) string { return filepath.Join(s.bodies, hash.String()) }

// A Pin keeps a body in the spool.
type Pin struct {
	Hash  message.Hash
	Size  int64
	spool *Spool
	once  sync.Once
}

// Pin pins the body with this hash, or returns nil if the spool does not have it.
func (s *Spool) Pin(hash message.Hash) *Pin {
	s.mu.Lock()
	defer s.mu.Unlock()
	info, err := os.Stat(s.Path(hash))
	if err != nil || s.unsyncedNames > 0 && durable.SyncDir(s.bodies) != nil {
		return nil
	}
	return s.pinLocked(hash, info.Size())
}

func (s *Spool) pinLocked(hash message.Hash, size int64) *Pin {
	s.pins[hash]++
	if s.removing != nil && *s.removing == hash {
		s.removing = nil
	}
	return &Pin{Hash: hash, Size: size, spool: s}
}

// Release lets go of the body. It may be called twice, or on nil.
func (p *Pin) Release() {
	if p == nil {
		return
	}
	p.once.Do(func() {
		s := p.spool
		s.mu.Lock()
		s.pins[p.Hash]--
		if s.pins[p.Hash] == 0 {
			delete(s.pins, p.Hash)
		}
		s.mu.Unlock()
		s.Collect(p.Hash)
	})
}

// Freeze keeps every body until thaw is called, for a backup.
func (s *Spool) Freeze() (thaw func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frozen++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.frozen--
		s.wake.Notify()
	}
}

// Collect has the body removed soon, unless it is pinned or referenced by then.
func (s *Spool) Collect(hash message.Hash) {
	s.addCandidate(hash)
	s.wake.Notify()
}

func (s *Spool) addCandidate(hash message.Hash) {
	s.candidatesMu.Lock()
	defer s.candidatesMu.Unlock()
	s.candidates[hash] = struct{}{}
}

func (s *Spool) removeAllUnused() {
	s.eachName(s.bodies, func(name string) {
		if raw, err := hex.DecodeString(name); err == nil && len(raw) == len(message.Hash{}) {
			s.removeIfUnused(message.Hash(raw))
		}
	})
}

func (s *Spool) run() {
	s.removeAllUnused()
	s.sweepParts()
	sweep := time.NewTicker(time.Minute)
	defer sweep.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-sweep.C:
			s.sweepParts()
		case <-s.wakeForAll:
			s.removeAllUnused()
		case <-s.wake:
			s.candidatesMu.Lock()
			hashes := s.candidates
			s.candidates = map[message.Hash]struct{}{}
			s.candidatesMu.Unlock()
			for hash := range hashes {
				s.removeIfUnused(hash)
			}
		}
	}
}

// removeIfUnused ignores failures: the body is then found again at the next start.
func (s *Spool) removeIfUnused(hash message.Hash) {
	trash := filepath.Join(s.parts, trashName)
	s.mu.Lock()
	pinned := s.pins[hash] > 0
	s.removing = &hash
	s.mu.Unlock()
	// The unit is asked with the spool unlocked, so that its users may pin while they hold the unit's lock.
	if pinned || s.referenced(hash) {
		return
	}
	s.mu.Lock()
	if s.frozen > 0 {
		s.addCandidate(hash)
	} else if s.removing != nil {
		// Freeing a large file takes a while, so only its name goes under the lock.
		_ = os.Rename(s.Path(hash), trash)
	}
	s.mu.Unlock()
	shrink(trash, s.stop)
	_ = os.Remove(trash)
}

// eachName reads dir a little at a time, since it may hold millions of names.
func (s *Spool) eachName(dir string, visit func(name string)) {
	f, err := os.Open(dir)
	if err != nil {
		return
	}
	defer f.Close()
	for {
		names, err := f.Readdirnames(256)
		for _, name := range names {
			visit(name)
		}
		select {
		case <-s.stop:
			err = io.EOF
		default:
		}
		if err != nil {
			return
		}
	}
}
