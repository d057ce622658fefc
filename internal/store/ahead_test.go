package store

import (
	"fmt"
	"testing"
	"time"
)

func TestReadingAheadIsBoundedAndPassesOverDamage(t *testing.T) {
	const size = AheadBytes / 8
	s, _ := open(t, t.TempDir())
	for i := range 24 {
		put(t, s, size, fmt.Sprintf("k%02d", i))
	}
	flip(t, s.dir, ".vlog", "<k02>", 50)
	s.shed(true)
	s.ReadAhead("k", "k01")
	for deadline := time.Now().Add(time.Minute); s.touched.Load() < AheadBytes; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("only %d bytes were read", s.touched.Load())
		}
	}
	s.stopBackground()
	s.background.Wait()
	if read := s.touched.Load(); read > 2*AheadBytes {
		t.Errorf("%d bytes were read", read)
	}
	holds(t, s, size, "+!+", "k01", "k02", "k03")
}
