package commitlog

import (
	"encoding/binary"
	"hash/crc32"
)

// A record is a header and then an entry's data.
const headerBytes = 8 + 8 + 8 + 4 + 4 + 4 + 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type header struct {
	salt        uint64 // the file's: neither an old record nor a part of a message can pass for a new record
	index, term uint64
	size        uint32 // of the data
	dataSum     uint32
	previous    uint32 // the sum of the record that was written before, which shows that none is missing
	sum         uint32 // of the fields above
}

// appendHeader appends the header of an entry's record, and returns its sum too.
func appendHeader(b []byte, salt uint64, previous uint32, e Entry) ([]byte, uint32) {
	order, start := binary.LittleEndian, len(b)
	b = order.AppendUint64(order.AppendUint64(order.AppendUint64(b, salt), e.Index), e.Term)
	b = order.AppendUint32(order.AppendUint32(b, uint32(len(e.Data))), crc32.Checksum(e.Data, castagnoli))
	b = order.AppendUint32(b, previous)
	sum := crc32.Checksum(b[start:], castagnoli)
	return order.AppendUint32(b, sum), sum
}

// parseRecord reads the record at the start of b. It fails unless the header is sound and b holds all of the data.
func parseRecord(b []byte) (h header, data []byte, ok bool) {
	if len(b) < headerBytes {
		return header{}, nil, false
	}
	order := binary.LittleEndian
	h = header{
		salt: order.Uint64(b), index: order.Uint64(b[8:]), term: order.Uint64(b[16:]),
		size: order.Uint32(b[24:]), dataSum: order.Uint32(b[28:]), previous: order.Uint32(b[32:]), sum: order.Uint32(b[36:]),
	}
	if h.sum != crc32.Checksum(b[:headerBytes-4], castagnoli) || int64(h.size) > int64(len(b)-headerBytes) {
		return header{}, nil, false
	}
	return h, b[headerBytes:][:h.size:h.size], true
}

func (h header) matches(data []byte) bool { return h.dataSum == crc32.Checksum(data, castagnoli) }
