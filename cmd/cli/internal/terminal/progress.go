package terminal

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/names"
)

const (
	barCells     = 20
	barNameRunes = 12 // keeps the line within 80 columns
	barInterval  = 200 * time.Millisecond
)

// A Progress is a bar with the rate and the time left. It shows only on a terminal, and only once a transfer is slow.
type Progress struct {
	out          io.Writer // nil if nothing is shown
	name         string
	start, drawn time.Time
	resumedAt    int64
	counts       bool // of things, not of bytes
}

// NewProgress returns a bar with this label.
func (tty *Terminal) NewProgress(name string) *Progress {
	if !IsTerminal(tty.Stderr) {
		return &Progress{}
	}
	if runes := []rune(Escape(name)); len(runes) > barNameRunes {
		return &Progress{out: tty.Stderr, name: "…" + string(runes[len(runes)-barNameRunes+1:])}
	}
	return &Progress{out: tty.Stderr, name: Escape(name)}
}

// NewCountProgress returns a bar that counts things of this name.
func (tty *Terminal) NewCountProgress(name string) *Progress {
	p := tty.NewProgress(name)
	p.counts = true
	return p
}

// Update redraws the bar, at most five times a second.
func (p *Progress) Update(done, total int64) {
	if p.out == nil {
		return
	}
	now := time.Now()
	if p.start.IsZero() {
		p.start, p.drawn, p.resumedAt = now, now, done
	}
	if now.Sub(p.drawn) >= barInterval {
		p.drawn = now
		fmt.Fprintf(p.out, "\r%s\x1b[K", p.line(done, total, now.Sub(p.start)))
	}
}

func (p *Progress) line(done, total int64, elapsed time.Duration) string {
	share := min(1, float64(done)/float64(max(total, 1)))
	cells := int(share * barCells)
	line := fmt.Sprintf("%s [%s%s]", p.name, strings.Repeat("=", cells), strings.Repeat(" ", barCells-cells))
	if p.counts {
		return fmt.Sprintf("%s %d of %d", line, done, total)
	}
	line += fmt.Sprintf(" %d%% of %s", int(share*100), names.FormatSize(total))
	if rate := float64(done-p.resumedAt) / elapsed.Seconds(); rate >= 1 {
		line += fmt.Sprintf(", %s/s, %s left", names.FormatSize(int64(rate)), FormatSeconds(max(1, float64(total-done)/rate)))
	}
	return line
}

// Clear removes the bar from the screen.
func (p *Progress) Clear() {
	if p.drawn != p.start {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}

// Reader returns a reader of in that moves the bar from done towards total.
func (p *Progress) Reader(in io.Reader, done, total int64) *ProgressReader {
	return &ProgressReader{in: in, bar: p, Done: done, total: total}
}

// ProgressReader moves a bar as it is read.
type ProgressReader struct {
	in          io.Reader
	bar         *Progress
	Done, total int64
}

func (r *ProgressReader) Read(p []byte) (int, error) {
	r.bar.Update(r.Done, r.total)
	n, err := r.in.Read(p)
	r.Done += int64(n)
	return n, err
}
