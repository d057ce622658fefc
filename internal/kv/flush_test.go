package kv

import "testing"

func TestFlushesWaitLongerOnlyWhileMessagesPassThrough(t *testing.T) {
	const batch = 1 << 20
	var turn turnover
	for range 100 {
		turn.note(batch, batch)
	}
	for _, c := range []struct {
		what             string
		waiting, applied int
		want             bool
	}{
		{"a window of messages in flight", 2 * flushBytes, 2 * maxReplayBytes, false},
		{"the most that may wait", maxStretch * flushBytes, 0, true},
		{"the longest log", flushBytes, maxStretch * maxReplayBytes, true},
		{"next to nothing in flight", 1000, maxReplayBytes, true},
	} {
		if got := turn.flushDue(c.waiting, c.applied); got != c.want {
			t.Errorf("%s: a flush is due: %v", c.what, got)
		}
	}
	for range 20 {
		turn.note(batch, batch/8)
	}
	if !turn.flushDue(flushBytes, flushBytes) {
		t.Error("a growing backlog stays in memory")
	}
}
