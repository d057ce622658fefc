package inbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
)

// batchMessages is how many messages share their syncs.
const batchMessages = 256

var errNoRoom = errors.New("the disk has too little room")

// A lander takes batches of messages from the queue to the folder. After an error, close it and make a new one.
type lander struct {
	opts    *Options
	early   *earlyCopier
	journal *journal
	leases  *leases
	waiting waitList
}

// newLander first undoes the half-done batch that a kill or a failure left.
func newLander(ctx context.Context, opts *Options, early *earlyCopier) (*lander, error) {
	unit, err := opts.OpenUnit()
	if err != nil {
		return nil, err
	}
	dir, err := opts.location().Open()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	journal, err := openJournal(ctx, unit, opts.tokens(), opts.StateDir)
	if err != nil {
		return nil, err
	}
	if err := dir.Sweep(opts.tokens().isLeftover); err != nil {
		return nil, err
	}
	batch := batchMessages
	if len(opts.Exec) > 0 {
		batch = 1 // A command must find its own file, not one that has replaced it.
		if err := findProgram(opts.Exec[0]); err != nil {
			return nil, err
		}
	}
	leases, err := openLeases(unit, opts.Queue.Queue, batch)
	if err != nil {
		return nil, err
	}
	return &lander{opts: opts, early: early, journal: journal, leases: leases, waiting: newWaitList()}, nil
}

func (l *lander) close() { l.leases.close() }

// land gives each message of a batch its outcome. It returns only a failure that concerns all of them.
func (l *lander) land(ctx context.Context, batch []*arrival) error {
	if len(batch) == 0 {
		return nil
	}
	dir, err := l.opts.location().Open()
	if err != nil {
		return err
	}
	defer dir.Close()
	staged, err := l.stage(ctx, dir, batch)
	if err != nil {
		return err
	}
	if err := l.place(ctx, dir, staged); err != nil {
		return err
	}
	var done []*arrival
	for _, a := range batch {
		if a.err == nil && len(l.opts.Exec) > 0 && a.landedAs != "" {
			a.err = runCommand(ctx, l.opts, a, dir.Path(a.landedAs))
			if _, ran := errors.AsType[*commandError](a.err); ran {
				l.leases.fail(a, message.Nack)
			} else if a.err != nil {
				return a.err
			}
		}
		if a.err == nil {
			done = append(done, a)
		}
	}
	return l.leases.ack(ctx, done, l.journal.forget)
}

// stage writes a part for each message that has yet to land, and returns those.
func (l *lander) stage(ctx context.Context, dir *folder.Folder, batch []*arrival) (staged []*arrival, err error) {
	subfolders := map[string]error{}
	for _, a := range batch {
		if a.err == nil && l.hasLanded(dir, a) {
			continue
		}
		if a.err == nil {
			a.aim(l.opts, time.Now())
		}
		if a.err == nil {
			a.err = l.waiting.blocks(a.name)
		}
		if a.err != nil {
			l.hold(a, oneName)
			continue
		}
		if _, checked := subfolders[subfolderOf(a.name)]; !checked {
			subfolders[subfolderOf(a.name)] = prepareSubfolder(dir, a.name)
		}
		a.err = subfolders[subfolderOf(a.name)]
		if a.err != nil {
			l.hold(a, wholeSubfolder)
			continue
		}
		a.err = l.write(ctx, dir, a)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err() // The next start sweeps the parts away.
		case a.err == nil:
			staged = append(staged, a)
		case a.part != nil && a.size <= message.MaxInline:
			l.hold(a, wholeInbox) // Where a small part cannot be written, none can.
		default:
			l.hold(a, oneName)
		}
	}
	return staged, nil
}

