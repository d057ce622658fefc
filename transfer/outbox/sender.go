package outbox

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"time"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/transfer/internal/problems"
)

// roundTime is how long a round goes on sending before the outbox looks round again.
const roundTime = time.Second

// A sender decides which files of an outbox go, and when. After an error, make a new one.
type sender struct {
	opts     *Options
	scanner  scanner
	schedule schedule
	files    fileList
	late     *lateWrites
	sent     *sentList // nil until the first round has loaded it

	backlog bool // the last round left files that were ready
	hold    hold

	failures problems.Groups // of single files
	refusal  error           // why the queue does not take the next file
	refused  string          // that file's name
	backoff  problems.Backoff
}

func newSender(opts *Options, late *lateWrites) *sender {
	return &sender{opts: opts, late: late, scanner: scanner{opts: opts}, files: fileList{limit: maxFiles}}
}

// round scans the folder if that is due, sends what is ready, and returns how long to pause before the next.
func (s *sender) round(ctx context.Context) (pause time.Duration, err error) {
	if s.sent == nil {
		unit, err := s.opts.OpenUnit()
		if err != nil {
			return 0, err
		}
		s.sent, err = loadSent(ctx, unit, s.opts.Name())
		if err != nil {
			return 0, err
		}
	}
	r, err := openRemover(s.opts, s.late)
	if err != nil {
		return 0, err
	}
	defer r.close()
	if s.schedule.due(s.scanner.stamps, s.backlog) {
		if err := s.scan(ctx, r); err != nil {
			return 0, err
		}
	}

	start, waiting := time.Now(), len(s.files.list)
	if err := s.send(ctx, r); err != nil {
		return 0, err
	}
	if err := s.late.restore(ctx, r.dir, s.opts.Settle); err != nil {
		s.failures.Add("the rest of a sent file", err)
	}
	progress := len(s.files.list) < waiting
	if progress || s.refusal == nil {
		s.backoff = problems.Backoff{}
	}
	poll := max(min(s.opts.Settle/4, maxPoll), minPoll)
	switch {
	case s.refusal != nil:
		return s.backoff.Next(), nil
	case s.backlog:
		return 0, nil
	case progress:
		return poll, nil
	}
	return max(poll, min(idleShare*time.Since(start), maxRest)), nil
}

// scan lists the files afresh, and tidies up after removals that were cut short.
func (s *sender) scan(ctx context.Context, r remover) (err error) {
	defer s.schedule.scanned(time.Now())
	seen, markers := map[string]bool{}, map[string]bool{}
	s.files.rebuild(func(found func(string, folder.Version)) {
		err = s.scanner.scan(r.dir, func(name string, v folder.Version) {
			sent := s.sent.has(v)
			if sent {
				seen[v.Token()] = true
			}
			if r.suffix == "" || !isMissing(r.dir, name+r.suffix) {
				found(name, v)
			} else if aside := markerAside(name, v.Token()); sent || !isMissing(r.dir, aside) {
				markers[aside] = true
				found(name, v)
			}
		})
	})
	if err != nil {
		return err
	}
	for _, aside := range s.scanner.leftovers {
		token, name := tokenOf(aside), path.Join(path.Dir(aside), "recovered")
		if rows := s.sent.files[token]; rows != nil {
			name = path.Join(path.Dir(aside), path.Base(rows[0].Name))
		}
		if err := r.finish(ctx, aside, name); err != nil {
			seen[token] = true
			s.noteLeftover(aside, err)
		}
	}
	for _, marker := range s.scanner.markers {
		if !markers[marker] {
			s.noteLeftover(marker, r.dir.Remove(marker))
		}
	}
	if err := r.sync(); err != nil {
		return err
	}
	return s.sent.keepOnly(ctx, r.dir, seen)
}

func (s *sender) noteLeftover(name string, err error) {
	if err != nil && !isChange(err) && !errors.Is(err, folder.ErrBeingWritten) {
		s.scanner.failures.Add(name, err)
	}
}

// isChange reports whether err only says that the list of files is out of date.
func isChange(err error) bool {
	return errors.Is(err, folder.ErrChanged) || errors.Is(err, fs.ErrNotExist)
}

// send goes through the files from the oldest, until the queue refuses one or the round's time is up.
func (s *sender) send(ctx context.Context, r remover) error {
	s.refusal, s.backlog = nil, false
	b := batch{opts: s.opts, remover: r, sent: s.sent}
	start, n := time.Now(), 0
	unsettled, held := false, false
	for ; n < len(s.files.list) && !s.backlog && ctx.Err() == nil; n++ {
		f := s.files.list[n]
		switch {
		case s.scanner.twins.unfinished(f):
			continue
		case f.outdated() || !s.settled(f, start):
			unsettled = true
			continue
		case f.failure != nil && start.Before(f.failure.retryAt):
			continue
		}
		held = unsettled && s.hold.lasts(start, s.schedule.looked, s.opts.Settle)
		if held {
			break
		}
		s.refusal, s.refused = b.add(ctx, f), f.name
		s.backlog, unsettled = s.refusal != nil, unsettled || f.outdated()
		if b.full() {
			if err := b.finish(ctx); err != nil {
				return err
			}
			s.backlog = s.backlog || time.Since(start) > roundTime
		}
	}
	if !held {
		s.hold = hold{}
	}
	if err := b.finish(ctx); err != nil {
		return err
	}
	s.review(n)
	return nil
}

// settled reports whether a file has stayed as it is for long enough. There must also have been a further look at the
// folder, since the scan that found the file may have missed an older one that was written while it ran.
func (s *sender) settled(f *file, now time.Time) bool {
	return s.schedule.looked.After(f.since) && (s.opts.ReadySuffix != "" || now.Sub(f.since) >= s.opts.Settle)
}

// review drops the files that have gone from among the first n, and collects the failures of the rest.
func (s *sender) review(n int) {
	s.failures = problems.Groups{}
	for _, f := range s.files.list[:n] {
		switch {
		case f.gone || f.failure == nil:
		case f.outdated():
			s.schedule.scanSoon()
		case !errors.Is(f.failure.err, folder.ErrBeingWritten) || time.Since(f.since) > openTooLong:
			s.failures.Add(f.name, f.failure.err)
		}
	}
	s.files.dropGone(n)
}
