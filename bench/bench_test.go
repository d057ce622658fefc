//go:build linux

package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestRowsMeasureWhatTheirLinesShow(t *testing.T) {
	chosen, err := choose("cli,wire,delayed,star")
	rig.Must(t, err)
	rig.Binary, err = build(postroadPackage)
	rig.Must(t, err)
	for _, r := range chosen {
		got, err := measure(t.Context(), r, options{runs: 1, scale: 0.004})
		rig.Must(t, err)
		if shown := table([]row{r}, results{r.name: got}); strings.Contains(shown, "not run") {
			t.Errorf("a figure is missing:\n%s", shown)
		}
	}
}

func TestTheScheduleRunsEachRowOnce(t *testing.T) {
	for _, g := range slices.Concat(stages...) {
		_, err := choose(strings.Join(g.names, ","))
		rig.Must(t, err)
	}
	var mu sync.Mutex
	runs := map[string]int{}
	schedule(rows, func(r row) {
		mu.Lock()
		defer mu.Unlock()
		runs[r.name]++
	})
	for _, r := range rows {
		if runs[r.name] != 1 {
			t.Errorf("%s ran %d times", r.name, runs[r.name])
		}
	}
}

func TestAFailedTrialIsCleanedUp(t *testing.T) {
	var dir string
	_, err := try(t.Context(), options{sources: t.TempDir()}, func(t *trial) figures {
		dir = t.TempDir()
		file := newCargo(t, 1, 10)
		t.must(os.WriteFile(filepath.Join(dir, file.names[0]), make([]byte, 10), 0o600))
		file.check(dir)
		return nil
	})
	if _, gone := os.Stat(dir); err == nil || !strings.Contains(err.Error(), "arrived changed") || gone == nil {
		t.Errorf("got %v, and for its folder %v", err, gone)
	}
}

func TestRecordReplacesOnlyItsRow(t *testing.T) {
	docs := t.TempDir()
	page := filepath.Join(docs, "performance.md")
	rig.Must(t, os.WriteFile(page, []byte("Before.\n"+tableBegins+tableEnds+"After.\n"), 0o600))
	rates := func(ours ...float64) result {
		return result{Samples: map[string][]float64{"postroad.rate": ours, "nats.rate": {40_000}}}
	}
	rig.Must(t, record(docs, "two-sites", rates(1)))
	rig.Must(t, record(docs, "fan-out", rates(30_000)))
	rig.Must(t, record(docs, "check", result{Failed: true}))
	rig.Must(t, record(docs, "two-sites", rates(900_000, 80_040, 10)))
	text, err := os.ReadFile(page)
	rig.Must(t, err)
	for _, want := range []string{
		"Before.\n", "After.\n", "| **failed** |", "| not run |",
		"| 80,000 msg/s | NATS, no sync: 40,000 msg/s | 2× | ≥ 2× | met |",
		"| 30,000 msg/s | NATS, no sync: 40,000 msg/s | 0.75× | ≥ 1× | **missed** |",
	} {
		if !strings.Contains(string(text), want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
	svg, err := os.ReadFile(filepath.Join(docs, "performance.svg"))
	rig.Must(t, err)
	if !strings.Contains(string(svg), "80,000 msg/s") || !strings.Contains(string(svg), "30,000 msg/s") {
		t.Errorf("the chart lacks a bar:\n%s", svg)
	}
}
