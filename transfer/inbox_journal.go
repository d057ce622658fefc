package transfer

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/durable"
)

// journalLife is how long an entry waits for its message to come again. It never does if the node was killed between
// the acknowledgement and the journal's next write.
const journalLife = 90 * 24 * time.Hour

// A journal lists, by key, the messages that may have landed and are not known to be acknowledged.
type journal struct {
	path    string
	entries map[string]journalEntry
}

type journalEntry struct {
	Part string    `json:"part"` // the whole temporary path, as a reload may change the folder
	At   time.Time `json:"at"`
}

// openJournal reads an inbox's journal, and leaves in it only the messages that have landed.
func openJournal(dir, owner string) (*journal, error) {
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	j := &journal{path: filepath.Join(dir, "inbox-"+owner+".json"), entries: map[string]journalEntry{}}
	data, err := os.ReadFile(j.path)
	if errors.Is(err, fs.ErrNotExist) {
		return j, nil
	} else if err != nil {
		return nil, err
	}
	var stored map[string]journalEntry
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); remove it, and expect a few files to land twice", j.path, err)
	}
	for key, entry := range stored {
		_, err := os.Lstat(entry.Part)
		if gone := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR); err != nil && !gone {
			return nil, err
		} else if gone && time.Since(entry.At) < journalLife {
			j.entries[key] = entry
		}
	}
	if len(j.entries) == len(stored) {
		return j, nil
	}
	return j, j.save()
}

func (j *journal) has(a *arrival) bool {
	_, ok := j.entries[a.key]
	return ok
}

// add notes flushed parts that are about to be renamed.
func (j *journal) add(dir string, batch []*arrival) error {
	if len(batch) == 0 {
		return nil
	}
	now := time.Now().Truncate(time.Second)
	for _, a := range batch {
		j.entries[a.key] = journalEntry{Part: filepath.Join(dir, a.part.Name()), At: now}
	}
	return j.save()
}

// withdraw takes back the entries of parts that could not be renamed.
func (j *journal) withdraw(batch []*arrival) error {
	if len(batch) == 0 {
		return nil
	}
	for _, a := range batch {
		delete(j.entries, a.key)
	}
	return j.save()
}

// forget drops acknowledged messages. Their entries do no harm, so nothing is synced for it.
func (j *journal) forget(batch []*arrival) error {
	for _, a := range batch {
		delete(j.entries, a.key)
	}
	if len(j.entries) > 0 {
		return nil
	}
	if err := os.Remove(j.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (j *journal) save() error {
	data, err := json.Marshal(j.entries)
	if err != nil {
		return err
	}
	return durable.WriteFile(j.path, append(data, '\n'), 0o600)
}

func shortDigest(data []byte) string {
	sum := blake3.Sum256(data)
	return hex.EncodeToString(sum[:16])
}
