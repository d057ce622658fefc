package interest

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
)

// answerInterest takes a neighbour's news, and reports whether the sums agree.
func (t *Table) answerInterest(ctx context.Context, from call.Caller, told news) (agreed bool, err error) {
	n, err := t.caller(from)
	if err != nil {
		return false, err
	}
	for _, pattern := range told.Add {
		if err := names.CheckPattern(pattern, false); err != nil {
			return false, fault.New(fault.Invalid, "%v", err)
		}
	}
	agreed, err = n.hear(told)
	if err != nil {
		return false, err
	}
	t.learn(told.Resets)
	return agreed, t.parts.Notes.Sync(ctx)
}

func (n *neighbour) hear(told news) (agreed bool, err error) {
	t, theirs := n.table, &n.theirs
	t.mu.Lock()
	defer t.mu.Unlock()
	if n.ctx.Err() != nil {
		return false, cmp.Or(t.parts.Workers.Err(), error(fault.New(fault.Closed, "%s is no longer a neighbour", n.name)))
	}
	if err := t.checkRoomLocked(told.Add); err != nil {
		return false, err
	}
	if told.Version.Run == theirs.heard.Run && told.Version.Call < theirs.heard.Call {
		return false, nil
	}
	if theirs.heard.Run != 0 && told.Version.Run != theirs.heard.Run {
		n.checkAgain() // It has restarted or had dropped this broker, so it may lack this side's patterns.
	}
	theirs.heard = told.Version
	if told.Restate {
		theirs.stale = maps.Clone(theirs.said)
	}
	for _, pattern := range told.Add {
		delete(theirs.stale, pattern)
	}
	var begin *topiclog.Join
	if theirs.stale != nil && n.unheard.Load() {
		begin = topiclog.FromStart
	}
	n.changeLocked(told.Add, told.Remove, begin)
	if told.More {
		return false, nil
	}
	// This may be another call after a restatement that was cut short, so what is stale goes only if the sums say so.
	stale, sum := slices.Collect(maps.Keys(theirs.stale)), theirs.sum
	for _, pattern := range stale {
		sum ^= xxhash.Sum64String(pattern)
	}
	theirs.stale = nil
	if sum != told.Sum {
		return false, nil
	}
	n.changeLocked(nil, stale, nil)
	if n.unheard.Load() {
		n.firstHeard()
	}
	return theirs.sum == told.Sum, nil
}
