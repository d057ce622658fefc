package operate

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

const (
	// A pause that cuts the node off from whoever asked for it lasts this long, unless it names a time.
	defaultCutOff = 15 * time.Minute
	// Such a pause begins a little later, so that its answer can still get out.
	cutOffDelay   = 2 * time.Second
	maxTimedPause = 24 * time.Hour
	resumeRetry   = 5 * time.Second
)

// Pauses pauses and resumes channels. A pause outlasts a restart, and may end by itself.
type Pauses struct {
	units    *units.Set
	channels *channel.Manager
	log      *slog.Logger
	changed  wake.Signal

	mu    sync.Mutex // guards timed, and orders changes of a pause; taken before a unit's lock
	timed map[string]timedPause
}

type timedPause struct{ from, until time.Time }

// RestorePauses pauses the channels that were paused when the node stopped.
func RestorePauses(set *units.Set, channels *channel.Manager, log *slog.Logger) *Pauses {
	p := &Pauses{units: set, channels: channels, log: log, changed: wake.New(), timed: map[string]timedPause{}}
	u, err := set.Default()
	if err != nil {
		return p // a unit that is out of service remembers none
	}
	ends := map[string]int64{}
	u.ViewIfOpen(func(tx *queue.ReadTx) {
		for _, peer := range queue.PausedChannelTable.Keys(tx.Notes(false), "") {
			ends[peer], _ = queue.PausedChannelTable.Get(tx.Notes(false), peer)
		}
	})
	for peer, end := range ends {
		channels.SetPaused(peer, true)
		if end != 0 { // the limit holds even if the clock was set back meanwhile
			p.timed[peer] = timedPause{until: time.Now().Add(min(time.Until(time.UnixMilli(end)), maxTimedPause))}
		}
	}
	return p
}

// pause pauses a channel after a delay. With a length of 0 that is at once, and lasts until resume.
func (p *Pauses) pause(ctx context.Context, peer string, delay, length time.Duration) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	from, end := time.Now().Add(delay), int64(0)
	if length > 0 {
		end = from.Add(length).UnixMilli()
	}
	if err := p.store(ctx, func(tx *queue.Tx) { queue.PausedChannelTable.Set(tx.Notes(false), peer, end) }); err != nil {
		return err
	}
	delete(p.timed, peer)
	if length > 0 {
		p.timed[peer] = timedPause{from, from.Add(length)}
		p.changed.Notify()
	}
	if delay == 0 {
		p.channels.SetPaused(peer, true)
	}
	return nil
}

func (p *Pauses) resume(ctx context.Context, peer string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.forget(ctx, peer); err != nil {
		return err
	}
	p.channels.SetPaused(peer, false)
	return nil
}

func (p *Pauses) forget(ctx context.Context, peer string) error {
	err := p.store(ctx, func(tx *queue.Tx) { queue.PausedChannelTable.Delete(tx.Notes(false), peer) })
	if err == nil {
		delete(p.timed, peer)
	}
	return err
}

func (p *Pauses) store(ctx context.Context, change func(*queue.Tx)) error {
	u, err := p.units.Default()
	if err != nil {
		return err
	}
	return u.UpdateWait(ctx, func(tx *queue.Tx) error {
		change(tx)
		return nil
	})
}

// Run begins and ends the timed pauses, until ctx ends.
func (p *Pauses) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
		case <-time.After(p.applyTimed(ctx)):
		}
	}
}

// applyTimed returns when it is next needed.
func (p *Pauses) applyTimed(ctx context.Context) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := maxTimedPause
	for peer, t := range p.timed {
		switch now := time.Now(); {
		case now.Before(t.from):
			next = min(next, t.from.Sub(now))
		case now.Before(t.until):
			p.channels.SetPaused(peer, true)
			next = min(next, t.until.Sub(now))
		default:
			p.channels.SetPaused(peer, false) // even if the disk has failed, or nobody could get in to see that
			if err := p.forget(ctx, peer); err != nil {
				p.log.Debug("the end of a pause is not stored yet", "peer", peer, "cause", err)
				next = min(next, resumeRetry)
			}
		}
	}
	return next
}
