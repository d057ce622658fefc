package names

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// maxQuantity leaves room to add a few quantities without overflow.
const maxQuantity = 1 << 62

var (
	term      = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?|\.[0-9]+)[\s\p{Zs}]*([\pL/]*)[\s\p{Zs}]*`)
	byteUnits = map[string]float64{
		"b": 1, "byte": 1, "bytes": 1,
		"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "pb": 1e15,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40, "pib": 1 << 50,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40, "pi": 1 << 50,
		"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40, "p": 1 << 50,
	}
	bitUnits = map[string]float64{
		"bit": 1, "kbit": 1e3, "mbit": 1e6, "gbit": 1e9, "tbit": 1e12,
		"kibit": 1 << 10, "mibit": 1 << 20, "gibit": 1 << 30,
	}
	timeUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day, "w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	}
)

const day = 24 * time.Hour

// ParseSize reads a number of bytes: 64KiB, 10 MB, 10mb, 512B. KB is 1,000
// bytes; KiB and a bare K are 1,024. Only 0 may go without a unit.
func ParseSize(text string) (int64, error) {
	const form = "write it like 512B, 64KiB, 10MB or 2GiB"
	number, unit, err := quantity("size", text, form)
	if err != nil || unit == "" {
		return 0, err
	}
	scale, ok := byteUnits[strings.ToLower(unit)]
	if !ok {
		return 0, fmt.Errorf("size %q has the unknown unit %q; %s", text, unit, form)
	}
	return whole("size", text, number*scale)
}

// ParseBandwidth reads 10Mbit, 10 Mbit/s, 10Mbps or 2MB/s as bytes a second. It
// refuses forms such as 10mb, which people use for both bits and bytes.
func ParseBandwidth(text string) (int64, error) {
	const form = "write bits like 10Mbit, or bytes like 2MB/s"
	number, unit, err := quantity("bandwidth", text, form)
	if err != nil || unit == "" {
		return 0, err
	}
	base, perSecond := strings.CutSuffix(unit, "/s")
	if !perSecond {
		base, perSecond = strings.CutSuffix(unit, "ps")
	}
	lower := strings.ToLower(base)
	if scale, ok := bitUnits[strings.TrimSuffix(lower, "s")]; ok {
		return whole("bandwidth", text, number*scale/8)
	}
	if scale, ok := bitUnits[lower+"it"]; ok && perSecond && strings.HasSuffix(base, "b") && unit != "mb/s" && unit != "kb/s" && unit != "gb/s" {
		return whole("bandwidth", text, number*scale/8)
	}
	scale, ok := byteUnits[lower]
	switch {
	case !ok:
		return 0, fmt.Errorf("bandwidth %q has the unknown unit %q; %s", text, unit, form)
	case strings.HasSuffix(lower, "ib") || perSecond && strings.HasSuffix(base, "B"):
		return whole("bandwidth", text, number*scale)
	}
	return 0, fmt.Errorf("bandwidth %q could mean bits or bytes; %s", text, form)
}

// ParseDuration reads 500ms, 30s, 1h30m, 2d or "5 minutes". A day is 24 hours.
// Only 0 may go without a unit.
func ParseDuration(text string) (time.Duration, error) {
	const form = "write it like 500ms, 30s, 5m, 1h30m or 2d"
	rest := strings.TrimSpace(text)
	if rest == "0" {
		return 0, nil
	}
	var total time.Duration
	for {
		m := term.FindStringSubmatch(rest)
		if m == nil || strings.Contains(rest, ",") {
			return 0, malformed("duration", text, form)
		}
		unit, ok := timeUnits[strings.ToLower(m[2])]
		switch {
		case m[2] == "":
			return 0, fmt.Errorf("duration %q needs a unit; %s", text, form)
		case !ok:
			return 0, fmt.Errorf("duration %q has the unknown unit %q; %s", text, m[2], form)
		}
		number, _ := strconv.ParseFloat(m[1], 64) // Too many digits give +Inf, refused below.
		if float64(total)+number*float64(unit) > maxQuantity {
			return 0, fmt.Errorf("duration %q is too long; the most is 146 years", text)
		}
		total += time.Duration(math.Round(number * float64(unit)))
		rest = rest[len(m[0]):]
		if rest == "" {
			return total, nil
		}
	}
}

// ParseRate reads 1000/s, 60/m or 5/hour as a count a second. Only 0 may go
// without a unit.
func ParseRate(text string) (float64, error) {
	const form = "write it like 1000/s, 60/m or 5/h"
	number, unit, err := quantity("rate", strings.ReplaceAll(text, "/ ", "/"), form)
	if err != nil || unit == "" {
		return 0, err
	}
	name, slashed := strings.CutPrefix(strings.ToLower(unit), "/")
	period, ok := timeUnits[name]
	switch {
	case !ok || !slashed:
		return 0, fmt.Errorf("rate %q has the unknown unit %q; %s", text, unit, form)
	case number > maxQuantity:
		return 0, fmt.Errorf("rate %q is too large", text)
	}
	return number / period.Seconds(), nil
}

// FormatSize writes bytes for people, in a form that ParseSize reads: 1.5MiB.
func FormatSize(bytes int64) string {
	return scaled(float64(bytes), 1024, "B", "KiB", "MiB", "GiB", "TiB", "PiB")
}

// FormatOver writes a size that is over a limit. Where the two would look the same, it gives the exact bytes.
func FormatOver(bytes, limit int64) string {
	if text := FormatSize(bytes); text != FormatSize(limit) {
		return text
	}
	return fmt.Sprintf("%dB", bytes)
}

// FormatBandwidth writes bytes a second in bits: 10Mbit.
func FormatBandwidth(bytesPerSecond int64) string {
	return scaled(float64(bytesPerSecond)*8, 1000, "bit", "kbit", "Mbit", "Gbit", "Tbit")
}

func scaled(value, step float64, units ...string) string {
	for len(units) > 1 && value >= step {
		value, units = value/step, units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + units[0]
}

// quantity splits text into a number and a unit, which is empty only for zero.
func quantity(kind, text, form string) (float64, string, error) {
	trimmed := strings.TrimSpace(text)
	m := term.FindStringSubmatch(trimmed)
	if m == nil || m[0] != trimmed {
		return 0, "", malformed(kind, text, form)
	}
	number, _ := strconv.ParseFloat(m[1], 64) // Too many digits give +Inf, which callers refuse.
	if m[2] == "" && number != 0 {
		return 0, "", fmt.Errorf("%s %q needs a unit; %s", kind, text, form)
	}
	return number, m[2], nil
}

func malformed(kind, text, form string) error {
	switch {
	case strings.HasPrefix(strings.TrimSpace(text), "-"):
		return fmt.Errorf("%s %q is negative; %s", kind, text, form)
	case strings.Contains(text, ","):
		return fmt.Errorf("%s %q has a comma, which could group thousands or start a fraction; leave it out or use a dot", kind, text)
	}
	return fmt.Errorf("%q is not a %s; %s", text, kind, form)
}

// whole rounds value, but never to zero, which has a meaning of its own.
func whole(kind, text string, value float64) (int64, error) {
	switch {
	case value > maxQuantity:
		return 0, fmt.Errorf("%s %q is too large", kind, text)
	case value > 0 && value < 1:
		return 0, fmt.Errorf("%s %q is less than one byte", kind, text)
	}
	return int64(math.Round(value)), nil
}
