package pack

import (
	"encoding/binary"
	"sync"
	"time"

	"github.com/klauspost/compress"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/postroad-mq/postroad/plugins"
)

// A codecID travels with each block. The numbers never change.
type codecID byte

const (
	plain codecID = iota
	zstdID
	s2ID
	pluginID
)

const (
	minCompressBytes = 128
	sampleBytes      = 2 << 10
	autoWindow       = 250 * time.Millisecond
	autoHold         = 5 * time.Second
	// The share of its time that a sender may always spend compressing, and the share that it never should.
	leastBusy, mostBusy = 0.02, 0.75
)

func (p *Packer) codec(id codecID) plugins.Codec {
	switch id {
	case zstdID:
		return zstdCodec{}
	case s2ID:
		return s2Codec{}
	case pluginID:
		return p.config.Plugin
	}
	return nil
}

// choose returns the codec for the next block, which is nil for plain.
func (p *Packer) choose() (codecID, plugins.Codec) {
	id, fixed := fixedCodecs[p.config.Compression]
	if p.config.Plugin != nil {
		id, fixed = pluginID, true
	}
	if fixed && (id != zstdID || !p.config.Metered) {
		return id, p.codec(id)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	id = p.autoCodec.codec(p.config.Now())
	if p.config.Metered { // where auto would leave zstd, it only lowers the level
		return zstdID, zstdCodec{strong: id == zstdID}
	}
	return id, p.codec(id)
}

var fixedCodecs = map[string]codecID{"none": plain, "s2": s2ID, "zstd": zstdID}

func (p *Packer) compress(block []byte) []byte {
	id, codec := p.choose()
	// The estimate misses small gains, and the patterns that a plug-in may know.
	alwaysTry := p.config.Metered || id == pluginID
	if id == plain || len(block) < minCompressBytes || !alwaysTry && !mayShrink(block) {
		return append(block, byte(plain))
	}
	began, before := p.config.Now(), len(block)
	Borrow(func(buf []byte) {
		small, err := codec.Compress(buf, block)
		if err != nil || len(small)+lengthBytes >= len(block) {
			id = plain
			return
		}
		block = binary.LittleEndian.AppendUint32(append(block[:0], small...), uint32(len(block)))
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.autoCodec.spent(began, p.config.Now(), before, len(block))
	return append(block, byte(id))
}

// mayShrink looks at two samples of a large block, because the estimate is not much faster than s2 itself.
func mayShrink(block []byte) bool {
	if len(block) <= 2*sampleBytes {
		return compress.Estimate(block) >= 0.1
	}
	return mayShrink(block[len(block)/4:][:sampleBytes]) || mayShrink(block[len(block)-sampleBytes:])
}

// autoCodec chooses the codec of `compression: auto`. It steps to the next cheaper codec for a while in two cases:
// when the sender spends most of its time compressing, because the link is then faster than the codec; and when
// compression costs more time than it saves.
type autoCodec struct {
	since time.Time // when the window began
	busy  time.Duration
	step  int
	until time.Time

	before, after int // the window's bytes
}

var autoSteps = [...]codecID{zstdID, s2ID, plain}

func (p *autoCodec) codec(now time.Time) codecID {
	if p.step > 0 && now.After(p.until) {
		*p = autoCodec{step: p.step - 1, since: now, until: now.Add(autoHold)}
	}
	return autoSteps[p.step]
}

func (p *autoCodec) spent(began, now time.Time, before, after int) {
	p.before, p.after = p.before+before, p.after+after
	// One long call is a stalled process, and says nothing of the codec.
	p.busy += min(now.Sub(began), autoWindow/25)
	if window := now.Sub(p.since); window >= autoWindow {
		saved := 1 - float64(p.after)/float64(p.before)
		if p.busy.Seconds() > window.Seconds()*min(max(saved, leastBusy), mostBusy) && p.step < len(autoSteps)-1 {
			p.step, p.until = p.step+1, now.Add(autoHold)
		}
		p.since, p.busy, p.before, p.after = now, 0, 0, 0
	}
}

// The coders are made on first use, shared by all channels, and collected when no longer used.
var (
	fastEncoders   = newEncoders(zstd.SpeedFastest)
	strongEncoders = newEncoders(zstd.SpeedBetterCompression)
	decoders       = sync.Pool{New: func() any {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true),
			zstd.WithDecoderMaxMemory(2*MaxBlockBytes)) // valid options
		return d
	}}
)

func newEncoders(level zstd.EncoderLevel) *sync.Pool {
	return &sync.Pool{New: func() any {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(MaxBlockBytes), zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true)) // valid options
		return e
	}}
}

type zstdCodec struct{ strong bool }

func (c zstdCodec) Compress(dst, src []byte) ([]byte, error) {
	encoders := fastEncoders
	if c.strong {
		encoders = strongEncoders
	}
	e := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(e)
	return e.EncodeAll(src, dst), nil
}

func (zstdCodec) Decompress(dst, src []byte) error {
	d := decoders.Get().(*zstd.Decoder)
	defer decoders.Put(d)
	block, err := d.DecodeAll(src, dst[:0:len(dst)])
	if err == nil && len(block) != len(dst) {
		return errMalformed
	}
	copy(dst, block) // the decoder is free to have moved it
	return err
}

type s2Codec struct{}

func (s2Codec) Compress(dst, src []byte) ([]byte, error) {
	return append(dst, s2.Encode(dst[len(dst):cap(dst)], src)...), nil
}

func (s2Codec) Decompress(dst, src []byte) error {
	if size, err := s2.DecodedLen(src); err != nil || size != len(dst) {
		return errMalformed
	}
	_, err := s2.Decode(dst, src)
	return err
}
