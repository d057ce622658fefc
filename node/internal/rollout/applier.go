package rollout

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/internal/version"
)

// saveRetryPause is the wait after the node's progress could not be stored.
const saveRetryPause = 5 * time.Second

// The applier decides which file the node runs.
//
// It applies a file first and stores its progress after that. A crash in between leaves the node on the file before,
// with the revision still to be handled.
type applier struct {
	self     string
	site     Site
	parts    Parts
	archive  *archive
	spreader *spreader

	mu       sync.Mutex    // guards what follows, and allows one reload at a time
	own      *plan.Network // the node's own file
	file     *plan.Network // the one that runs
	fallback *plan.Network // the one before a trial; nil until it is needed after a start
	progress revision.Progress
	saved    revision.Progress
	newest   *revision.Signed // whose credentials are in use
	retry    bool             // try a refused file again
}

func newApplier(start *Start, parts Parts, archive *archive, spreader *spreader) *applier {
	pingCall.Handle(parts.Calls, answerPing)
	return &applier{
		self: start.self, site: start.site, parts: parts, archive: archive, spreader: spreader,
		own: start.own, file: start.file, progress: start.progress, newest: start.newest, retry: true,
	}
}

func (a *applier) run(ctx context.Context) {
	a.takeBundled(ctx)
	for ctx.Err() == nil {
		var again <-chan time.Time
		if err := a.catchUp(ctx); err != nil {
			a.parts.Log.Error("cannot store which revision runs", "error", err)
			again = time.After(saveRetryPause)
		} else if t := a.pendingTrial(); t != nil {
			t.run(ctx)
			continue
		}
		select {
		case <-ctx.Done():
		case <-a.archive.arrived:
		case <-again:
		}
	}
}

// takeBundled accepts the revision that came with the node's bundle, if that is newer than any it has.
func (a *applier) takeBundled(ctx context.Context) {
	network := a.parts.Network()
	if network.ManagedFrom == "" {
		return
	}
	path := pki.RevisionPath(network.Node(a.self).PKIDir)
	data, err := os.ReadFile(path)
	var bundled *revision.Signed
	if err == nil {
		bundled, err = revision.Decode(data)
	}
	if err == nil && bundled.Serial > a.archive.serial() {
		err = a.archive.accept(ctx, bundled, origin{name: path})
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.parts.Log.Warn("cannot use the bundled revision", "path", path, "error", err)
	}
}

// catchUp brings the node to the newest revision, as far as it can go, and reports where that leaves it.
func (a *applier) catchUp(ctx context.Context) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file.ManagedFrom == "" && a.newest == nil {
		return nil
	}
	before, newest := a.newest, a.archive.newest.Load()
	a.newest = newest
	if newest != before && !slices.Equal(withCredentials(a.file, a.self, newest, a.progress).Revoked, a.parts.Network().Revoked) {
		a.reapply() // A node that is revoked must not get the revision.
	}
	a.spreader.offer(newest)
	applied := newest != nil && a.file.ManagedFrom != "" && a.applyIfNew(ctx, newest)
	a.retry = false
	if newest != before {
		if !applied {
			a.reapply()
		}
		a.saveCertificates()
	}
	if applied {
		a.spreader.offer(newest) // to new neighbours
	}
	if err := a.save(); err != nil {
		return err
	}
	a.spreader.report(a.report())
	return nil
}

// applyIfNew applies the node's file from a revision, unless it has been handled. It reports whether it did.
func (a *applier) applyIfNew(ctx context.Context, newest *revision.Signed) bool {
	wanted := newest.FileFor(a.self)
	if wanted.Serial == 0 || wanted.Serial <= a.progress.Handled && (!a.retry || a.progress.Failure != revision.Refused) {
		return false
	}
	// A push also wins over an edit that has not been reloaded yet.
	if own, err := a.readOwn(); err == nil && own.Node(a.self) != nil && revision.CheckFixed(a.own, own, a.self) == nil {
		a.own = own
	}
	next := revision.Progress{Source: newest.Serial, OwnDigest: a.own.Digest, Handled: wanted.Serial}
	file, err := a.site.read(a.own, a.self, wanted)
	if err == nil {
		if breaksChannels(a.file, file, a.self) {
			a.spreader.handOver(ctx)
		}
		err = a.apply(file, next)
	}
	if errors.Is(err, fault.Closed) {
		return false // The node is stopping, and takes this up at its next start.
	}
	if err != nil {
		p := &a.progress
		p.OwnDigest, p.Handled, p.Failure, p.Reason = a.own.Digest, wanted.Serial, revision.Refused, err.Error()
		a.event(event.RevisionRefused, "cannot apply revision %d: %v", wanted.Serial, err)
		return false
	}
	switch {
	case a.progress.OnTrial: // The file to go back to is still the last one that was known to work.
		next.OnTrial, next.Fallback = true, a.progress.Fallback
	case needsTrial(a.file, file, a.self):
		next.OnTrial, next.Fallback, a.fallback = true, a.progress.Source, a.file
	}
	a.file, a.progress = file, next
	a.event(event.RevisionApplied, "applied revision %d, by %s", wanted.Serial, newest.By)
	return true
}

