package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/replica/consensus"
	"github.com/postroad-mq/postroad/internal/replica/copying"
	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/raftlog"
)

// openRun opens a member's log and data, checks that they have all that they once had, and applies what is known to be
// committed. If a read of unreadKey has failed before, it must now succeed.
func openRun(ctx context.Context, r *Replica, file *member.File, unreadKey string) (*run, error) {
	log, err := raftlog.Open(logPath(r.opts.Dir))
	if err != nil {
		return nil, err
	}
	state := file.State()
	run := &run{replica: r, file: file, log: log}
	run.ctx, run.fail = context.WithCancelCause(ctx)
	run.clock.offset.Store(int64(state.ClockOffset))
	run.copier, run.data = copying.New(run.ctx, r.mesh, file, log, data.Options{
		Dir: r.opts.Dir, Applied: state.Flushed, Log: r.opts.Log,
		Damaged: func(text string) { run.fail(fmt.Errorf("%w: %s", member.ErrDamaged, text)) },
	})
	if err := run.open(unreadKey); err != nil {
		return nil, errors.Join(err, run.close())
	}
	return run, nil
}

func (r *run) open(unreadKey string) error {
	state := r.file.State()
	if err := r.log.Resume(state.Flushed); err != nil {
		return err
	}
	committed, err := holdBodies(r.log, r.data, state)
	if err != nil {
		return err
	}
	if err := r.data.OpenStored(); err != nil {
		return err
	}
	if err := errors.Join(context.Cause(r.ctx), checkUnits(r.data, state, unreadKey)); err != nil {
		return err
	}
	for _, u := range r.data.Units() {
		committed = max(committed, u.Opened.Partial)
	}
	if committed > r.log.Last() {
		return fmt.Errorf("%w: its log ends at entry %d, and it has applied entry %d", member.ErrDamaged, r.log.Last(), committed)
	}
	if err := r.replay(committed); err != nil {
		return err
	}
	if err := r.maintain(); err != nil {
		return err
	}
	r.node, err = consensus.New(consensus.Options{
		File: r.file, Log: r.log, Applied: committed, Send: r.replica.mesh.Send, Hold: r.data.Hold, Apply: r.data.Apply, Logger: r.replica.opts.Log,
	})
	return err
}

// holdBodies keeps the bodies of the entries that may not be applied, and returns one that is known to be committed.
//
// A leader proposes a change of members only once the one before is committed. Raft depends on a member knowing that,
// and the log says so without a commit index being stored.
func holdBodies(log *raftlog.Log, d *data.Data, state member.State) (committed uint64, err error) {
	committed = max(state.Flushed, state.Roster.Index)
	var lastChange uint64
	for index := state.Flushed + 1; index <= log.Last(); index++ {
		e, err := log.Entry(index)
		if err != nil {
			return 0, err
		}
		d.Hold(e)
		if e.GetType() == pb.EntryConfChange {
			committed, lastChange = max(committed, lastChange), index
		}
	}
	return committed, nil
}

func checkUnits(d *data.Data, state member.State, unreadKey string) error {
	for _, name := range state.Units {
		if u := d.Find(name); u == nil || u.Opened.Whole < state.Flushed {
			return fmt.Errorf("%w: unit %s has lost commits that its log no longer has", member.ErrDamaged, name)
		}
	}
	copied := state.Copying != nil || state.Flushed <= state.CopiedAt // its last writes may be pages, which no log has
	if copied && slices.ContainsFunc(d.Units(), func(u *data.Unit) bool { return u.Engine.LostWrites() > 0 }) {
		return fmt.Errorf("%w: it has lost a part of what it had copied", member.ErrDamaged)
	}
	for _, u := range d.Units() {
		if unreadKey == "" {
			break
		}
		if _, err := u.Engine.Get(unreadKey); err != nil && !errors.Is(err, kv.ErrDamaged) {
			return err
		}
	}
	return nil
}

func (r *run) replay(committed uint64) error {
	for index := r.data.Applied() + 1; index <= committed; index++ {
		e, err := r.log.Entry(index)
		if err != nil {
			return err
		}
		if roster := r.file.State().Roster; e.GetType() == pb.EntryConfChange && index > roster.Index {
			after, _, err := roster.After(e)
			if err != nil {
				return err
			}
			if err := r.file.Update(func(s *member.State) { s.Roster = after }); err != nil {
				return err
			}
		}
		if err := r.data.Apply(e); err != nil {
			return err
		}
	}
	return nil
}
