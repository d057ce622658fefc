package outbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/folder"
)

const (
	maxWatched = 256
	watchTime  = 10 * time.Minute
)

// lateWrites watches the latest files that were removed although the system could not say whether a program had them
// open. If one grows, a copy goes back into the outbox, so that the rest of what its writer wrote is not lost.
type lateWrites struct{ files []*watched }

type watched struct {
	*folder.Removed
	name       string
	sent, seen string    // the tokens of what was last sent or restored, and of what is there now
	since      time.Time // of seen
}

func (l *lateWrites) watch(file *folder.Removed, name, token string) {
	l.files = append(l.files, &watched{file, name, token, token, time.Now()})
	if len(l.files) > maxWatched {
		l.drop(max(slices.IndexFunc(l.files, func(w *watched) bool { return w.seen == w.sent }), 0))
	}
}

func (l *lateWrites) drop(i int) {
	l.files[i].Close()
	l.files = slices.Delete(l.files, i, i+1)
}

// restore puts back each file that has changed, once it has settled again.
func (l *lateWrites) restore(ctx context.Context, dir *folder.Folder, settle time.Duration) (failures error) {
	for i, w := range slices.Backward(l.files) {
		v, err := w.Version()
		switch {
		case err != nil: // its disk has gone
			l.drop(i)
		case v.Token() != w.seen:
			w.seen, w.since = v.Token(), time.Now()
		case w.seen != w.sent && time.Since(w.since) >= settle:
			if err := w.Restore(ctx, dir, w.name); err != nil {
				failures = errors.Join(failures, err)
			} else {
				w.sent = w.seen
			}
		case w.seen == w.sent && time.Since(w.since) > watchTime:
			l.drop(i)
		}
	}
	return failures
}

func (l *lateWrites) close() {
	for _, w := range l.files {
		w.Close()
	}
}
