package kv

import (
	"cmp"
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
	grown     bool // a log was added since takeGrown
}

// sync is called after each transaction.
func (f *logFiles) sync(dir string) error {
	for _, path := range f.next {
		if _, err := os.Stat(path); !os.IsNotExist(err) {
			f.grown = true
			return f.scan(dir)
		}
	}
	return nil
}

func (f *logFiles) takeGrown() (grown bool) {
	grown, f.grown = f.grown, false
	return grown
}

// scan syncs the folder, and finds the names that come next.
func (f *logFiles) scan(dir string) error {
	mems, memErr := numbered(dir, ".mem")
	vlogs, vlogErr := numbered(dir, ".vlog")
	if err := errors.Join(memErr, vlogErr); err != nil || len(mems) == 0 || len(vlogs) == 0 {
		return fmt.Errorf("the store's log files cannot be listed: %w", cmp.Or(err, os.ErrNotExist))
	}
	f.next = [2]string{memPath(dir, mems[len(mems)-1]+1), valueLogPath(dir, vlogs[len(vlogs)-1]+1)}
	err := f.close()
	f.valueLog, f.valueLogs = openForPriming(valueLogPath(dir, vlogs[len(vlogs)-1])), len(vlogs)
	return errors.Join(err, durable.SyncDir(dir))
}

func (f *logFiles) close() error {
	if f.valueLog == nil {
		return nil
	}
	return f.valueLog.Close()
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
func (f *logFiles) prime(bytes int) {
	if f.valueLog == nil || bytes < 32<<10 {
		return
	}
	if info, err := f.valueLog.Stat(); err == nil && info.Size() == 2*valueLogBytes { // a finished log is shorter
		from := dataEnd(f.valueLog)
		_ = writeZeros(f.valueLog, from, min(int64(bytes)&^4095, info.Size()-from)) // it only saves time
	}
}
