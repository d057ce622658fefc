package history

import (
	"slices"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
)

func FuzzPage(f *testing.F) {
	f.Add((&page{next: Bookmark{At: []byte{1}, After: "a"}, removed: 3, entries: []message.Entry{{Record: []byte("r"), Age: time.Second}}}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := readPage(data)
		if err != nil {
			return
		}
		if again, err := readPage(p.encode()); err != nil || !slices.Equal(again.encode(), p.encode()) {
			t.Fatalf("%x does not read back: %v", data, err)
		}
	})
}
