package kv

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"github.com/dgraph-io/ristretto/v2/z"
)

// inspectBytes bounds the time that a start spends on tables. Older ones have only their index and last block checked.
const inspectBytes = 256 << 20

// inspectTables fails if a table's structure is damaged. Badger would panic over it in a goroutine of its own, which
// would end the whole node. Damage inside a value is only reported, since that value's checksum stops it.
func inspectTables(dir string, damaged func(string)) error {
	manifestFile, err := os.Open(filepath.Join(dir, badger.ManifestFilename))
	if errors.Is(err, os.ErrNotExist) {
		if tables, err := numbered(dir, ".sst"); len(tables) == 0 {
			return err
		}
	}
	if err != nil {
		return err // without its manifest, Badger would delete every table
	}
	defer manifestFile.Close()
	manifest, _, err := badger.ReplayManifestFile(manifestFile, 0, badger.DefaultOptions(dir).WithLogger(nil))
	if err != nil {
		return fmt.Errorf("%s is damaged: %w", manifestFile.Name(), err)
	}
	budget := int64(inspectBytes)
	for _, n := range slices.Backward(slices.Sorted(maps.Keys(manifest.Tables))) {
		path := tablePath(dir, int(n))
		values, err := inspectTable(path, &budget)
		if err != nil {
			return fmt.Errorf("the table %s cannot be used: %w", path, err)
		}
		if values > 0 {
			damaged(fmt.Sprintf("%d values in %s are damaged", values, path))
		}
	}
	return nil
}

// inspectTable returns how many values of a table are damaged. It fails if they do not explain a bad checksum.
func inspectTable(path string, budget *int64) (values int, err error) {
	defer catch(&err, debug.SetPanicOnFault(true))
	file, err := z.OpenMmapFile(path, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close(-1)) }()
	t, err := table.OpenTable(file, table.Options{})
	if err != nil {
		return 0, err
	}
	*budget -= t.Size()
	if *budget < 0 {
		return 0, nil
	}
	mismatch := t.VerifyChecksum()
	if mismatch == nil {
		return 0, nil
	}
	it := t.NewIterator(0)
	defer it.Close()
	var previous []byte
	var keys uint32
	for it.Rewind(); it.Valid() && (keys == 0 || y.CompareKeys(previous, it.Key()) < 0); it.Next() {
		previous, keys = append(previous[:0], it.Key()...), keys+1
		value := it.Value()
		if value.Meta&(metaDelete|metaPointer) == 0 && (Change{string(y.ParseKey(previous)), value.Value}).Value() == nil {
			values++
		}
	}
	if values == 0 || keys != t.KeyCount() {
		return 0, mismatch
	}
	return values, nil
}
