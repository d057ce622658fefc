package message

import (
	"io"

	"github.com/postroad-mq/postroad/internal/fault"
)

// LocateMember returns the header that the nth member has in a group's body, counted from 1, and the offset of its
// content. It reads only the headers of those before it.
func LocateMember(body io.ReaderAt, n int) (h Header, offset int64, err error) {
	var record Record
	for range n {
		offset += h.Size
		var size [2]byte
		_, err = body.ReadAt(size[:], offset)
		if err == nil {
			record = append(record[:0], make([]byte, 2+int(size[0])+int(size[1])<<8)...)
			_, err = body.ReadAt(record, offset)
		}
		if err == nil {
			err = record.DecodeHeader(&h)
		} else if !endsEarly(err) {
			return Header{}, 0, err // It says nothing about the group, and may pass.
		}
		if err != nil {
			return Header{}, 0, fault.New(fault.Damaged, "member %d of the group cannot be found: %v", n, err)
		}
		offset += int64(len(record))
	}
	return h, offset, nil
}
