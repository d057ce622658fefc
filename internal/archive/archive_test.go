package archive

import (
	"bytes"
	"errors"
	"io"
	"testing"
)

func sample(t testing.TB) []byte {
	var b bytes.Buffer
	w := NewWriter(&b)
	if err := errors.Join(w.Write('a', []byte("one")), w.Write('b', nil), w.Close()); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

// rewrite copies an archive frame by frame.
func rewrite(archive []byte) ([]byte, error) {
	var b bytes.Buffer
	r, w := NewReader(bytes.NewReader(archive)), NewWriter(&b)
	for {
		kind, payload, err := r.Next()
		if errors.Is(err, io.EOF) {
			err = w.Close()
			return b.Bytes(), err
		} else if err == nil {
			err = w.Write(kind, payload)
		}
		if err != nil {
			return nil, err
		}
	}
}

func TestEveryCutAndFlipIsRefused(t *testing.T) {
	good := sample(t)
	if again, err := rewrite(good); err != nil || !bytes.Equal(again, good) {
		t.Fatalf("read back %q, %v", again, err)
	}
	for at := range good {
		flipped := bytes.Clone(good)
		flipped[at] ^= 0x10
		for _, bad := range [][]byte{good[:at], flipped, append(bytes.Clone(good), 0)} {
			if _, err := rewrite(bad); err == nil {
				t.Fatalf("%q was accepted", bad)
			}
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, b []byte) {
		if again, err := rewrite(b); err == nil && len(again) > len(b) {
			t.Fatalf("%q was read as %q", b, again)
		}
	})
}
