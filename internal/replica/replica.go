// Package replica runs one replica of a node. The replicas form a Raft group whose entries are the batches of the
// node's units. Each stores them, and the leader lends its stores to an ordinary node, for one Term at a time.
//
// A replica goes round one circle. Empty, it waits for the leader to add it as a learner. It copies the data, becomes a
// voter, and works until its data is found damaged or it has fallen behind the log. The leader then removes it, and
// only after that has been committed does it erase its data and begin again, under a new id.
package replica

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/peers"
	"github.com/postroad-mq/postroad/internal/version"
)

const (
	relayService peers.Service = "relay"

	watchEvery  = 50 * time.Millisecond
	reopenPause = 500 * time.Millisecond
	// maxUnopened is how long a replica's data may fail to open before it asks to be replaced.
	maxUnopened = 10 * time.Second
)

var errRemoved = errors.New("the group has removed this replica")

// Options describe a replica.
type Options struct {
	Dir      *datadir.Dir // from datadir.OpenReplica
	Identity *pki.Identity
	Settings Settings
	// Relayed serves a connection from DialLeader, and returns when that is over.
	Relayed func(context.Context, net.Conn) error
	Log     *slog.Logger
}

// Settings are what a reload may change.
type Settings struct {
	Addresses map[string]string // of every replica, by name
	Digest    string            // of the replica's own network file
}

// A Replica is safe for concurrent use.
type Replica struct {
	opts     Options
	name     string
	mesh     *peers.Mesh
	settings atomic.Pointer[Settings]
	terms    chan *Term
	stop     context.CancelFunc
	running  sync.WaitGroup

	run  atomic.Pointer[run]          // nil while its data is not open
	idle atomic.Pointer[peers.Report] // what it reports then
}

// Start binds the replica's address, and takes its place in the group in the background.
func Start(opts Options) (*Replica, error) {
	if err := checkFolder(opts.Dir); err != nil {
		return nil, err
	}
	r := &Replica{opts: opts, name: opts.Dir.Replica, terms: make(chan *Term)}
	r.idle.Store(&peers.Report{Phase: peers.Opening})
	var err error
	r.mesh, err = peers.Listen(opts.Settings.Addresses[r.name], peers.Options{
		Node: opts.Dir.Node, Self: r.name, Identity: opts.Identity, Report: r.Report, Receive: r.receive, Serve: r.serve, Log: opts.Log,
	})
	if err != nil {
		return nil, err
	}
	r.Configure(opts.Settings)
	r.mesh.Start()
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	r.running.Go(func() { r.live(ctx) })
	return r, nil
}

