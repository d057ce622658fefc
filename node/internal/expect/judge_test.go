package expect

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/test/rig"
)

// Times are days of March 2026 in Oslo. The 23rd is a Monday, and the clocks go forward on the 29th.
func TestWhichDeadlineAFileCountsFor(t *testing.T) {
	zone, err := time.LoadLocation("Europe/Oslo")
	rig.Must(t, err)
	at := func(text string) time.Time {
		parsed, err := time.ParseInLocation("2006-01-02 15:04", "2026-03-"+text, zone)
		rig.Must(t, err)
		return parsed
	}
	morning, evening := plan.Expectation{By: 6 * time.Hour}, plan.Expectation{By: 23 * time.Hour}
	weekdays := plan.Expectation{By: 6 * time.Hour, Days: []time.Weekday{time.Monday, time.Friday}}
	for _, c := range []struct {
		name       string
		rule       plan.Expectation
		began, now string
		files      []string // each its arrival, and after a slash its put if that was earlier; ! marks a redrive
		want       string
	}{
		{"before the deadline", morning, "01 00:00", "24 05:59", []string{"23 05:00"}, "waiting 24 06:00"},
		{"at the deadline", morning, "01 00:00", "24 06:00", []string{"23 05:00"}, "late 24 06:00"},
		{"on time", morning, "01 00:00", "24 07:00", []string{"23 05:00", "24 05:00"}, "received 24 06:00"},
		{"the evening before", morning, "01 00:00", "24 07:00", []string{"22 22:00", "23 22:00"}, "received 24 06:00"},
		{"late, and then it comes", morning, "01 00:00", "24 15:00", []string{"23 05:00", "24 14:00"}, "received 24 06:00"},
		{"a late file is not tomorrow's too", morning, "01 00:00", "25 07:00", []string{"23 05:00", "24 14:00"}, "late 25 06:00"},
		{"late lasts past midnight", evening, "01 00:00", "25 09:00", []string{"23 22:00"}, "late 24 23:00"},
		{"late, and it comes after midnight", evening, "01 00:00", "25 09:00", []string{"23 22:00", "25 01:00"}, "waiting 25 23:00"},
		{"a day is left out", morning, "01 00:00", "25 07:00", []string{"23 05:00", "25 05:00"}, "received 25 06:00"},
		{"a file that a dead line held up clears", evening, "01 00:00", "25 11:00", []string{"23 22:00", "25 10:00/24 22:00"}, "waiting 25 23:00"},
		{"and is not today's", evening, "01 00:00", "25 23:30", []string{"23 22:00", "25 10:00/24 22:00"}, "late 25 23:00"},
		{"a sender's clock is days behind", evening, "01 00:00", "25 23:30", []string{"23 22:00/01 00:00", "24 22:00/02 00:00", "25 22:00/03 00:00"}, "received 25 23:00"},
		{"a day without a deadline", weekdays, "01 00:00", "25 12:00", []string{"20 05:00", "23 05:00"}, "waiting 27 06:00"},
		{"late over such days", weekdays, "01 00:00", "25 12:00", []string{"20 05:00"}, "late 23 06:00"},
		{"a new node owes nothing for yesterday", evening, "25 08:00", "25 09:00", nil, "waiting 25 23:00"},
		{"a new node owes today's", morning, "25 08:00", "25 09:00", nil, "late 25 06:00"},
		{"yesterday's file is redriven", morning, "01 00:00", "24 09:00", []string{"23 05:00", "!24 08:00/23 05:00"}, "late 24 06:00"},
		{"today's was refused, and is redriven", morning, "01 00:00", "24 09:00", []string{"23 05:00", "!24 08:00/24 05:00"}, "received 24 06:00"},
		{"after a short night", morning, "01 00:00", "29 06:01", []string{"28 05:00"}, "late 29 06:00"},
	} {
		var arrivals []arrival
		for _, file := range c.files {
			text, redriven := strings.CutPrefix(file, "!")
			times := strings.Split(text, "/")
			arrivals = append(arrivals, arrival{at: at(times[0]), put: at(times[len(times)-1]), redriven: redriven})
		}
		c.rule.Zone.Location = zone
		s := newSchedule(&c.rule, at(c.now).UTC(), at(c.began))
		if due, state, _ := s.judge(arrivals); state+due.Format(" 02 15:04") != c.want {
			t.Errorf("%s: %s for %s, want %s", c.name, state, due, c.want)
		}
	}
}
