package pack

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"
)

func packer(t testing.TB, compression string, enciphered bool) *Packer {
	config := Config{Compression: compression, Now: func() time.Time { return time.Unix(1e9, 0) }}
	if enciphered {
		block, _ := aes.NewCipher(make([]byte, 16))
		config.Cipher, _ = cipher.NewGCM(block)
	}
	p, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(b)
	return b
}

func TestBlocksComeBack(t *testing.T) {
	text := bytes.Repeat([]byte("the same again, "), 4000)
	for _, compression := range []string{"auto", "zstd", "s2", "none"} {
		for _, enciphered := range []bool{false, true} {
			out, in := packer(t, compression, enciphered), packer(t, "", enciphered)
			for _, block := range [][]byte{{}, []byte("short"), noise(MaxBlockBytes), text} {
				packed := out.Pack(slices.Clone(block))
				if shrunk := len(packed) < len(block)/10; shrunk != (len(block) == len(text) && compression != "none") ||
					len(packed) > len(block)+MaxOverhead || enciphered && bytes.Contains(packed, []byte("same again")) {
					t.Errorf("%s packs %d bytes into %d", compression, len(block), len(packed))
				}
				if _, err := in.Unpack(slices.Clone(packed), len(block)-1); err == nil && len(block) > 0 {
					t.Errorf("%s passes the limit", compression)
				}
				if got, err := in.Unpack(packed, len(block)); err != nil || !bytes.Equal(got, block) {
					t.Errorf("%s: %d bytes come back as %d, %v", compression, len(block), len(got), err)
				}
			}
		}
	}
}

func TestTheCipherNoticesChangesAndNeverRepeats(t *testing.T) {
	p := packer(t, "none", true)
	first, second := p.Pack([]byte("secret")), p.Pack([]byte("secret"))
	if bytes.Equal(first[:6], second[:6]) {
		t.Error("a nonce was used twice")
	}
	for i := range first {
		changed := slices.Clone(first)
		changed[i]++
		if _, err := p.Unpack(changed, 100); err == nil {
			t.Errorf("byte %d can be changed", i)
		}
	}
}

func TestNoiseIsNotTried(t *testing.T) {
	for _, size := range []int{1 << 10, 4 << 10, 16 << 10, 64 << 10} {
		if mayShrink(noise(size)) {
			t.Errorf("%d random bytes are taken to shrink", size)
		}
	}
}

func TestABombTakesNoMemory(t *testing.T) {
	p, zeros := packer(t, "", false), make([]byte, 32<<20)
	for _, id := range []codecID{zstdID, s2ID} {
		bomb, _ := p.codec(id).Compress(nil, zeros)
		for _, declared := range []uint32{1000, MaxBlockBytes, 32 << 20} {
			packed := append(binary.LittleEndian.AppendUint32(slices.Clone(bomb), declared), byte(id))
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := p.Unpack(packed, MaxBlockBytes)
			runtime.ReadMemStats(&after)
			if err == nil || after.TotalAlloc-before.TotalAlloc > 4<<20 {
				t.Errorf("codec %d, declared as %d: %v, after taking %d bytes", id, declared, err, after.TotalAlloc-before.TotalAlloc)
			}
		}
	}
}

func TestAutoFollowsTheLink(t *testing.T) {
	var p autoCodec
	now := time.Unix(1e9, 0)
	send := func(d, compressing, waiting time.Duration, percentLeft int) codecID {
		for end := now.Add(d); now.Before(end); now = now.Add(compressing + waiting) {
			if p.codec(now) != plain {
				p.spent(now, now.Add(compressing), 100, percentLeft)
			}
		}
		return p.codec(now)
	}
	for _, c := range []struct {
		d, waiting time.Duration
		left       int
		want       codecID
	}{
		{time.Second, time.Millisecond, 20, zstdID}, {300 * time.Millisecond, 0, 20, s2ID}, {time.Second, 0, 20, plain},
		{3 * autoHold, time.Millisecond, 20, zstdID},
		// A small gain is worth having on a slow link only.
		{time.Second, 100 * time.Millisecond, 96, zstdID}, {time.Second, 9 * time.Millisecond, 96, plain},
	} {
		if got := send(c.d, time.Millisecond, c.waiting, c.left); got != c.want {
			t.Errorf("after %s with waits of %s: codec %d, want %d", c.d, c.waiting, got, c.want)
		}
	}
}

func TestAMeteredChannelCompressesHarderAndNeverStops(t *testing.T) {
	var table []byte
	for r := rand.New(rand.NewPCG(1, 1)); len(table) < 64<<10; {
		table = fmt.Appendf(table, "%d,%s,EUR\n", r.IntN(500), []string{"fresh milk", "rye bread", "ground coffee"}[r.IntN(3)])
	}
	usual := len(packer(t, "zstd", false).Pack(slices.Clone(table)))
	for _, compression := range []string{"auto", "zstd"} {
		p := packer(t, compression, false)
		p.config.Metered = true
		if got := len(p.Pack(slices.Clone(table))); got >= usual {
			t.Errorf("%s gives %d bytes, and %d if it is not metered", compression, got, usual)
		}
		p.autoCodec = autoCodec{step: len(autoSteps) - 1, until: p.config.Now().Add(autoHold)}
		if got := len(p.Pack(slices.Clone(table))); got != usual {
			t.Errorf("short of processor time, %s gives %d bytes, want %d", compression, got, usual)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	for _, compression := range []string{"zstd", "s2", "none"} {
		f.Add(packer(f, compression, false).Pack(bytes.Repeat([]byte("abc"), 100)))
	}
	plain, enciphered := packer(f, "", false), packer(f, "", true)
	f.Fuzz(func(t *testing.T, packed []byte) {
		for _, p := range []*Packer{plain, enciphered} {
			if block, _ := p.Unpack(slices.Clone(packed), 1000); len(block) > 1000 {
				t.Errorf("%d bytes came out", len(block))
			}
		}
	})
}
