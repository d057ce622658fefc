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
	now instant // as of the last tick, which begins each turn at the unit's lock

	wall    func() time.Time
	started time.Time
	base    instant
	saved   clockReading
}

// A clockReading is what is stored of a clock.
type clockReading struct{ distance, at instant }

// startClock resumes from the stored distance, but never before the stored time.
func startClock(wall func() time.Time, saved clockReading) *clock {
	base := max(instant(wall().UnixMilli())+saved.distance, saved.at)
	return &clock{now: base, wall: wall, started: time.Now(), base: base, saved: saved}
}

func (c *clock) tick()             { c.now = c.read() }
func (c *clock) read() instant     { return c.base.add(time.Since(c.started)) }
func (c *clock) distance() instant { return c.read() - instant(c.wall().UnixMilli()) }

// save returns the reading to store.
func (c *clock) save() clockReading {
	c.saved = clockReading{c.distance(), c.now}
	return c.saved
}

// sinceSaved returns the age of the stored reading.
func (c *clock) sinceSaved() time.Duration { return c.now.sub(c.saved.at) }

// wallStepped reports whether the stored distance has become wrong.
func (c *clock) wallStepped() bool { return c.distance().sub(c.saved.distance).Abs() > time.Second }
