package expect

import (
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/plan"
)

// lateTime is for how long after a deadline a file is taken to be for that one, and not for the next.
const lateTime = 6 * time.Hour

// An arrival is a file that has come.
type arrival struct {
	at  time.Time // by the clock of the queue's node
	put time.Time // by the sender's, which may be wrong

	redriven bool // from the dead letters, which may be days later
}

// A schedule is the deadlines of one expectation around a moment.
type schedule struct {
	now   time.Time
	began time.Time    // of the trail; a deadline on an earlier day than today counts only if it is after this
	due   [4]time.Time // the last three and the next
	opens [4]time.Time // from when a file counts for each
}

const last, next = 2, 3

func newSchedule(e *plan.Expectation, now, began time.Time) schedule {
	s := schedule{now: now.In(e.Zone.Location), began: began}
	due := e.Next(now)
	for i := next; i >= 0; i-- {
		previous := e.Previous(due)
		s.due[i], s.opens[i], due = due, previous.Add(lateTime), previous
		if midnight := startOfDay(s.due[i]); midnight.Before(s.opens[i]) && midnight.After(previous) {
			s.opens[i] = midnight
		}
	}
	return s
}

func startOfDay(t time.Time) time.Time {
	year, month, day := t.Date()
	return time.Date(year, month, day, 0, 0, 0, 0, t.Location())
}

func sameDay(a, b time.Time) bool { return startOfDay(a).Equal(startOfDay(b.In(a.Location()))) }

// judge returns the state of a sender with these arrivals, which are in order.
// A row is about today's deadline, or the next if today has none. But a sender stays late until its file comes.
func (s *schedule) judge(arrivals []arrival) (due time.Time, state string, received time.Time) {
	lastToday := sameDay(s.now, s.due[last])
	forLast, forNext := s.received(last, arrivals), s.received(next, arrivals)
	switch {
	case forLast.IsZero() && forNext.IsZero() && (lastToday || s.due[last].After(s.began)):
		return s.due[last], admin.ExpectLate, time.Time{}
	case lastToday && !forLast.IsZero():
		return s.due[last], admin.ExpectReceived, forLast
	case forNext.IsZero():
		return s.due[next], admin.ExpectWaiting, time.Time{}
	}
	return s.due[next], admin.ExpectReceived, forNext
}

// received returns when the file for the ith deadline came, on time or not, or the zero time.
func (s *schedule) received(i int, arrivals []arrival) time.Time {
	// The file that makes up for a missed deadline does not count for the next as well.
	owed := s.due[i-1].After(s.began) && !cameBetween(s.opens[i-1], s.opens[i], arrivals)
	for _, a := range arrivals {
		switch {
		case a.at.Before(s.opens[i]):
		case a.redriven && a.put.Before(s.opens[i]): // an old file does not stand in for a new one
		case owed && s.canBeFor(i-1, a):
			owed = false
		case i == next || s.canBeFor(i, a):
			return a.at
		}
	}
	return time.Time{}
}

// canBeFor reports whether a file is early enough for the ith deadline: it came soon after, or was only held up.
func (s *schedule) canBeFor(i int, a arrival) bool {
	return a.at.Before(s.due[i].Add(lateTime)) || sameDay(s.due[i], a.at) || a.put.Before(s.opens[i+1])
}

func cameBetween(from, until time.Time, arrivals []arrival) bool {
	return slices.ContainsFunc(arrivals, func(a arrival) bool { return !a.at.Before(from) && a.at.Before(until) })
}
