package transfer

import (
	"errors"
	"io"
	"io/fs"
	"syscall"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/ranges"
)

type failingBody struct{ err error }

func (b failingBody) ReadAt([]byte, int64) (int, error) { return 0, b.err }
func (failingBody) Close() error                        { return nil }

func TestOnlyABodyThatIsGoneOrShortIsDamaged(t *testing.T) {
	for cause, damaged := range map[error]bool{io.EOF: true, fs.ErrNotExist: true, syscall.EIO: false, syscall.EMFILE: false} {
		for step, open := range map[string]func() (Body, error){
			"open": func() (Body, error) { return nil, cause },
			"read": func() (Body, error) { return failingBody{cause}, nil },
		} {
			u := Uploads{}.Join(1, 10, ranges.Set{{Start: 0, End: 10}}, time.Now())
			if _, _, err := u.Next(make([]byte, 10), open); err == nil || errors.Is(err, fault.Damaged) != damaged || u.Sent() {
				t.Errorf("%s fails with %v: Next = %v", step, cause, err)
			}
		}
	}
}
