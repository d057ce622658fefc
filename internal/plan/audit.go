package plan

import (
	"slices"
	"time"
)

// AuditLimits bound the audit records that a node keeps.
type AuditLimits struct {
	Retain   time.Duration
	MaxBytes int64 // 0: a tenth of the disk
}

// DefaultAuditLimits are those of a file that names none.
var DefaultAuditLimits = AuditLimits{Retain: 400 * 24 * time.Hour}

// IsZero leaves the defaults out of the digest, which so agrees with that of a release without an audit trail.
func (l AuditLimits) IsZero() bool { return l == DefaultAuditLimits || l == AuditLimits{} }

// An Expectation says that each of some nodes must have sent a queue a file by a time of day.
type Expectation struct {
	From []string       // for Network.MatchNode
	Name string         // a names.Glob, for the file's name with or without its folders
	By   time.Duration  // on the face of the clock
	Days []time.Weekday // every day, if empty
	Zone Zone
}

// A Zone is a time zone that the digest knows by its name.
type Zone struct{ *time.Location }

// Name returns the zone as the network file names it. Go calls the local one after $TZ, or UTC if the machine has none.
func (z Zone) Name() string {
	if z.Location == time.Local {
		return "Local"
	}
	return z.String()
}

// MarshalText implements encoding.TextMarshaler.
func (z Zone) MarshalText() ([]byte, error) { return []byte(z.Name()), nil }

// Next returns the first deadline after t.
func (e *Expectation) Next(t time.Time) time.Time {
	for day := -1; ; day++ {
		if due, ok := e.deadline(t, day); ok && due.After(t) {
			return due
		}
	}
}

// Previous returns the last deadline before t.
func (e *Expectation) Previous(t time.Time) time.Time {
	for day := 0; ; day-- {
		if due, ok := e.deadline(t, day); ok && due.Before(t) {
			return due
		}
	}
}

// deadline returns that of the day so many days after t, if that day has one. A time that the clocks skip counts from
// the change, so 02:30 becomes 03:30. Of a time that they show twice, the second counts.
func (e *Expectation) deadline(t time.Time, days int) (due time.Time, ok bool) {
	year, month, day := t.In(e.Zone.Location).Date()
	date := time.Date(year, month, day+days, 0, 0, 0, 0, time.UTC)
	if len(e.Days) > 0 && !slices.Contains(e.Days, date.Weekday()) {
		return time.Time{}, false
	}
	face := date.Add(e.By)
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(e.Zone.Location).Zone()
		return time.Duration(seconds) * time.Second
	}
	// No zone changes twice within a day of any time.
	before, after := offsetAt(face.Add(-24*time.Hour)), offsetAt(face.Add(24*time.Hour))
	due = face.Add(-after)
	if offsetAt(due) != after {
		due = face.Add(-before)
	}
	return due.In(e.Zone.Location), true
}
