// Package names holds the rules for what people type: names, patterns, sizes,
// durations and rates. The network file, the command line and the gateways
// share them, so that a value means the same everywhere.
//
// Errors quote the value and say how to write it; callers add where it stood.
package names

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// MaxBytes is the longest name or pattern.
	MaxBytes = 128
	// MaxStrictBytes is the longest topic or group name under strict naming.
	MaxStrictBytes = 64
)

// ErrInvalid is wrapped by every refusal of a name or pattern.
var ErrInvalid = errors.New("invalid")

// Check reports whether name is a valid name. kind ("queue", "unit") is only
// for the error.
func Check(kind, name string) error {
	if err := checkRunes(kind+" name", name, false); err != nil {
		return err
	}
	if strings.Trim(name, ".") == "" {
		return invalid(kind+" name", name, "it needs more than dots")
	}
	return nil
}

// CheckQueue reports whether name is a valid queue name, without any @node.
func CheckQueue(name string) error { return Check("queue", name) }

// CheckNode reports whether name is a valid node name.
func CheckNode(name string) error {
	if strings.EqualFold(name, "ca") {
		return invalid("node name", name, "ca.crt and ca.key belong to the certificate authority; choose another name")
	}
	return Check("node", name)
}

// CheckTopic reports whether a publication may name this topic.
func CheckTopic(topic string, strict bool) error {
	if strings.Contains(topic, "*") {
		return invalid("topic", topic, "* is for subscribing; publish to one topic")
	}
	return checkLevels("topic", topic, strict)
}

// CheckPattern reports whether pattern is a topic, or a topic in which whole
// levels are * or **.
func CheckPattern(pattern string, strict bool) error {
	return checkLevels("topic pattern", pattern, strict)
}

// CheckGlob reports whether pattern is a name in which * may stand anywhere.
func CheckGlob(kind, pattern string) error { return checkRunes(kind+" pattern", pattern, true) }

// CheckConsumer reports whether name is a valid consumer group.
func CheckConsumer(name string, strict bool) error {
	return checkGroup("consumer group", "CID_", name, strict)
}

// CheckProducer reports whether name is a valid producer group.
func CheckProducer(name string, strict bool) error {
	return checkGroup("producer group", "PID_", name, strict)
}

func checkGroup(kind, prefix, name string, strict bool) error {
	if err := Check(kind, name); err != nil || !strict {
		return err
	}
	rest, prefixed := strings.CutPrefix(name, prefix)
	application, group, _ := strings.Cut(rest, "_")
	if !prefixed || application == "" || group == "" || len(name) > MaxStrictBytes || !isStrictWord(name) {
		return invalid(kind+" name", name, fmt.Sprintf(
			"naming is strict, so write %sAPPLICATION_GROUP in at most %d of A-Z, a-z, 0-9 and _", prefix, MaxStrictBytes))
	}
	return nil
}

func checkLevels(kind, text string, strict bool) error {
	if err := checkRunes(kind, text, true); err != nil {
		return err
	}
	for level := range strings.SplitSeq(text, ".") {
		switch {
		case level == "*" || level == "**":
		case level == "":
			return invalid(kind, text, "it has an empty level; remove the extra dot")
		case strings.Contains(level, "*"):
			return invalid(kind, text, "* and ** stand for whole levels, as in prices.* or prices.**")
		case strict && !isStrictWord(level):
			return invalid(kind, text, "naming is strict, so use only A-Z, a-z, 0-9 and _ in each level")
		}
	}
	if strict && len(text) > MaxStrictBytes {
		return invalid(kind, text, fmt.Sprintf("naming is strict, so use at most %d bytes", MaxStrictBytes))
	}
	return nil
}

func checkRunes(kind, text string, wildcards bool) error {
	switch {
	case text == "":
		return invalid(kind, text, "it is empty")
	case len(text) > MaxBytes:
		return invalid(kind, strings.ToValidUTF8(text[:32], "")+"...",
			fmt.Sprintf("it has %d bytes; use at most %d", len(text), MaxBytes))
	}
	for _, r := range text {
		if isStrictRune(r) || r == '.' || r == '-' || wildcards && r == '*' {
			continue
		}
		// Many scripts write their vowels as combining marks.
		if r < utf8.RuneSelf || !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) {
			return invalid(kind, text, fmt.Sprintf("%q is not allowed; use letters, digits, _, - and .", r))
		}
	}
	return nil
}

func isStrictRune(r rune) bool {
	return r == '_' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

func isStrictWord(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return !isStrictRune(r) })
}

func invalid(kind, text, cause string) error {
	return fmt.Errorf("%w %s %q: %s", ErrInvalid, kind, text, cause)
}
