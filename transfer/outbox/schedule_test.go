package outbox

import (
	"testing"
	"time"
)

func TestAHoldOutlastsTheScanThatFindsAChangedFile(t *testing.T) {
	var h hold
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	for _, round := range []struct {
		now, looked int64
		want        bool
	}{
		{now: 10, looked: 9, want: true},
		{now: 60, looked: 9, want: true},
		{now: 70, looked: 69, want: true}, // however late that scan comes
		{now: 73, looked: 72, want: true},
		{now: 74, looked: 73, want: false},
	} {
		if got := h.lasts(at(round.now), at(round.looked), time.Second); got != round.want {
			t.Errorf("%+v: got %v", round, got)
		}
	}
}
