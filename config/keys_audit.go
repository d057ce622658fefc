package config

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

// minAuditBytes leaves room for the record that tells of an overflow.
const minAuditBytes = 4 << 10

var auditSize = scalar(size.schema, func(text string) (int64, error) {
	bytes, err := names.ParseSize(text)
	if err == nil && bytes != 0 && bytes < minAuditBytes {
		return 0, fmt.Errorf("%s holds too few records; write 4KiB or more, or 0 for a tenth of the disk", text)
	}
	return bytes, err
})

var expectationShape = startingFrom(func(e *plan.Expectation) { e.Name, e.Zone.Location = "*", time.Local }, object("an expectation",
	required(key("from", "The nodes that must each send one, by name, pattern or role:NAME.",
		nodePatterns, func(e *plan.Expectation) *[]string { return &e.From })),
	key("name", "The file's name, in which * stands for any text.",
		checked(checkExpectedName, "sales-*.csv"), func(e *plan.Expectation) *string { return &e.Name }),
	required(key("by", "The time of day by which it must have arrived.",
		scalar(textual("06:00"), parseDeadline), func(e *plan.Expectation) *time.Duration { return &e.By })),
	key("days", "The days on which it is due. Without them, every day.",
		listOf(scalar(textual(weekdays...), parseWeekday)), func(e *plan.Expectation) *[]time.Weekday { return &e.Days }),
	key("timezone", "The time zone of by and days.",
		scalar(textual("Local", "UTC", "Asia/Shanghai"), parseZone), func(e *plan.Expectation) **time.Location { return &e.Zone.Location }),
))

// parseDeadline refuses 24:00, which parseClock would make the start of the same day.
func parseDeadline(text string) (time.Duration, error) {
	if strings.HasPrefix(strings.TrimSpace(text), "24") {
		return 0, fmt.Errorf(`%q is no time of the day itself; write "23:59" for its end`, text)
	}
	return parseClock(text)
}

func checkExpectedName(text string) error {
	if text == "" || strings.ContainsAny(text, "?[{") {
		return fmt.Errorf("%q is not a name to expect; only * stands for other text, as in sales-*.csv", text)
	}
	return nil
}

var weekdays = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}

func parseWeekday(text string) (time.Weekday, error) {
	day, err := parseChoice(strings.ToLower(text), weekdays)
	return time.Weekday(max(slices.Index(weekdays, day), 0)), err
}
