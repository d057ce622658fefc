package delta

import (
	"cmp"
	"encoding/binary"
	"math/bits"
)

const (
	pageBytes   = 16 << 10
	cachedPages = 256
)

// pages reads a base at random, through a small cache. After a failed read it gives no bytes, and err says why.
type pages struct {
	file  File
	size  int64
	slots [cachedPages]page
	err   error
}

type page struct {
	start int64
	data  []byte
}

func newPages(file File) *pages { return &pages{file: file, size: file.Size()} }

// around returns the page that holds offset. It is empty if the file does not have that byte.
func (p *pages) around(offset int64) page {
	if offset < 0 || offset >= p.size {
		return page{start: offset}
	}
	start, slot := offset-offset%pageBytes, &p.slots[offset/pageBytes%cachedPages]
	if slot.start == start && len(slot.data) > 0 {
		return *slot
	}
	if slot.data == nil {
		slot.data = make([]byte, pageBytes)
	}
	slot.start, slot.data = start, slot.data[:min(pageBytes, p.size-start)]
	if err := readFull(p.file, slot.data, start); err != nil {
		p.err, slot.data = cmp.Or(p.err, err), slot.data[:0]
		return page{start: offset}
	}
	return *slot
}

// from returns the bytes from offset to the end of its page.
func (p *pages) from(offset int64) []byte {
	page := p.around(offset)
	return page.data[offset-page.start:]
}

// matchForward returns how many bytes at the start of b the file has from offset on.
func (p *pages) matchForward(offset int64, b []byte) (n int) {
	for {
		have := p.from(offset + int64(n))
		same := commonPrefix(have, b[n:])
		n += same
		if same == 0 || same < len(have) {
			return n
		}
	}
}

// matchBackward returns how many bytes at the end of b the file has just before offset.
func (p *pages) matchBackward(offset int64, b []byte) (n int) {
	for n < len(b) {
		last := offset - 1 - int64(n)
		page := p.around(last)
		if len(page.data) == 0 {
			break
		}
		for i := last - page.start; i >= 0 && n < len(b); i, n = i-1, n+1 {
			if page.data[i] != b[len(b)-1-n] {
				return n
			}
		}
	}
	return n
}

func commonPrefix(a, b []byte) (n int) {
	limit := min(len(a), len(b))
	for ; n+8 <= limit; n += 8 {
		if differ := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:]); differ != 0 {
			return n + bits.TrailingZeros64(differ)/8
		}
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}

// readFull fills b. Unlike ReadAt, it never reports the end of a file that had enough.
func readFull(file File, b []byte, offset int64) error {
	if n, err := file.ReadAt(b, offset); n < len(b) {
		return err
	}
	return nil
}
