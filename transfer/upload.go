package transfer

import (
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/ranges"
)

// A Body is an open body in the sender's spool.
type Body interface {
	io.ReaderAt
	io.Closer
}

// Progress is how far one attempt to move a body has come.
type Progress struct {
	Done    int64 // bytes, including those of earlier attempts
	resumed int64
	began   time.Time
}

func startProgress(have int64, now time.Time) Progress { return Progress{have, have, now} }

// Rate returns the attempt's mean speed in bytes a second.
func (p Progress) Rate(now time.Time) float64 {
	return float64(p.Done-p.resumed) / max(now.Sub(p.began), time.Millisecond).Seconds()
}

// Uploads are the bodies that one session's peer has asked for, by the number that it gave to each request.
type Uploads map[uint64]*Upload

// An Upload is what is left to send of one request. Messages with the same body share it.
type Upload struct {
	Progress
	Number uint64

	missing ranges.Set
	body    Body // open from the first chunk to the last
	users   int
}

// Join returns the upload with this number, and starts it if it is new. Each Join needs a Leave.
func (us Uploads) Join(number uint64, size int64, missing ranges.Set, now time.Time) *Upload {
	u := us[number]
	if u == nil {
		u = &Upload{Progress: startProgress(size-missing.Len(), now), Number: number, missing: missing}
		us[number] = u
	}
	u.users++
	return u
}

// Leave ends the upload, unless another message needs it.
func (us Uploads) Leave(u *Upload) {
	u.users--
	if u.users == 0 {
		u.Close()
		delete(us, u.Number)
	}
}

// Unsent returns how many uploads have bytes left.
func (us Uploads) Unsent() (n int) {
	for _, u := range us {
		if !u.Sent() {
			n++
		}
	}
	return n
}

// Sent reports whether nothing is left.
func (u *Upload) Sent() bool { return len(u.missing) == 0 }

// Shared reports whether more than one message needs the upload.
func (u *Upload) Shared() bool { return u.users > 1 }

// Offset returns where the next chunk starts. The upload must not be Sent.
func (u *Upload) Offset() int64 { return u.missing[0].Start }

// Next reads the next chunk into the front of buf, and calls open if the body is not open. An error with the code
// fault.Damaged means that the body can never be sent; any other may pass.
func (u *Upload) Next(buf []byte, open func() (Body, error)) (offset int64, chunk []byte, err error) {
	if u.body == nil {
		u.body, err = open()
		if err != nil {
			return 0, nil, readError(err)
		}
	}
	next := &u.missing[0]
	offset, chunk = next.Start, buf[:min(int64(len(buf)), next.End-next.Start)]
	if n, err := u.body.ReadAt(chunk, offset); n < len(chunk) {
		return 0, nil, readError(err)
	}
	u.Done += int64(len(chunk))
	next.Start += int64(len(chunk))
	if next.Start == next.End {
		u.missing = u.missing[1:]
	}
	if u.Sent() {
		u.missing = nil
		u.Close()
	}
	return offset, chunk, nil
}

// Close closes the body, which Next opens again if it needs to.
func (u *Upload) Close() {
	if u.body != nil {
		_ = u.body.Close() // it was only read
		u.body = nil
	}
}

// readError reports a body that is gone or too short as damaged. Any other failure, EIO too, may pass.
func readError(err error) error {
	switch {
	case errors.Is(err, io.EOF):
		return fault.New(fault.Damaged, "its body in the spool is cut short").
			WithRemedy("check the disk, and put it again")
	case errors.Is(err, fs.ErrNotExist):
		return fault.New(fault.Damaged, "its body in the spool is missing (%v)", err).
			WithRemedy("check the disk, and put it again")
	}
	return err
}
