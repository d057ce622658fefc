package inbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/queue"
)

// journalLife is how long an entry waits for its message to come again, as a dead letter does when it is redriven.
const journalLife = 90 * 24 * time.Hour

// A journal is an inbox's rows in its queue's unit: the messages that may have landed and are not acknowledged, and
// under on_conflict: replace the put that each name last had.
type journal struct {
	unit    *queue.Unit
	prefix  string
	entries map[string]queue.Landing // by the arrival's key
}

// openJournal reads an inbox's journal, and leaves in it only the messages that have landed.
func openJournal(ctx context.Context, unit *queue.Unit, parts tokens, stateDir string) (*journal, error) {
	owner := parts.owner
	j := &journal{unit: unit, prefix: owner + "/", entries: map[string]queue.Landing{}}
	// The commit also ends any that an earlier lander left open, whose keys would not be listed yet.
	if err := errors.Join(j.importFile(ctx, filepath.Join(stateDir, "inbox-"+owner+".json")), unit.Sync(ctx)); err != nil {
		return nil, err
	}
	err := unit.View(func(tx *queue.ReadTx) {
		for _, key := range queue.LandingTable.Keys(tx.Notes(false), j.prefix) {
			if entry, ok := queue.LandingTable.Get(tx.Notes(false), key); ok {
				j.entries[key[len(j.prefix):]] = entry
			}
		}
	})
	if err != nil {
		return nil, err
	}
	var unplaced []string
	for key, entry := range j.entries {
		if still, err := parts.isUnplaced(entry.Part); err != nil {
			return nil, err
		} else if still {
			unplaced = append(unplaced, key)
		}
	}
	return j, j.remove(ctx, unplaced)
}

// importFile takes over the journal that earlier releases kept in a file.
func (j *journal) importFile(ctx context.Context, path string) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var entries map[string]queue.Landing
	if err := json.Unmarshal(data, &entries); err != nil {
		return fmt.Errorf("%s is damaged (%w); remove it, and expect a few files to land twice", path, err)
	}
	err = j.unit.UpdateWait(ctx, func(tx *queue.Tx) error {
		for key, entry := range entries {
			queue.LandingTable.SetFor(tx.Notes(false), j.prefix+key, entry, journalLife)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// It must be gone for good before any part is swept away, or it would call that part landed.
	if err := os.Remove(path); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}

// add commits flushed parts that are about to be renamed, and sets the order of each that would replace a file.
// For a command, it also notes how the file can be known again.
func (j *journal) add(ctx context.Context, dir *folder.Folder, batch []*arrival, forCommand bool) error {
	if err := j.orderPuts(batch); err != nil {
		return err
	}
	taken := map[string]bool{} // by this batch
	for _, a := range batch {
		entry := queue.Landing{Part: dir.Path(a.part.Name()), Obsolete: a.order == older}
		switch {
		case entry.Obsolete:
		case a.replace && a.order == newer:
			entry.Name = a.name
		case !taken[a.name]:
			entry.Name = dir.FreeName(a.name)
		}
		taken[a.name] = true
		if forCommand && !entry.Obsolete {
			v, err := dir.Version(a.part.Name())
			if err != nil {
				return err
			}
			entry.Token = v.Token()
		}
		j.entries[a.key] = entry
	}
	return j.unit.UpdateWait(ctx, func(tx *queue.Tx) error {
		for _, a := range batch {
			queue.LandingTable.SetFor(tx.Notes(false), j.prefix+a.key, j.entries[a.key], journalLife)
			if a.replace && a.order == newer {
				queue.PutTimeTable.SetFor(tx.Notes(false), j.nameKey(a.name), a.put, putTimeLife)
			}
		}
		return nil
	})
}

func (j *journal) orderPuts(batch []*arrival) error {
	inBatch, now := map[string]queue.PutTime{}, time.Now()
	return j.unit.View(func(tx *queue.ReadTx) {
		for _, a := range batch {
			if !a.replace {
				continue
			}
			last, ok := inBatch[j.nameKey(a.name)]
			if !ok {
				last, ok = queue.PutTimeTable.Get(tx.Notes(false), j.nameKey(a.name))
			}
			if ok {
				a.order = comparePuts(a.put, last, now)
			}
			if a.order == newer {
				inBatch[j.nameKey(a.name)] = a.put
			}
		}
	})
}

func (j *journal) nameKey(name string) string {
	return j.prefix + shortDigest([]byte(folder.FoldCase(name)))
}

// withdraw takes back the entries of parts that could not be renamed.
func (j *journal) withdraw(ctx context.Context, batch []*arrival) error {
	keys := make([]string, len(batch))
	for i, a := range batch {
		keys[i] = a.key
	}
	return j.remove(ctx, keys)
}

func (j *journal) remove(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return j.unit.UpdateWait(ctx, func(tx *queue.Tx) error {
		for _, key := range keys {
			j.delete(tx, key)
		}
		return nil
	})
}

// forget drops the entry of a message, in the commit that acknowledges it.
func (j *journal) forget(tx *queue.Tx, a *arrival) { j.delete(tx, a.key) }

func (j *journal) delete(tx *queue.Tx, key string) {
	delete(j.entries, key)
	queue.LandingTable.Delete(tx.Notes(false), j.prefix+key)
}
