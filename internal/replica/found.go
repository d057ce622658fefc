package replica

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/peers"
	"github.com/postroad-mq/postroad/internal/replica/raftlog"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/internal/store"
)

// firstTerm is that of a new group's roster. Its first leader has the next.
const firstTerm = 1

// Found makes a replica the one member of a new group, with the data of the stopped single node if it has any.
func Found(ctx context.Context, network *plan.Network, node *plan.Node, name string, log *slog.Logger) error {
	if HasJoined(node.DataDir, name) {
		return fmt.Errorf("replica %s already belongs to a group; start it with `postroad run --node %s --replica %[1]s`", name, node.Name)
	}
	for _, r := range node.Replicas {
		if HasJoined(node.DataDir, r.Name) {
			return fmt.Errorf("node %s already has a group, to which replica %s belongs; start %s empty, and it joins", node.Name, r.Name, name)
		}
	}
	other, err := findOther(ctx, network, node, name, func(r peers.Report) bool { return r.Phase != peers.Empty })
	if err != nil {
		return err
	} else if other != "" {
		return fmt.Errorf("node %s already has a group, to which replica %s belongs; start %s empty, and it joins", node.Name, other, name)
	}
	dir, err := datadir.Convert(node.DataDir, node.Name, name)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := settleStores(dir, log); err != nil {
		return err
	}
	d := openAlone(dir, 0, log)
	if err := d.OpenStored(); err != nil {
		return errors.Join(err, d.Close())
	}
	return lead(dir, d, member.State{Roster: member.Roster{Term: firstTerm, Store: dir.Store, Starts: dir.Starts}})
}

// findOther returns another replica that is running and whose report matches, or "".
func findOther(ctx context.Context, network *plan.Network, node *plan.Node, self string, matches func(peers.Report) bool) (string, error) {
	identity, err := pki.Load(network, node.Name)
	if err != nil {
		return "", err
	}
	for _, r := range node.Replicas {
		if report, err := peers.Ask(ctx, identity, node.Name, r.Name, r.Address); err == nil && r.Name != self && matches(report) {
			return r.Name, nil
		}
	}
	return "", ctx.Err()
}

// settleStores brings into Badger what the units' own logs still hold.
func settleStores(dir *datadir.Dir, log *slog.Logger) error {
	units, err := dir.Units()
	if err != nil {
		return err
	}
	for _, name := range units {
		path := filepath.Join(dir.UnitDir(name), datadir.StoreName)
		if err := durable.MkdirAll(path, 0o700); err != nil {
			return err
		}
		s, err := store.Open(path, log, warnOfDamage(log))
		if err != nil {
			return err
		}
		if err := errors.Join(s.Close(), s.Err()); err != nil {
			return err
		}
	}
	return nil
}

func warnOfDamage(log *slog.Logger) func(string) {
	return func(text string) { log.Warn("the data is damaged: " + text) }
}

// openAlone returns a replica's data for work without its group.
func openAlone(dir *datadir.Dir, applied uint64, log *slog.Logger) *data.Data {
	return data.New(data.Options{
		Dir: dir, Applied: applied, Copies: func(string) spool.Copies { return nil }, Damaged: warnOfDamage(log), Log: log,
	})
}

// lead closes the data, and makes it that of a new group with one member. The log begins after all that it has.
func lead(dir *datadir.Dir, d *data.Data, state member.State) error {
	index := d.Applied()
	for _, u := range d.Units() {
		index = max(index, u.Opened.Partial)
	}
	err := d.Apply(&pb.Entry{Index: new(index + 1)})
	if err == nil {
		state.Flushed, state.Units, err = d.Checkpoint()
	}
	if err := errors.Join(err, d.Close()); err != nil {
		return err
	}
	state.ID, state.Term = member.NewID(), state.Roster.Term
	state.Roster.Index, state.Roster.Group = state.Flushed, member.NewID()
	state.Roster.Members = []member.Member{{ID: state.ID, Name: dir.Replica, Voter: true}}
	_, err = begin(dir, state)
	return err
}

// Recover makes a stopped replica the one member of a new group, with all that its log holds, committed or not. What
// only the others had is lost, so the node gets a new identity and starts like one that was restored.
func Recover(ctx context.Context, network *plan.Network, node *plan.Node, name string, log *slog.Logger) error {
	other, err := findOther(ctx, network, node, name, func(r peers.Report) bool { return r.Phase != peers.Empty })
	if err != nil {
		return err
	} else if other != "" {
		return fmt.Errorf("replica %s is running; if a majority can run, start it and recover nothing, and otherwise stop %[1]s first", other)
	}
	dir, err := datadir.OpenReplica(node.DataDir, node.Name, name)
	if err != nil {
		return err
	}
	defer dir.Close()
	file, err := member.Open(memberPath(dir))
	if errors.Is(err, fs.ErrNotExist) || err == nil && file.State().Copying != nil {
		return fmt.Errorf("replica %s does not have all of the node's data; recover another, or restore a backup", name)
	} else if err != nil {
		return fmt.Errorf("%w; recover another replica, or restore a backup", err)
	}
	old := file.State()
	// From here on the data may hold what the old group never committed.
	if err := file.Update(func(s *member.State) { s.Damage = "its recovery was cut short; run `postroad replica recover` again" }); err != nil {
		return err
	}
	d := openAlone(dir, old.Flushed, log)
	if err := errors.Join(applyWholeLog(dir, d, old, log), dir.MarkRestored()); err != nil {
		return errors.Join(err, d.Close())
	}
	return lead(dir, d, member.State{
		Roster:      member.Roster{Term: old.Term + 1, Replaces: old.Roster.Group, Store: member.NewID(), Starts: old.Roster.Starts},
		ClockOffset: old.ClockOffset,
	})
}

// applyWholeLog stops at the first entry that is damaged or missing.
func applyWholeLog(dir *datadir.Dir, d *data.Data, state member.State, logger *slog.Logger) error {
	log, err := raftlog.Open(logPath(dir))
	if err != nil {
		return err
	}
	defer log.Close()
	last := state.Flushed
	for ; last < log.Last() && log.First() <= last+1; last++ {
		e, err := log.Entry(last + 1)
		if errors.Is(err, member.ErrDamaged) {
			logger.Warn("the rest of the log is lost", "cause", err)
			break
		} else if err != nil {
			return err
		}
		d.Hold(e)
	}
	if err := d.OpenStored(); err != nil {
		return err
	}
	for index := state.Flushed + 1; index <= last; index++ {
		e, err := log.Entry(index)
		if err != nil {
			return err
		}
		if err := d.Apply(e); err != nil {
			return err
		}
	}
	return nil
}
