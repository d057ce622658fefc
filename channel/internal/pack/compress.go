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

func (p *Packer) choose() codecID {
	switch {
	case p.config.Plugin != nil:
		return pluginID
	case p.config.Compression == "none":
		return plain
	case p.config.Compression == "s2":
		return s2ID
	case p.config.Compression == "zstd":
		return zstdID
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.autoCodec.codec(p.config.Now())
}

func (p *Packer) compress(block []byte) []byte {
	id := p.choose()
	// A plug-in may know a pattern that the estimate does not see.
	if id == plain || len(block) < minCompressBytes || id != pluginID && !mayShrink(block) {
		return append(block, byte(plain))
	}
	began, before := p.config.Now(), len(block)
	Borrow(func(buf []byte) {
		small, err := p.codec(id).Compress(buf, block)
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
	encoders = sync.Pool{New: func() any {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(MaxBlockBytes), zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true)) // valid options
		return e
	}}
	decoders = sync.Pool{New: func() any {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true),
			zstd.WithDecoderMaxMemory(2*MaxBlockBytes)) // valid options
		return d
	}}
)

type zstdCodec struct{}

func (zstdCodec) Compress(dst, src []byte) ([]byte, error) {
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
