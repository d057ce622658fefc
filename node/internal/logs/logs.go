// Package logs keeps a node's latest log lines in memory, for `postroad logs`.
package logs

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
)

const (
	maxLines     = 2000
	maxLineBytes = 1024 // a longer one is cut
	defaultCount = 100
)

// A Buffer holds the last maxLines lines. It is safe for concurrent use.
type Buffer struct {
	id string // tells its positions from those of a buffer before a restart

	mu      sync.Mutex // guards the fields below
	lines   [maxLines]admin.LogLine
	written uint64        // line n lies at n % maxLines
	grown   chan struct{} // closed by the next line; nil while nobody waits
}

// NewBuffer returns an empty buffer.
func NewBuffer() *Buffer { return &Buffer{id: rand.Text()[:8]} }

// Tee returns a logger that writes to log, and from level INFO up also to the buffer.
func (b *Buffer) Tee(log *slog.Logger) *slog.Logger {
	return slog.New(slog.NewMultiHandler(log.Handler(), slog.NewTextHandler(b, nil)))
}

// Write takes one line of a slog.TextHandler, which begins with the time and the level.
func (b *Buffer) Write(p []byte) (int, error) {
	text := strings.TrimSuffix(string(p[:min(len(p), maxLineBytes)]), "\n")
	if len(p) > maxLineBytes {
		text = strings.ToValidUTF8(text, "") + "…"
	}
	_, text, _ = strings.Cut(text, "level=")
	level, text, _ := strings.Cut(text, " ")

	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines[b.written%maxLines] = admin.LogLine{Time: time.Now().UTC(), Level: level, Text: text}
	b.written++
	if b.grown != nil {
		close(b.grown)
		b.grown = nil
	}
	return len(p), nil
}

// Read implements admin.ReadLog.
func (b *Buffer) Read(ctx context.Context, s admin.LogSearch) (admin.LogPage, error) {
	if s.Count < 0 || s.Count > maxLines {
		return admin.LogPage{}, fault.New(fault.Invalid, "a node keeps %d lines of its log", maxLines).WithRemedy("ask for 1 to %d", maxLines)
	}
	page, grown := b.page(s)
	if len(page.Lines) > 0 || s.WaitSeconds <= 0 {
		return page, nil
	}
	select {
	case <-grown:
		page, _ = b.page(s)
	case <-time.After(time.Duration(min(s.WaitSeconds, admin.MaxLogWait.Seconds()) * float64(time.Second))):
	case <-ctx.Done():
	}
	return page, nil
}

func (b *Buffer) page(s admin.LogSearch) (page admin.LogPage, grown <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	from := b.written - min(b.written, uint64(cmp.Or(s.Count, defaultCount)))
	if s.After != "" {
		from = 0 // a position from before a restart is followed by all there is
		if n, err := strconv.ParseUint(strings.TrimPrefix(s.After, b.id+"-"), 10, 64); err == nil {
			from = min(n, b.written)
		}
	}
	oldest := b.written - min(b.written, maxLines)
	page = admin.LogPage{Lines: []admin.LogLine{}, Next: fmt.Sprintf("%s-%d", b.id, b.written), Missed: oldest - min(oldest, from)}
	for n := max(from, oldest); n < b.written; n++ {
		page.Lines = append(page.Lines, b.lines[n%maxLines])
	}
	if b.grown == nil {
		b.grown = make(chan struct{})
	}
	return page, b.grown
}
