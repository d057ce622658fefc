package outbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// forgetBatch is how many rows one commit removes.
const forgetBatch = 1024

// A sentList is an outbox's rows in the unit: the files that have been put and may still be in the folder.
type sentList struct {
	unit   *queue.Unit
	prefix string
	files  map[string][]queue.SentFile // by Token, which hard links share
	missed map[string]bool             // the IDs of those that the last scan did not find
}

func loadSent(ctx context.Context, unit *queue.Unit, outbox string) (*sentList, error) {
	s := &sentList{unit: unit, prefix: outbox + "\x00", files: map[string][]queue.SentFile{}}
	if err := unit.Sync(ctx); err != nil { // so that every row is listed
		return nil, err
	}
	return s, unit.View(func(tx *queue.ReadTx) {
		for _, key := range queue.SentFileTable.Keys(tx.Notes(false), s.prefix) {
			if row, ok := queue.SentFileTable.Get(tx.Notes(false), key); ok {
				row.ID = key[len(s.prefix):]
				s.confirm(row)
			}
		}
	})
}

// store writes a row, in the commit of its put.
func (s *sentList) store(tx *queue.Tx, row queue.SentFile) {
	queue.SentFileTable.Set(tx.Notes(false), s.prefix+row.ID, row)
}

// confirm notes a row whose commit has succeeded.
func (s *sentList) confirm(row queue.SentFile) { s.files[row.Token] = append(s.files[row.Token], row) }

// has reports whether a file may be one that has been sent. It is cheap while none is.
func (s *sentList) has(v folder.Version) bool { return len(s.files) > 0 && s.files[v.Token()] != nil }

// find returns the row of a file that has been sent, though it may since have got another name, owner or permissions.
// Such a change cannot be told by times alone from new content under the old size and time, so the file is read.
func (s *sentList) find(dir *folder.Folder, f *file) (row queue.SentFile, found bool, err error) {
	if !s.has(f.version) {
		return row, false, nil
	}
	source, err := dir.OpenSource(f.name, f.version)
	if err != nil {
		return row, false, err
	}
	defer source.Close()
	hash := ""
	for _, row := range s.files[f.version.Token()] {
		if row.ID == f.version.ID(f.name) {
			return row, true, nil
		}
		// Another birth means a new file that has been given the old one's inode.
		if row.BirthNanos != source.BirthNanos || row.Name != f.name && (row.Linked || !isMissing(dir, row.Name)) {
			continue
		}
		if hash == "" {
			sum := blake3.New()
			if _, err := io.Copy(sum, source); err != nil {
				return row, false, err
			}
			hash = digestOf(message.Hash(sum.Sum(nil)))
		}
		if hash == row.Digest {
			return row, true, nil
		}
	}
	return row, false, nil
}

func digestOf(hash message.Hash) string { return string(hash[:16]) }

func isMissing(dir *folder.Folder, name string) bool {
	_, err := dir.Version(name)
	return errors.Is(err, fs.ErrNotExist)
}

// forget removes the rows of files that are gone for good. It waits for the commit, as the same file may be put back
// into the folder to be sent again.
func (s *sentList) forget(ctx context.Context, rows []queue.SentFile) error {
	for batch := range slices.Chunk(rows, forgetBatch) {
		err := s.unit.UpdateWait(ctx, func(tx *queue.Tx) error {
			for _, row := range batch {
				queue.SentFileTable.Delete(tx.Notes(false), s.prefix+row.ID)
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, row := range batch {
			s.files[row.Token] = slices.DeleteFunc(s.files[row.Token], func(r queue.SentFile) bool { return r.ID == row.ID })
			if len(s.files[row.Token]) == 0 {
				delete(s.files, row.Token)
			}
		}
	}
	return nil
}

// keepOnly takes the tokens that a scan has seen, and forgets the files that have left the folder by other hands. It
// waits for a second scan to agree, as one can miss a file that is being renamed.
func (s *sentList) keepOnly(ctx context.Context, dir *folder.Folder, seen map[string]bool) error {
	var gone []queue.SentFile
	missed := map[string]bool{}
	for token, rows := range s.files {
		if seen[token] {
			continue
		}
		for _, row := range rows {
			// It may be in a subfolder that cannot be read.
			if v, err := dir.Version(row.Name); err == nil && v.Token() == token || err != nil && !errors.Is(err, fs.ErrNotExist) {
				continue
			}
			missed[row.ID] = true
			if s.missed[row.ID] {
				gone = append(gone, row)
			}
		}
	}
	s.missed = missed
	return s.forget(ctx, gone)
}
