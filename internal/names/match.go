package names

import "strings"

// Glob reports whether name matches pattern, in which * is any run of
// characters, dots included.
func Glob(pattern, name string) bool {
	head, rest, wild := strings.Cut(pattern, "*")
	if !wild {
		return pattern == name
	}
	name, ok := strings.CutPrefix(name, head)
	for ok {
		head, rest, wild = strings.Cut(rest, "*")
		if !wild {
			return strings.HasSuffix(name, head)
		}
		_, name, ok = strings.Cut(name, head)
	}
	return false
}

// MatchTopic reports whether topic matches pattern, in which * is one level and
// ** is any number of levels, including none. It does not allocate.
func MatchTopic(pattern, topic string) bool { return Covers(pattern, topic) }

// Covers reports whether every topic that matches narrow also matches wide. It
// never answers true wrongly, but answers false for a few pairs that only
// reorder wildcards, such as "*.**" and "**.*".
func Covers(wide, narrow string) bool {
	// Only the latest ** ever needs to take more levels, so the time is bounded
	// by the product of the lengths.
	var retryWide, retryNarrow string
	canRetry := false
	for narrow != "" {
		w, wideRest, _ := strings.Cut(wide, ".")
		n, narrowRest, _ := strings.Cut(narrow, ".")
		switch {
		case w == "**":
			wide, retryWide, retryNarrow, canRetry = wideRest, wideRest, narrow, true
		case wide != "" && (w == n || w == "*" && n != "**"):
			wide, narrow = wideRest, narrowRest
		case canRetry:
			_, retryNarrow, _ = strings.Cut(retryNarrow, ".")
			wide, narrow = retryWide, retryNarrow
		default:
			return false
		}
	}
	for wide == "**" || strings.HasPrefix(wide, "**.") {
		_, wide, _ = strings.Cut(wide, ".")
	}
	return wide == ""
}

// Overlap reports whether some topic matches both patterns.
func Overlap(a, b string) bool {
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	// meet[i*width+j] says whether as[:i] and bs[:j] can spell the same levels.
	width := len(bs) + 1
	meet := make([]bool, (len(as)+1)*width)
	meet[0] = true
	for at := range meet {
		if !meet[at] {
			continue
		}
		i, j := at/width, at%width
		moreA, moreB := i < len(as), j < len(bs)
		if moreA && as[i] == "**" || moreB && bs[j] == "**" {
			if moreA {
				meet[at+width] = true
			}
			if moreB {
				meet[at+1] = true
			}
		} else if moreA && moreB && (as[i] == bs[j] || as[i] == "*" || bs[j] == "*") {
			meet[at+width+1] = true
		}
	}
	return meet[len(meet)-1]
}
