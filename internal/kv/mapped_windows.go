package kv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/pb"
	"golang.org/x/sys/windows"
	"google.golang.org/protobuf/proto"

	"github.com/postroad-mq/postroad/internal/durable"
)

// On Windows, Badger's sync of a mapped file does nothing. This file syncs in its place, before each step that gives up
// another copy of the data: the end of a transaction, a change of tables, and the removal of a value log.

const (
	badgerSyncs = false
	// newLogBytes is the room for one more log of each kind, which take their whole size at once.
	newLogBytes = 2*valueLogBytes + 2*memTableBytes
	// writtenValueLogs is how many of the newest value logs can hold unsynced bytes: the one that a kill left, and the
	// two that a start adds.
	writtenValueLogs = 3
)

// badgerSyncManifest is what Badger calls when it has listed new tables, and before it removes the files that they
// replace. It offers no other way to act between the two.
//
//go:linkname badgerSyncManifest github.com/dgraph-io/badger/v4.syncFunc
var badgerSyncManifest func(*os.File) error

func init() {
	if badgerSyncManifest == nil {
		panic("this release of Badger has no syncFunc, so its tables would not be synced; build with the one in Postroad's go.mod")
	}
	badgerSyncManifest = syncManifest
}

// syncManifest syncs the tables that the manifest's last record adds, and then the manifest.
func syncManifest(manifest *os.File) error {
	const headerBytes, recordHeaderBytes = 8, 8 // a record's is its length and checksum
	dir := filepath.Dir(manifest.Name())
	content, err := os.ReadFile(manifest.Name())
	if err != nil {
		return err
	}
	last := headerBytes
	for at := last; at < len(content); at += recordHeaderBytes + int(binary.BigEndian.Uint32(content[at:])) {
		last = at
	}
	var record pb.ManifestChangeSet
	if err := proto.Unmarshal(content[last+recordHeaderBytes:], &record); err != nil {
		return fmt.Errorf("read %s: %w", manifest.Name(), err)
	}
	var tables []string
	for _, change := range record.Changes {
		if change.Op == pb.ManifestChange_CREATE {
			tables = append(tables, tablePath(dir, int(change.Id)))
		}
	}
	// The record must not reach the disk before its tables, so it is taken out meanwhile. A manifest that has just been
	// rewritten has no other record, and keeps it.
	if last > headerBytes {
		if err := errors.Join(manifest.Truncate(int64(last)), manifest.Sync()); err != nil {
			return err
		}
	}
	if err := errors.Join(syncMapped(dir, tables), syncLogs(dir), durable.SyncDir(dir)); err != nil {
		return err
	}
	_, err = manifest.WriteAt(content[last:], int64(last))
	return errors.Join(err, manifest.Sync())
}

// syncOpened syncs what a kill has left unsynced, and what a start writes.
func syncOpened(dir string) error {
	return errors.Join(syncLogs(dir), syncMapped(dir, []string{badger.KeyRegistryFileName}))
}

// syncLogs syncs the value logs that are being written, and then the write-ahead logs, which point into them.
func syncLogs(dir string) error {
	vlogs, vlogErr := numbered(dir, ".vlog")
	mems, memErr := numbered(dir, ".mem")
	if err := errors.Join(vlogErr, memErr); err != nil {
		return err
	}
	var paths []string
	for _, n := range vlogs[max(len(vlogs)-writtenValueLogs, 0):] {
		paths = append(paths, valueLogPath(dir, n))
	}
	for _, n := range mems {
		paths = append(paths, memPath(dir, n))
	}
	return syncMapped(dir, paths)
}

// rewriteValueLog holds an iterator, as Badger removes no value log until the last one is closed.
func (d *database) rewriteValueLog() error {
	txn := d.badger.NewTransactionAt(newest, false)
	hold := txn.NewIterator(badger.IteratorOptions{})
	rewritten := d.badger.RunValueLogGC(0.5)
	if err := errors.Join(syncLogs(d.dir), durable.SyncDir(d.dir)); err != nil {
		return err // The iterator stays open, and the engine fails.
	}
	hold.Close()
	txn.Discard()
	return rewritten
}

// syncMapped syncs files of dir, in order. As the documentation of FlushViewOfFile says, that call hands the changed
// pages to the file system, and FlushFileBuffers then waits for the disk. A file that Badger has removed needs neither.
func syncMapped(dir string, paths []string) error {
	root, err := os.OpenRoot(dir) // Files that are opened through a root can be removed meanwhile.
	if err != nil {
		return err
	}
	defer root.Close()
	views := mappedViews()
	for _, path := range paths {
		name := filepath.Base(path)
		for _, v := range views[name] {
			if err := windows.FlushViewOfFile(v.address, v.bytes); err != nil && slices.Contains(mappedViews()[name], v) {
				return &fs.PathError{Op: "flush", Path: path, Err: err}
			}
		}
		err := durable.WhileHeld(func() error {
			file, err := root.OpenFile(name, os.O_WRONLY, 0)
			if err != nil {
				return err
			}
			return errors.Join(file.Sync(), file.Close())
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// A view is a range of this process's memory that shows a file.
type view struct{ address, bytes uintptr }

var getMappedFileName = windows.NewLazySystemDLL("kernel32.dll").NewProc("K32GetMappedFileNameW")

// mappedViews returns the writable views by the base name of their file. Those of other units come with them, and
// flushing one does no harm.
func mappedViews() map[string][]view {
	const memMapped = 0x40000
	views, path := map[string][]view{}, make([]uint16, windows.MAX_LONG_PATH)
	var region windows.MemoryBasicInformation
	for at := uintptr(0); windows.VirtualQuery(at, &region, unsafe.Sizeof(region)) == nil; at += region.RegionSize {
		if region.Type != memMapped || region.Protect != windows.PAGE_READWRITE {
			continue
		}
		length, _, _ := getMappedFileName.Call(uintptr(windows.CurrentProcess()), at, uintptr(unsafe.Pointer(&path[0])), uintptr(len(path)))
		if length > 0 { // Shared memory has no file.
			name := filepath.Base(windows.UTF16ToString(path[:length]))
			views[name] = append(views[name], view{at, region.RegionSize})
		}
	}
	return views
}
