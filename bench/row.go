//go:build linux

package main

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// A row is one piece of work, the sides that do it in turn, and the lines that it adds to the table.
type row struct {
	name  string
	needs []need
	once  bool // it counts bytes or memory against a fixed limit, so one run will do
	sides []side
	lines []line
}

// A side is Postroad or a peer, doing a row's work.
type side struct {
	name string
	run  func(*trial) figures
}

// figures are what one run of a side measured, by name.
type figures map[string]float64

func (f figures) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		parts = append(parts, name+" "+number(f[name]))
	}
	return strings.Join(parts, ", ")
}

// A line of the table shows a figure, named as SIDE.FIGURE, and perhaps another that it is compared with.
type line struct {
	work         string
	ours, unit   string
	theirs, peer string
	target       target // on the ratio if there is a peer, and otherwise on the figure
	chart        string // its label in the chart, if it is there
}

// A target is a range. A bound of zero is no bound.
type target struct{ least, most float64 }

func atLeast(x float64) target { return target{least: x} }
func atMost(x float64) target  { return target{most: x} }

func (t target) met(x float64) bool { return x >= t.least && (t.most == 0 || x <= t.most) }

func (t target) describe(unit string) string {
	switch {
	case t == target{}:
		return ""
	case t.most == 0:
		return fmt.Sprintf("≥ %g%s", t.least, unit)
	case t.least == 0:
		return fmt.Sprintf("≤ %g%s", t.most, unit)
	}
	return fmt.Sprintf("%g to %g%s", t.least, t.most, unit)
}

// A need is something that a row cannot run without.
type need struct {
	what    string
	present func() bool
}

var (
	needRoot  = need{"root", func() bool { return os.Geteuid() == 0 }}
	needIP    = need{"iproute2", installed("ip")}
	needRsync = need{"rsync", installed("rsync")}
)

func installed(program string) func() bool {
	return func() bool {
		_, err := exec.LookPath(program)
		return err == nil
	}
}

// lacks names what the row needs and this machine does not have.
func (r row) lacks() string {
	var missing []string
	for _, n := range r.needs {
		if !n.present() {
			missing = append(missing, n.what)
		}
	}
	return strings.Join(missing, " and ")
}
