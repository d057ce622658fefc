package spool

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/message"
)

// Open opens a body. It fails with ErrMismatch if two reads find another size or, with check, another hash. Such a
// body is moved to the folder of damaged ones, so that its bytes are kept and the same content can arrive afresh.
// No other error says anything about the body.
//
// A replica fails with ErrMismatch only if no other replica has the body either.
func (s *Spool) Open(hash message.Hash, size int64, check bool) (*os.File, error) {
	f, err := s.openLocal(hash, size, check)
	if s.copies == nil || !isLost(err) {
		return f, err
	}
	found, fetchErr := s.copies.Fetch(hash)
	switch {
	case fetchErr != nil:
		return nil, fmt.Errorf("this replica's copy is damaged or missing: %w", fetchErr)
	case found:
		return s.openLocal(hash, size, false)
	}
	return nil, err
}

func (s *Spool) openLocal(hash message.Hash, size int64, check bool) (*os.File, error) {
	f, err := s.openOnce(hash, size, check)
	if errors.Is(err, ErrMismatch) {
		f, err = s.openOnce(hash, size, check)
	}
	if err == nil {
		return f, nil
	}
	kept := filepath.Join(s.damaged, hash.String())
	switch {
	case errors.Is(err, ErrMismatch):
		if err := s.moveAside(hash, kept); err != nil {
			return nil, fmt.Errorf("keep a damaged body aside: %w", err)
		}
	case !errors.Is(err, fs.ErrNotExist) || !isThere(kept): // another message may have had the same body
		return nil, err
	}
	return nil, fmt.Errorf("%w, and is kept as %s", ErrMismatch, kept)
}

func (s *Spool) openOnce(hash message.Hash, size int64, check bool) (*os.File, error) {
	f, err := durable.Open(s.Path(hash))
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	found := hash
	if err == nil && check {
		hasher := blake3.New()
		_, err = io.CopyBuffer(hasher, io.NewSectionReader(f, 0, size), make([]byte, min(size+1, 128<<10)))
		found = message.Hash(hasher.Sum(nil))
	}
	if err == nil && (info.Size() != size || found != hash) {
		err = ErrMismatch
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (s *Spool) moveAside(hash message.Hash, to string) error {
	if err := durable.MkdirAll(s.damaged, 0o700); err != nil {
		return err
	}
	if err := durable.Rename(s.Path(hash), to); err != nil {
		return err
	}
	return durable.SyncDir(s.damaged)
}

func isThere(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