// hasLanded reports whether an earlier delivery of the message left nothing to write. A command that has yet to
// succeed needs the file, so it lands again if it has been taken or changed.
func (l *lander) hasLanded(dir *folder.Folder, a *arrival) bool {
	entry, ok := l.journal.entries[a.key]
	switch {
	case !ok:
		return false
	case entry.Obsolete:
		a.order = older
	case len(l.opts.Exec) == 0:
		a.landedAs = entry.Name
	case entry.Token != "": // or else it landed before the inbox had a command
		if v, err := dir.Version(entry.Name); err != nil || v.Token() != entry.Token {
			return false
		}
		a.landedAs = entry.Name
	}
	return true
}

func (l *lander) write(ctx context.Context, dir *folder.Folder, a *arrival) error {
	if a.replace {
		if err := dir.CheckReplaceable(a.name); err != nil {
			return err
		}
	}
	a.part = l.early.take(ctx, dir, &a.header)
	if a.part != nil {
		return nil
	}
	if err := checkRoom(l.opts.Dir, a.size); err != nil {
		return err
	}
	a.part = dir.Part(l.opts.tokens().next())
	if err := a.fill(ctx, l.leases.consumer); err != nil {
		return errors.Join(err, a.part.Discard())
	}
	return nil
}

// place makes the staged parts durable, and gives them their names.
func (l *lander) place(ctx context.Context, dir *folder.Folder, staged []*arrival) error {
	if len(staged) == 0 {
		return nil
	}
	parts := make([]*folder.Part, len(staged))
	for i, a := range staged {
		parts[i] = a.part
	}
	if err := dir.Flush(parts...); err != nil {
		return err
	}
	if err := l.journal.add(ctx, dir, staged, len(l.opts.Exec) > 0); err != nil {
		return err
	}
	var unplaced []*arrival
	failed := map[string]error{}
	for _, a := range staged {
		a.err = failed[a.name] // so that files of one name keep their order
		if a.err == nil {
			a.err = a.place(l.opts.Log)
		}
		if a.err != nil {
			failed[a.name], unplaced = a.err, append(unplaced, a)
			l.hold(a, oneName)
		}
	}
	// In this order: an entry whose part is gone means that the message has landed.
	if err := errors.Join(dir.Sync(), l.journal.withdraw(ctx, unplaced)); err != nil {
		return err
	}
	var err error
	for _, a := range staged {
		if a.landedAs == "" {
			err = errors.Join(err, a.part.Discard())
		}
	}
	return err
}

// hold deals with a message that has failed: it waits, unless it can never land.
func (l *lander) hold(a *arrival, blocked reach) {
	switch {
	case errors.Is(a.err, fault.LeaseLost):
		l.leases.drop(a)
	case errors.Is(a.err, folder.ErrName) || errors.Is(a.err, fault.Invalid) || errors.Is(a.err, fault.Damaged):
		l.opts.Log.Warn("inbox refused a message", "queue", l.opts.Queue.Queue, "id", a.header.ID, "error", a.err)
		l.leases.fail(a, message.Reject)
	default:
		l.waiting.add(a, blocked)
	}
}

// checkAgain makes the checks that come before a message's body is read.
func (l *lander) checkAgain(t target) error {
	dir, err := l.opts.location().Open()
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := prepareSubfolder(dir, t.name); err != nil {
		return err
	}
	if t.replace {
		if err := dir.CheckReplaceable(t.name); err != nil {
			return err
		}
	}
	return errors.Join(dir.Sync(), checkRoom(l.opts.Dir, t.size))
}

func prepareSubfolder(dir *folder.Folder, name string) error {
	if err := dir.Prepare(name); err != nil {
		return err
	}
	return dir.CheckSameDisk(name)
}

// checkRoom keeps a large file from filling the disk at each try. Some file systems always claim to have no room at
// all, so that answer is left to the write.
func checkRoom(dir string, size int64) error {
	if size <= message.MaxInline {
		return nil
	}
	if free, err := durable.FreeDisk(dir); err == nil && 0 < free && free < size {
		return fmt.Errorf("%w for %s", errNoRoom, names.FormatSize(size))
	}
	return nil
}
