package delta

import (
	"context"
	"encoding/binary"
	"io"

	"github.com/klauspost/compress/zstd"
)

const (
	// minInStepBytes and keyBytes are the shortest copies that pay: from where the base has kept step, and from elsewhere.
	minInStepBytes = 12
	// A copy under doubtfulBytes from elsewhere may be a chance likeness, so the search stays on the place before it too.
	doubtfulBytes = 128
	// Where nothing matches, the search lengthens its step after every patientStrides of the index, up to maxSkip bytes.
	patientStrides = 8
	maxSkip        = 31

	samples = 128
	// minHits is how many of the samples must be in the base.
	minHits = samples / 16
)

// Make writes the delta from base to target. It fails with ErrNoGain, having written nothing, if samples show that
// the base holds next to nothing of the target.
func Make(ctx context.Context, out io.Writer, base, target File) error {
	index, err := newIndex(ctx, base)
	if err != nil {
		return err
	}
	m := &matcher{index: index, base: newPages(base)}
	if err := m.sample(target); err != nil {
		return err
	}
	if _, err := out.Write([]byte{format}); err != nil {
		return err
	}
	packed, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(zstdWindowBytes), zstd.WithEncoderCRC(false))
	if err != nil {
		return err
	}
	w := sectionWriter{out: packed}
	buf := make([]byte, min(sectionBytes, target.Size()))
	for start := int64(0); start < target.Size(); start += sectionBytes {
		if err := ctx.Err(); err != nil {
			return err
		}
		section := buf[:min(sectionBytes, target.Size()-start)]
		if err := readFull(target, section, start); err != nil {
			return err
		}
		runs := m.match(section, start)
		if m.base.err != nil {
			return m.base.err
		}
		if err := w.write(section, runs); err != nil {
			return err
		}
	}
	return packed.Close()
}

// A run is bytes of a section that the base has too.
type run struct {
	start, end int   // in the section
	shift      int64 // the place in the base, less that in the target
}

// A matcher finds the runs of one section after another.
type matcher struct {
	index *index
	base  *pages
	runs  []run
	// After an edit, the files most likely go on as they did before it. These are the shifts of the last run, and of the
	// last one that was too long for chance.
	shifts [2]int64
}

// sample looks for short stretches from all over the target in the base.
func (m *matcher) sample(target File) error {
	buf, hits := make([]byte, min(4*m.index.stride+2*keyBytes, sectionBytes, target.Size())), 0
	for i := range int64(samples) {
		start := (target.Size() - int64(len(buf))) / samples * i
		if err := readFull(target, buf, start); err != nil {
			return err
		}
		for at := range buf {
			if _, ok := m.lookUp(buf[at:]); ok {
				hits++
				break
			}
		}
	}
	if hits < minHits && m.base.err == nil {
		return ErrNoGain
	}
	return m.base.err
}

// lookUp returns a place at which the base has the first keyBytes of b.
func (m *matcher) lookUp(b []byte) (offset int64, ok bool) {
	if len(b) < keyBytes {
		return 0, false
	}
	offset, ok = m.index.find(b)
	return offset, ok && m.base.matchForward(offset, b[:keyBytes]) == keyBytes
}

// match returns the runs of a section that lies at start in the target. They are good until the next call.
func (m *matcher) match(section []byte, start int64) []run {
	m.runs = m.runs[:0]
	for at, literalFrom := 0, 0; at < len(section); {
		r, ok := m.runAt(section, start, at)
		if !ok {
			// The longer nothing matches, the more is skipped. An odd step still meets every place of the index.
			at += min(1+2*((at-literalFrom)/(patientStrides*int(m.index.stride))), maxSkip)
			continue
		}
		m.add(section, start, r)
		at, literalFrom = r.end, r.end
	}
	return m.runs
}

// runAt returns a run that begins at a place in the section.
func (m *matcher) runAt(section []byte, start int64, at int) (best run, ok bool) {
	rest, position := section[at:], start+int64(at)
	for i, shift := range m.shifts {
		if i > 0 && shift == m.shifts[0] {
			break
		}
		if n := m.base.matchForward(position+shift, rest); n >= minInStepBytes && at+n > best.end {
			best, ok = run{at, at + n, shift}, true
		}
	}
	if best.end-at >= doubtfulBytes {
		return best, true
	}
	if offset, found := m.lookUp(rest); found {
		if end := at + m.base.matchForward(offset, rest); end >= best.end+minInStepBytes {
			return run{at, end, offset - position}, true
		}
	}
	return best, ok
}

// add follows a run backward, over literal bytes and over shorter runs that it makes needless.
func (m *matcher) add(section []byte, start int64, r run) {
	if r.end-r.start >= doubtfulBytes {
		m.shifts[1] = r.shift
	}
	m.shifts[0] = r.shift

	// Looking back over earlier runs is limited to this one's length, so that the whole work stays linear.
	floor := max(m.lastEnd()-(r.end-r.start), 0)
	r.start -= m.base.matchBackward(start+int64(r.start)+r.shift, section[floor:r.start])
	for len(m.runs) > 0 && m.runs[len(m.runs)-1].start >= r.start {
		m.runs = m.runs[:len(m.runs)-1]
	}
	r.start = max(r.start, m.lastEnd())
	m.runs = append(m.runs, r)
}

func (m *matcher) lastEnd() int {
	if len(m.runs) == 0 {
		return 0
	}
	return m.runs[len(m.runs)-1].end
}

type sectionWriter struct {
	out                    io.Writer
	shift                  int64 // of the last copy
	instructions, literals []byte
}

func (w *sectionWriter) write(section []byte, runs []run) error {
	w.instructions, w.literals = w.instructions[:0], w.literals[:0]
	at := 0
	add := func(r run) {
		w.instructions = binary.AppendUvarint(w.instructions, uint64(r.start-at))
		w.instructions = binary.AppendUvarint(w.instructions, uint64(r.end-r.start))
		w.instructions = binary.AppendVarint(w.instructions, r.shift-w.shift)
		w.literals = append(w.literals, section[at:r.start]...)
		at, w.shift = r.end, r.shift
	}
	for _, r := range runs {
		add(r)
	}
	if at < len(section) {
		add(run{len(section), len(section), w.shift})
	}
	for _, b := range [][]byte{binary.AppendUvarint(nil, uint64(len(w.instructions))), w.instructions, w.literals} {
		if _, err := w.out.Write(b); err != nil {
			return err
		}
	}
	return nil
}
