package plan

import (
	"testing"
	"time"
)

func TestDeadlinesFollowTheClocksOfTheirZone(t *testing.T) {
	for _, c := range []struct {
		name, zone, by string
		days           []time.Weekday
		due            []string // consecutive deadlines
	}{
		{"a short night", "Europe/Oslo", "6h", nil, []string{"2026-03-28T06:00:00+01:00", "2026-03-29T06:00:00+02:00", "2026-03-30T06:00:00+02:00"}},
		{"a long night", "America/New_York", "6h", nil, []string{"2026-10-31T06:00:00-04:00", "2026-11-01T06:00:00-05:00"}},
		{"a skipped time", "Europe/Oslo", "2h30m", nil, []string{"2026-03-28T02:30:00+01:00", "2026-03-29T03:30:00+02:00", "2026-03-30T02:30:00+02:00"}},
		{"a repeated time", "Europe/Oslo", "2h30m", nil, []string{"2026-10-24T02:30:00+02:00", "2026-10-25T02:30:00+01:00", "2026-10-26T02:30:00+01:00"}},
		{"a skipped midnight", "America/Havana", "0h", nil, []string{"2026-03-07T00:00:00-05:00", "2026-03-08T01:00:00-04:00", "2026-03-09T00:00:00-04:00"}},
		{"a change of half an hour", "Australia/Lord_Howe", "2h15m", nil, []string{"2026-10-03T02:15:00+10:30", "2026-10-04T02:45:00+11:00"}},
		{"Monday while it is Sunday in UTC", "Pacific/Kiritimati", "6h", []time.Weekday{time.Monday}, []string{"2026-04-13T06:00:00+14:00", "2026-04-20T06:00:00+14:00"}},
		{"a weekend", "Pacific/Pago_Pago", "23h", []time.Weekday{time.Monday, time.Friday}, []string{"2026-04-10T23:00:00-11:00", "2026-04-13T23:00:00-11:00"}},
	} {
		zone, err := time.LoadLocation(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		by, err := time.ParseDuration(c.by)
		if err != nil {
			t.Fatal(err)
		}
		e := Expectation{By: by, Days: c.days, Zone: Zone{zone}}
		for i := 1; i < len(c.due); i++ {
			earlier, err := time.Parse(time.RFC3339, c.due[i-1])
			if err != nil {
				t.Fatal(err)
			}
			// Every moment between two deadlines has the same two around it.
			later := e.Next(earlier)
			for at := earlier.Add(time.Second); at.Before(later); at = at.Add(20 * time.Minute) {
				if previous, next := e.Previous(at).Format(time.RFC3339), e.Next(at).Format(time.RFC3339); previous != c.due[i-1] || next != c.due[i] {
					t.Fatalf("%s: %s lies between %s and %s, want %s", c.name, at, previous, next, c.due[i-1:i+1])
				}
			}
		}
	}
}
