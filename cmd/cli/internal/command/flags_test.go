package command

import (
	"testing"
	"time"
)

func TestParseTime(t *testing.T) {
	zone := time.FixedZone("east", 8*3600)
	now := time.Date(2026, 12, 25, 10, 30, 0, 0, zone)
	for text, ago := range map[string]time.Duration{
		"2h": 2 * time.Hour, "2026-12-25T00:30:00Z": 2 * time.Hour, "2026-12-25 08:30": 2 * time.Hour,
		"2026-12-25#08:30:00:250": 2*time.Hour - 250*time.Millisecond, "2026-12-25": 630 * time.Minute,
	} {
		if got, err := ParseTime(text, now); err != nil || now.Sub(got) != ago {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	if _, err := ParseTime("yesterday", now); err == nil {
		t.Error("accepted a word")
	}
}
