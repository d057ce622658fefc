package logs

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/postroad-mq/postroad/internal/admin"
)

func TestABufferKeepsTheLatestLinesAndSaysWhatWasMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBuffer()
		log := b.Tee(slog.New(slog.DiscardHandler))
		read := func(s admin.LogSearch) admin.LogPage {
			page, err := b.Read(t.Context(), s)
			if err != nil {
				t.Fatal(err)
			}
			return page
		}
		start := read(admin.LogSearch{}).Next
		for i := range maxLines + 7 {
			log.Info("line", "n", i, "long", strings.Repeat("é", maxLineBytes))
		}
		page := read(admin.LogSearch{After: start})
		first := page.Lines[0]
		if page.Missed != 7 || len(page.Lines) != maxLines || !strings.HasPrefix(first.Text, "msg=line n=7 ") ||
			len(first.Text) > maxLineBytes || !utf8.ValidString(first.Text) {
			t.Fatalf("missed %d, and has %d from %.50v", page.Missed, len(page.Lines), first)
		}
		time.AfterFunc(time.Second, func() { log.Warn("two\nlines") })
		if got := read(admin.LogSearch{After: page.Next, WaitSeconds: 5}).Lines; len(got) != 1 || got[0].Level != "WARN" || got[0].Text != `msg="two\nlines"` {
			t.Errorf("%+v", got)
		}
		if got := read(admin.LogSearch{After: "earlier-5000"}).Lines; len(got) != maxLines {
			t.Errorf("after a restart it gave %d lines", len(got))
		}
	})
}
