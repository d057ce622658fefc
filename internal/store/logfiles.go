package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/postroad-mq/postroad/internal/durable"
)

// logFiles notices Badger's new log files, whose names Badger does not sync.
type logFiles struct {
	next      [2]string // the paths of the next write-ahead log and the next value log
	valueLog  *os.File  // the newest, if it can be primed
	valueLogs int
	syncs     int
}

func (f *logFiles) grown() bool {
	for _, path := range f.next {
		if _, err := os.Stat(path); !os.IsNotExist(err) {
			return true
		}
	}
	return false
}

// scan syncs the folder, and finds the names that come next.
func (f *logFiles) scan(dir string) error {
	mems, memErr := numbered(dir, ".mem")
	vlogs, vlogErr := numbered(dir, ".vlog")
	if err := errors.Join(memErr, vlogErr); err != nil || len(mems) == 0 || len(vlogs) == 0 {
		return fmt.Errorf("the store's log files cannot be listed: %w", errors.Join(os.ErrNotExist, err))
	}
	f.next = [2]string{memPath(dir, mems[len(mems)-1]+1), valueLogPath(dir, vlogs[len(vlogs)-1]+1)}
	f.close()
	f.valueLog, f.valueLogs = openForPriming(valueLogPath(dir, vlogs[len(vlogs)-1])), len(vlogs)
	f.syncs++
	return durable.SyncDir(dir)
}

func (f *logFiles) close() {
	if f.valueLog != nil {
		_ = f.valueLog.Close() // it has only had zeros
	}
}

func memPath(dir string, n int) string      { return filepath.Join(dir, fmt.Sprintf("%05d.mem", n)) }
func valueLogPath(dir string, n int) string { return filepath.Join(dir, fmt.Sprintf("%06d.vlog", n)) }
func tablePath(dir string, n int) string    { return filepath.Join(dir, fmt.Sprintf("%06d.sst", n)) }

// numbered returns the sorted numbers of Badger's files with this suffix.
func numbered(dir, suffix string) (numbers []int, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if stem, ok := strings.CutSuffix(entry.Name(), suffix); ok {
			if n, err := strconv.Atoi(stem); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// prime writes zeros into the hole of the value log that a commit is about to fill. The kernel then makes a few large
// pages in place of a fault for each small one, which halves the time of a large commit.
func (s *Store) prime(bytes int) {
	f := s.files.valueLog
	if f == nil || bytes < 32<<10 || !s.collecting.TryLock() { // collecting appends to the same log
		return
	}
	defer s.collecting.Unlock()
	if info, err := f.Stat(); err == nil && info.Size() == 2*valueLogBytes { // a finished log is shorter
		from := dataEnd(f)
		_ = writeZeros(f, from, min(int64(bytes)&^4095, info.Size()-from)) // it only saves time
	}
}
