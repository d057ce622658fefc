package cli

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

// A progress is a bar with the rate and the time left. It shows only on a terminal, and only once a transfer is slow.
type progress struct {
	out          io.Writer // nil if nothing is shown
	name         string
	start, drawn time.Time
	resumedAt    int64
}

func (a *app) newProgress(name string) *progress {
	if !isTerminal(a.stderr) {
		return &progress{}
	}
	if runes := []rune(escape(name)); len(runes) > barNameRunes {
		return &progress{out: a.stderr, name: "…" + string(runes[len(runes)-barNameRunes+1:])}
	}
	return &progress{out: a.stderr, name: escape(name)}
}

func (p *progress) update(done, total int64) {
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

func (p *progress) line(done, total int64, elapsed time.Duration) string {
	share := min(1, float64(done)/float64(max(total, 1)))
	cells := int(share * barCells)
	line := fmt.Sprintf("%s [%s%s] %d%% of %s", p.name, strings.Repeat("=", cells), strings.Repeat(" ", barCells-cells),
		int(share*100), names.FormatSize(total))
	if rate := float64(done-p.resumedAt) / elapsed.Seconds(); rate >= 1 {
		line += fmt.Sprintf(", %s/s, %s left", names.FormatSize(int64(rate)), formatSeconds(max(1, float64(total-done)/rate)))
	}
	return line
}

func (p *progress) clear() {
	if p.drawn != p.start {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}

// progressReader moves a bar as it is read.
type progressReader struct {
	in          io.Reader
	bar         *progress
	done, total int64
}

func (r *progressReader) Read(p []byte) (int, error) {
	r.bar.update(r.done, r.total)
	n, err := r.in.Read(p)
	r.done += int64(n)
	return n, err
}
