package queue

import "time"

// An instant is a time on a unit's clock, in milliseconds. Zero means none.
type instant int64

func (t instant) add(d time.Duration) instant { return t + instant(d.Milliseconds()) }
func (t instant) sub(u instant) time.Duration { return time.Duration(t-u) * time.Millisecond }

// earliest returns the earlier of two instants, of those that are set.
func earliest(a, b instant) instant {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// A clock runs at the pace of the monotonic clock, so a step of the wall clock changes no lifetime or delay. The wall
// clock only measures how long the unit was closed: its distance from this clock is stored, and restored at the start.
type clock struct {
	wall    func() time.Time
	started time.Time
	base    instant
}

// startClock resumes from the stored distance, but never before the last stored time.
func startClock(wall func() time.Time, distance, last instant) clock {
	return clock{wall: wall, started: time.Now(), base: max(instant(wall().UnixMilli())+distance, last)}
}

func (c *clock) now() instant      { return c.base.add(time.Since(c.started)) }
func (c *clock) distance() instant { return c.now() - instant(c.wall().UnixMilli()) }