// checkFolder refuses a folder that joining a group would erase, or that this release cannot read.
func checkFolder(dir *datadir.Dir) error {
	_, err := member.Open(memberPath(dir))
	if _, newer := errors.AsType[*member.NewerError](err); newer {
		return err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	exists, err := data.Exists(dir)
	if exists {
		return fmt.Errorf("%s holds data but belongs to no group; run `postroad replica init` again if that was cut short, "+
			"and otherwise move the folder aside so that the replica joins empty", dir.Path)
	}
	return err
}

// Close stops the replica. Its last Term must have been closed.
func (r *Replica) Close() {
	r.stop()
	r.running.Wait()
	r.mesh.Close()
}

// Configure applies new settings. The replica's own address must stay the same.
func (r *Replica) Configure(s Settings) {
	r.settings.Store(&s)
	r.mesh.SetAddresses(s.Addresses)
}

// Terms gives each term in which this replica is to run the node. The receiver must close it.
func (r *Replica) Terms() <-chan *Term { return r.terms }

// Leader returns the other replica that runs the node and its report, or "".
func (r *Replica) Leader() (string, peers.Report) { return r.mesh.Leader() }

// Digests returns that of the leader's network file. If no leader is heard it returns those of the other replicas, since
// the leader may be at an address that only a newer file has.
func (r *Replica) Digests() (digests []string) {
	if leader, report := r.Leader(); leader != "" {
		return []string{report.Digest}
	}
	for _, p := range r.mesh.Peers() {
		if p.Up {
			digests = append(digests, p.Digest)
		}
	}
	return digests
}

// DialLeader returns a connection to Options.Relayed at the replica that runs the node. It ends with the link to it.
func (r *Replica) DialLeader(ctx context.Context) (net.Conn, error) {
	leader, _ := r.Leader()
	if leader == "" {
		return nil, errors.New("no other replica leads")
	}
	conn, err := r.mesh.Dial(ctx, leader, relayService)
	if err != nil {
		return nil, err
	}
	return conn.Bytes()
}

// Read lets read look at a unit's keys as this replica has them. It reports false if that cannot be done now.
func (r *Replica) Read(unit string, read func(*kv.Engine)) bool {
	run := r.run.Load()
	if run == nil || !run.users.enter() {
		return false
	}
	defer run.users.leave()
	u := run.data.Find(unit)
	if u == nil || !run.copier.Whole() {
		return false
	}
	read(u.Engine)
	return u.Engine.Err() == nil
}

// Report returns what the replica tells the others.
func (r *Replica) Report() peers.Report {
	report := *r.idle.Load()
	if run := r.run.Load(); run != nil {
		report = run.report()
	}
	report.Release, report.Digest = version.String(), r.settings.Load().Digest
	return report
}

func (r *Replica) receive(ctx context.Context, from string, m *pb.Message) {
	if run := r.run.Load(); run != nil {
		run.receive(ctx, from, m)
	}
}

func (r *Replica) serve(ctx context.Context, from string, service peers.Service, conn *peers.Conn) error {
	if service == relayService {
		relayed, err := conn.Bytes()
		if err != nil {
			return err
		}
		return r.opts.Relayed(ctx, relayed)
	}
	run := r.run.Load()
	if run == nil || !run.users.enter() {
		return errors.New("this replica's data is not open")
	}
	defer run.users.leave()
	defer context.AfterFunc(run.ctx, func() { conn.Close() })()
	return run.copier.Serve(run.ctx, from, service, conn)
}

// live takes the replica round its circle until ctx ends.
func (r *Replica) live(ctx context.Context) {
	var last failure
	for ctx.Err() == nil {
		var state member.State
		file, err := member.Open(memberPath(r.opts.Dir))
		if errors.Is(err, fs.ErrNotExist) {
			file, err = r.join(ctx)
		}
		if err == nil {
			err = r.work(ctx, file, &last)
			state = file.State()
		}
		if ctx.Err() != nil {
			return
		}
		r.idle.Store(&peers.Report{ID: state.ID, Roster: state.Roster, Phase: last.note(err, r.opts.Log), Trouble: err.Error()})
		if !r.isRemoved(state) {
			sleep(ctx, reopenPause)
			continue
		}
		r.opts.Log.Warn("the group has removed this replica, which now erases its data and copies it afresh")
		if err := erase(r.opts.Dir); err != nil {
			r.opts.Log.Error("the replica's data could not be erased", "error", err)
			sleep(ctx, reopenPause)
		}
		last = failure{}
	}
}

// work opens the data and takes part in the group, until that fails or ctx ends.
func (r *Replica) work(ctx context.Context, file *member.File, last *failure) error {
	if damage := file.State().Damage; damage != "" {
		return storedDamage(damage)
	}
	run, err := openRun(ctx, r, file, last.unreadKey)
	if err == nil {
		*last = failure{}
		r.run.Store(run)
		err = run.work()
		state := file.State()
		r.idle.Store(&peers.Report{ID: state.ID, Roster: state.Roster, Phase: peers.Opening})
		r.run.Store(nil)
		if closeErr := run.close(); closeErr != nil {
			r.opts.Log.Warn("the replica's stores did not close cleanly", "error", closeErr)
		}
	}
	if errors.Is(err, member.ErrDamaged) { // the next start might not see it again
		return errors.Join(err, file.Update(func(s *member.State) { s.Damage = err.Error() }))
	}
	return err
}

// storedDamage is a member.ErrDamaged with a text of its own.
type storedDamage string

func (d storedDamage) Error() string { return string(d) }
func (storedDamage) Unwrap() error   { return member.ErrDamaged }

// A failure is what a replica remembers while its data does not open.
type failure struct {
	since     time.Time
	text      string
	unreadKey string // whose read has failed, and must succeed before the replica takes part again
}

// note logs an error once, and returns the phase that it puts the replica in.
func (f *failure) note(err error, log *slog.Logger) peers.Phase {
	if err.Error() != f.text && !errors.Is(err, errRemoved) {
		log.Error("the replica takes no part for now", "error", err)
	}
	f.text = err.Error()
	if failed, ok := errors.AsType[*kv.ReadError](err); ok {
		f.unreadKey = failed.Key
	}
	lacksRoom := errors.Is(err, kv.ErrDiskFull) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
	if f.since.IsZero() || lacksRoom { // a fresh copy would not help with that
		f.since = time.Now()
	}
	if errors.Is(err, member.ErrDamaged) || time.Since(f.since) > maxUnopened {
		return peers.Damaged
	}
	return peers.Opening
}

// isRemoved reports whether a working group has committed this member's removal, and so needs none of its data.
func (r *Replica) isRemoved(own member.State) bool {
	leader, report := r.mesh.Leader()
	roster := report.Roster
	if own.ID == 0 { // its file cannot be read
		_, listed := roster.Named(r.name)
		return leader != "" && !listed && len(roster.Voters()) > 1
	}
	return leader != "" && roster.Group == own.Roster.Group && roster.Index >= own.Roster.Index && !roster.Has(own.ID)
}

// join waits until a leader has added this replica, and makes it a learner as of that leader's roster.
func (r *Replica) join(ctx context.Context) (*member.File, error) {
	id := member.NewID()
	r.idle.Store(&peers.Report{ID: id, Phase: peers.Empty})
	r.opts.Log.Info("this replica is empty, and waits for the leader to add it; a new group needs `postroad replica init` at one replica")
	for sleep(ctx, watchEvery) {
		if _, report := r.mesh.Leader(); report.Roster.Has(id) {
			roster := report.Roster
			return begin(r.opts.Dir, member.State{
				ID: id, Roster: roster, Term: roster.Term, Flushed: roster.Index, Copying: &member.Cursor{}, ClockOffset: time.Until(report.Clock),
			})
		}
	}
	return nil, ctx.Err()
}

// sleep reports whether ctx outlasted the pause.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
