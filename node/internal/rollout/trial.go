package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/internal/route"
)

const (
	// An attempt to connect gets `--rollback-after`, within these bounds.
	minAttemptTime = 2 * time.Second
	maxAttemptTime = 30 * time.Second
	// The managing node is asked at first after minPingPause, and then ever more seldom.
	minPingPause = 20 * time.Millisecond
	maxPingPause = time.Second
)

var pingCall = call.Method[call.None, call.None]{Name: "revision.ping"}

func answerPing(context.Context, call.Caller, call.None) (call.None, error) { return call.None{}, nil }

var errInterrupted = errors.New("the trial is interrupted by a revision, a reload or the node's stop")

// A trial finds out whether the node can still reach the managing node with the file that it has applied.
type trial struct {
	applier        *applier
	file, fallback *plan.Network
	patience       time.Duration
}

// run returns when the trial has ended or is interrupted. It leaves the applier's file running.
func (t *trial) run(ctx context.Context) {
	keep, err := t.decide(ctx)
	if ctx.Err() == nil {
		t.applier.endTrial(t, keep, err)
	}
}

// decide takes turns between the two files. Only a fault of the new one lets the old one connect twice in a row while
// the new one does not. A line that is down fails both, and one that comes back lets the new one connect.
func (t *trial) decide(ctx context.Context) (keep bool, err error) {
	attempt := min(max(t.patience, minAttemptTime), maxAttemptTime)
	for wait, fallbackWorked := t.patience, false; ; {
		if works, err := t.connects(ctx, t.file, wait); works || err != nil {
			return works, err
		}
		t.applier.parts.Log.Warn("the managing node does not answer; trying the file before", "revision", t.file.Revision)
		works, err := t.connects(ctx, t.fallback, attempt)
		if works && fallbackWorked || err != nil {
			return false, err
		}
		t.applier.parts.Log.Info("trying the new file again", "revision", t.file.Revision, "the_file_before_connects", works)
		fallbackWorked, wait = works, max(t.patience, attempt)
		if works {
			wait = attempt
		}
	}
}

// connects runs a file, and reports whether the managing node answers within wait, over a connection made after that.
func (t *trial) connects(ctx context.Context, file *plan.Network, wait time.Duration) (bool, error) {
	a := t.applier
	if err := a.tryOut(t, file); errors.Is(err, errInterrupted) {
		return false, err
	} else if err != nil {
		a.parts.Log.Warn("cannot switch files during a trial", "error", err)
		return false, pauseTrial(ctx, a, wait)
	}
	attempt, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	before, _ := a.spreader.sessionCount("")
	reconnected := map[string]bool{}
	for pause := minPingPause; attempt.Err() == nil; pause = min(2*pause, maxPingPause) {
		hop, _ := a.spreader.nextHop()
		if _, session := a.spreader.sessionCount(hop); session > before {
			if _, err := pingCall.Call(attempt, a.parts.Calls.To(file.ManagedFrom).Waking(), call.None{}); err == nil {
				return true, nil
			}
		} else if !reconnected[hop] {
			reconnected[hop] = true
			a.parts.Channels.Reconnect(hop)
		}
		if err := pauseTrial(ctx, a, pause); err != nil {
			return false, err
		}
	}
	return false, ctx.Err()
}

func pauseTrial(ctx context.Context, a *applier, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-a.archive.arrived:
	case <-time.After(d):
		return nil
	}
	return errInterrupted
}

// pendingTrial returns the trial that the running file is on, or nil.
func (a *applier) pendingTrial() *trial {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.progress.OnTrial {
		return nil
	}
	if a.fallback == nil {
		a.fallback = a.own
		if source, err := a.archive.find(a.progress.Fallback); err == nil && source != nil {
			if file, err := a.site.read(a.own, a.self, source.FileFor(a.self)); err == nil {
				a.fallback = file
			}
		}
	}
	return &trial{applier: a, file: a.file, fallback: a.fallback, patience: a.newest.RollbackAfter}
}

// tryOut runs one of a trial's files without storing that, so that a restart takes up the trial again.
func (a *applier) tryOut(t *trial, file *plan.Network) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.file != t.file:
		return errInterrupted
	case a.parts.Network().Digest == file.Digest:
		return nil
	}
	return a.apply(file, a.progress)
}

// endTrial acts on a trial's verdict. The next catchUp stores and reports it.
func (a *applier) endTrial(t *trial, keep bool, interrupted error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	p := &a.progress
	switch {
	case a.file != t.file:
	case interrupted != nil:
		if a.parts.Network().Digest != a.file.Digest {
			a.reapply()
		}
	case keep:
		p.OnTrial, p.Fallback, a.fallback = false, 0, nil
	default:
		reason := fmt.Sprintf("with revision %d, %s did not answer for %s, and with the file before it does",
			t.file.Revision, t.file.ManagedFrom, t.patience)
		*p = revision.Progress{Source: p.Fallback, OwnDigest: p.OwnDigest, Handled: p.Handled, Failure: revision.RolledBack, Reason: reason}
		a.file, a.fallback = t.fallback, nil
		a.event(event.RevisionRolledBack, "went back: %s", reason)
	}
}

// needsTrial reports whether a new file changes the node's way to the managing node.
func needsTrial(before, after *plan.Network, self string) bool {
	if after.ManagedFrom == self {
		return false
	}
	if before.Node(self).Listen != after.Node(self).Listen {
		return true
	}
	uplink := func(network *plan.Network) *plan.Channel {
		way, _ := route.NewTable(network, self, nil).To(network.ManagedFrom)
		return network.Channel(self, way.Next)
	}
	return !sameConnection(uplink(before), uplink(after))
}

// breaksChannels reports whether a new file may end any of the node's present connections.
func breaksChannels(before, after *plan.Network, self string) bool {
	return before.Node(self).Listen != after.Node(self).Listen || slices.ContainsFunc(before.ChannelsOf(self), func(c *plan.Channel) bool {
		return !sameConnection(c, after.Channel(c.From, c.To))
	})
}

func sameConnection(a, b *plan.Channel) bool {
	if a == nil || b == nil {
		return a == b
	}
	sameAddress := func(a, b plan.Line) bool { return a.Address == b.Address }
	return a.From == b.From && a.To == b.To && a.OnDemand == b.OnDemand && a.Transport == b.Transport && a.ExtraCipher == b.ExtraCipher &&
		slices.EqualFunc(a.Lines, b.Lines, sameAddress) && slices.EqualFunc(a.BackLines, b.BackLines, sameAddress)
}
