package receive

import (
	"context"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/wake"
)

// peekPoll is how often `get --peek --at --wait` looks for more.
const peekPoll = 250 * time.Millisecond

// peekAt is `get --peek` at another node, which sends its messages in pages.
func peekAt(ctx context.Context, tty *terminal.Terminal, call admin.Caller, from admin.Selection, o takeOptions) error {
	search, shown, lastAt := admin.PeekSearch{Selection: from}, 0, time.Now()
	for o.count == 0 || shown < o.count {
		search.Limit = max(o.count-shown, 0)
		page, err := admin.Peek.Call(ctx, call, search)
		if ctx.Err() != nil {
			break
		} else if err != nil {
			return err
		}
		for _, m := range page.Messages {
			if err := printPeeked(tty, m); err != nil {
				return err
			}
			shown, lastAt = shown+1, time.Now()
		}
		search.After = page.Next
		if page.More || len(page.Messages) > 0 && o.wait > 0 {
			continue
		}
		if time.Since(lastAt) >= o.wait {
			break
		}
		wake.Sleep(ctx, peekPoll)
	}
	if shown < o.count {
		return exit.Errorf(exit.Fewer, "got %d of %s", shown, terminal.Plural(o.count, "message"))
	}
	return nil
}

func printPeeked(tty *terminal.Terminal, m message.View) error {
	text := m.BodyBase64
	switch {
	case m.File != nil:
		name := m.File.NameBase64.Or(m.File.Name)
		m.SetBody([]byte(name))
		text = []byte(terminal.Escape(name))
	case m.Body != nil:
		text = []byte(*m.Body)
	case m.BodyBase64 == nil:
		tty.Notef("%s has %s, which is too much to show from another node", m.ID, names.FormatSize(m.Size))
	}
	if tty.JSON {
		return terminal.PrintJSON(tty.Stdout, m)
	}
	_, err := fmt.Fprintf(tty.Stdout, "%s\n", text)
	return err
}