func (a *applier) apply(file *plan.Network, p revision.Progress) error {
	return a.parts.Apply(withCredentials(file, a.self, a.newest, p))
}

// reapply applies the running file again, with the newest credentials.
func (a *applier) reapply() {
	if err := a.apply(a.file, a.progress); err != nil {
		a.parts.Log.Error("cannot apply the pushed certificates and revocations", "error", err)
	}
}

// saveCertificates may fail, as the pki folder is often read-only. The node then has them from the stored revision.
func (a *applier) saveCertificates() {
	if a.parts.Identity == nil {
		return
	}
	if err := a.parts.Identity.SavePushed(a.file.Node(a.self)); err != nil {
		a.parts.Log.Info("the pushed certificates are in use, but the pki folder keeps its old ones", "error", err)
	}
}

func (a *applier) save() error {
	if a.progress == a.saved || a.newest == nil {
		return nil
	}
	if err := a.archive.saveProgress(a.progress); err != nil {
		return err
	}
	a.saved = a.progress
	return nil
}

func (a *applier) readOwn() (*plan.Network, error) {
	if text, err := os.ReadFile(a.own.File); err == nil && bytes.Equal(text, a.own.Text) {
		return a.own, nil
	}
	loaded, err := config.Load(a.own.File)
	return plan.Open(loaded), err
}

func (a *applier) reload() error {
	a.takeBundled(context.Background())
	a.mu.Lock()
	defer a.mu.Unlock()
	loaded, err := config.Load(a.own.File)
	if err != nil {
		return err
	}
	own, file, progress := plan.Open(loaded), a.file, a.progress
	if own.Digest != progress.OwnDigest || progress.Handled == 0 {
		file, progress = own, revision.Progress{OwnDigest: own.Digest, Handled: progress.Handled}
	}
	if err := a.apply(file, progress); err != nil {
		return err
	}
	a.own, a.file, a.progress, a.retry = own, file, progress, true
	if file.Revision > 0 {
		a.event(event.Reloaded, "reloaded revision %d, as %s has not been edited", file.Revision, own.File)
	} else {
		a.event(event.Reloaded, "reloaded %s", own.File)
	}
	a.archive.arrived.Notify() // to store and report it
	return nil
}

func (a *applier) event(kind event.Kind, format string, args ...any) {
	a.parts.Event(event.Event{Kind: kind, Text: fmt.Sprintf(format, args...)})
}

func (a *applier) report() revision.Report {
	r := revision.Report{
		Node: a.self, Revision: a.file.Revision, State: revision.Current, Release: version.String(), Digest: a.file.Digest,
		Time: time.Now().UTC(),
	}
	for _, c := range a.file.ChannelsOf(a.self) {
		for _, line := range c.LinesFrom(a.self) {
			r.Lines = append(r.Lines, line.Address)
		}
	}
	if a.newest == nil {
		return r
	}
	r.Received = a.newest.Serial
	switch wanted := a.newest.FileFor(a.self); {
	case a.progress.Failure != "":
		r.State, r.Reason = a.progress.Failure, a.progress.Reason
	case a.progress.OnTrial:
		r.State, r.Reason = revision.Pending, fmt.Sprintf("on trial until %s answers over a new connection", a.file.ManagedFrom)
	case wanted.Serial > 0 && a.progress.Source == 0 && wanted.Digest != a.file.Digest:
		r.State, r.Reason = revision.Drifted, a.own.File+" was edited at the site"
	case a.parts.Identity != nil && a.parts.Identity.CheckPushed() != nil:
		r.State, r.Reason = revision.Refused, a.parts.Identity.CheckPushed().Error()
	default:
		r.Revision = wanted.Serial
	}
	return r
}
