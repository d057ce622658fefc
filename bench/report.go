//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// The table in performance.md stands between these lines.
const (
	tableBegins = "<!-- bench: begin -->\n"
	tableEnds   = "<!-- bench: end -->\n"
)

// A result is every run of one row.
type result struct {
	Date    string               `json:"date"`
	Machine string               `json:"machine"`
	Failed  bool                 `json:"failed,omitempty"`
	Samples map[string][]float64 `json:"samples"` // by SIDE.FIGURE
}

// results are kept by the row's name.
type results map[string]result

func (r result) median(name string) (float64, bool) {
	sorted := slices.Sorted(slices.Values(r.Samples[name]))
	if len(sorted) == 0 || r.Failed {
		return 0, false
	}
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2, true
}

// ratio divides our median by the peer's.
func (r result) ratio(l line) (float64, bool) {
	ours, measured := r.median(l.ours)
	theirs, _ := r.median(l.theirs)
	return ours / theirs, measured && theirs != 0
}

func machine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // the architecture will do
	if m := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); m != nil {
		model = string(m[1])
	}
	return fmt.Sprintf("%d cores (%s), Linux, %s", runtime.NumCPU(), model, runtime.Version())
}

// number writes three significant digits, with commas.
func number(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64) // it reads what was just written
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	if math.Abs(rounded) >= 1000 {
		for i := len(text) - 3; i > strings.Count(text, "-"); i -= 3 {
			text = text[:i] + "," + text[i:]
		}
	}
	return text
}

// cells returns a line's figure, peer, ratio, target and verdict.
func (l line) cells(r result) []string {
	judged, known := r.median(l.ours)
	var ours, peer, ratio, verdict string
	if known {
		ours = number(judged) + l.unit
	}
	goal := l.target.describe(l.unit)
	if l.theirs != "" {
		peer, goal = l.peer, l.target.describe("×")
		judged, known = r.ratio(l)
		if known {
			theirs, _ := r.median(l.theirs)
			peer, ratio = fmt.Sprintf("%s: %s%s", l.peer, number(theirs), l.unit), number(judged)+"×"
		}
	}
	switch {
	case r.Failed:
		verdict = "**failed**"
	case !known:
		verdict = "not run"
	case goal == "":
	case l.target.met(judged):
		verdict = "met"
	default:
		verdict = "**missed**"
	}
	return []string{ours, peer, ratio, goal, verdict}
}

func table(rows []row, all results) string {
	var out strings.Builder
	out.WriteString("| Row | Work | Postroad | Beside | Ratio | Target | Result |\n" + strings.Repeat("| --- ", 7) + "|\n")
	var places []string
	names := map[string][]string{}
	for _, r := range rows {
		name := "`" + r.name + "`"
		result, ran := all[r.name]
		if ran {
			place := result.Date + " with " + result.Machine
			if names[place] == nil {
				places = append(places, place)
			}
			names[place] = append(names[place], name)
		}
		for _, l := range r.lines {
			cells := append([]string{name, l.work}, l.cells(result)...)
			if lack := r.lacks(); !ran && lack != "" {
				cells[len(cells)-1] = "needs " + lack
			}
			fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | "))
			name = ""
		}
	}
	for _, place := range places {
		if len(places) > 1 {
			place += ": " + strings.Join(names[place], ", ")
		}
		fmt.Fprintf(&out, "\nMeasured on %s.\n", place)
	}
	return out.String()
}

// record replaces one row's result in performance.json, and writes the table and the chart from that file.
func record(docs, name string, r result) error {
	base, all := filepath.Join(docs, "performance"), results{}
	kept, err := os.ReadFile(base + ".json")
	if err == nil {
		err = json.Unmarshal(kept, &all)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read %s.json: %w", base, err)
	}
	all[name] = r
	var entries []string
	for _, r := range rows {
		if result, ran := all[r.name]; ran {
			entry, err := json.Marshal(result)
			if err != nil {
				return fmt.Errorf("record %s: %w", r.name, err)
			}
			entries = append(entries, fmt.Sprintf("%q: %s", r.name, entry))
		}
	}
	page, err := os.ReadFile(base + ".md")
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), tableBegins)
	_, after, found := strings.Cut(rest, tableEnds)
	if !found {
		return fmt.Errorf("%s.md has no place for the table; add the lines %q and %q", base, tableBegins, tableEnds)
	}
	return errors.Join(
		os.WriteFile(base+".json", []byte("{\n"+strings.Join(entries, ",\n")+"\n}\n"), 0o644),
		os.WriteFile(base+".md", []byte(before+tableBegins+table(rows, all)+tableEnds+after), 0o644),
		os.WriteFile(base+".svg", []byte(chart(rows, all)), 0o644))
}
