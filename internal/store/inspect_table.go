package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/fb"
	"github.com/dgraph-io/badger/v4/y"

	"github.com/postroad-mq/postroad/internal/binenc"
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
			return fmt.Errorf("the table %s is damaged: %w", path, err)
		}
		if values > 0 {
			damaged(fmt.Sprintf("%d values in %s are damaged", values, path))
		}
	}
	return nil
}

// inspectTable returns how many values of a table are damaged. A table is its blocks, its index, the index's length,
// the index's checksum, and that one's length.
func inspectTable(path string, budget *int64) (values int, err error) {
	defer catch(&err, debug.SetPanicOnFault(true)) // lengths that point outside the file
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	var buf []byte
	read := func(from, to int64) []byte {
		if from < 0 || to > info.Size() {
			panic("a length points outside the file")
		}
		buf = slices.Grow(buf[:0], int(to-from))[:to-from]
		if _, err := f.ReadAt(buf, from); err != nil {
			panic(err)
		}
		return buf
	}
	footer := read(info.Size()-32, info.Size())
	rest, sum := cutChecksum(footer)
	indexEnd := info.Size() - int64(len(footer)-len(rest)) - 4
	indexBytes := slices.Clone(read(indexEnd-int64(lastUint32(rest)), indexEnd))
	if sum != uint64(crc32.Checksum(indexBytes, castagnoli)) {
		return 0, errors.New("its index fails its checksum")
	}
	index, first := fb.GetRootAsTableIndex(indexBytes, 0), 0
	*budget -= info.Size()
	if *budget < 0 {
		first = index.OffsetsLength() - 1
	}
	var at fb.BlockOffset
	for i := first; i < index.OffsetsLength(); i++ {
		index.Offsets(&at, i)
		block, sum := cutChecksum(read(int64(at.Offset()), int64(at.Offset())+int64(at.Len())))
		if sum == uint64(crc32.Checksum(block, castagnoli)) {
			continue
		}
		if !onlyOneValueDamaged(block) {
			return 0, fmt.Errorf("its block at offset %d fails its checksum", at.Offset())
		}
		values++
	}
	return values, nil
}

func lastUint32(b []byte) int { return int(binary.BigEndian.Uint32(b[len(b)-4:])) }

// cutChecksum takes a checksum and its length off the end of b. It is a protocol buffer with only field 2 set.
func cutChecksum(b []byte) (rest []byte, sum uint64) {
	end := len(b) - 4 - lastUint32(b)
	in := binenc.NewReader(b[end : len(b)-4])
	if in.Len() > 0 && in.Byte() != 2<<3 {
		in.Fail()
	}
	if in.Len() > 0 {
		sum = in.Uint()
	}
	if in.Err() != nil || in.Len() > 0 {
		panic("a checksum is malformed")
	}
	return b[:end:end], sum
}

// onlyOneValueDamaged reports whether a block's keys are in order and exactly one entry fails the store's own checksum.
// A block is its entries, their offsets, and their count. Each key shares a prefix with the first.
func onlyOneValueDamaged(block []byte) bool {
	count := lastUint32(block)
	end := len(block) - 4 - 4*count
	offsets := block[end : len(block)-4]
	var base, previous []byte
	bad := 0
	for i := range count {
		from, to := int(binary.NativeEndian.Uint32(offsets[4*i:])), end
		if i+1 < count {
			to = int(binary.NativeEndian.Uint32(offsets[4*i+4:]))
		}
		entry := block[from:to:to]
		shared, own := int(binary.NativeEndian.Uint16(entry)), int(binary.NativeEndian.Uint16(entry[2:]))
		key := append(slices.Clone(slices.Clip(base)[:shared]), entry[4:4+own]...)
		if i == 0 {
			base = key
		} else if y.CompareKeys(previous, key) >= 0 {
			return false
		}
		previous = key
		var value y.ValueStruct
		value.Decode(entry[4+own:])
		if value.Meta&(metaDelete|metaPointer) == 0 && verified(y.ParseKey(key), value.Value) == nil {
			bad++
		}
	}
	return bad == 1
}
