package faults

import (
	"flag"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

var soak = flag.Duration("soak", 0, "run TestSoak for this long; 30m is enough for everything to level off")

const (
	soakSamples = 180
	soakPeriods = 6
)

// A gauge is something that must level off.
type gauge struct {
	name   string
	metric string // empty for the disk
	unit   float64
	slack  float64 // in units: the growth that is put down to chance
}

var gauges = []gauge{
	{"resident MiB", "process_resident_memory_bytes", 1 << 20, 8},
	{"heap MiB", "go_memstats_heap_alloc_bytes", 1 << 20, 4},
	{"goroutines", "go_goroutines", 1, 5},
	{"open files", "process_open_fds", 1, 3},
	{"disk MiB", "", 1 << 20, 16}, // one value log
}

func (r *run) sample(s *site) (values []float64) {
	response, err := http.Get("http://" + r.network.Address("http_"+s.Name) + "/metrics")
	rig.Must(r.t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	rig.Must(r.t, err)
	for _, g := range gauges {
		if g.metric == "" {
			values = append(values, diskUse(r.network.Path("disk", s.Name))/g.unit)
			continue
		}
		line := regexp.MustCompile(`(?m)^` + g.metric + ` (.*)$`).FindSubmatch(page)
		if line == nil {
			r.t.Fatalf("%s has no metric %s", s.Name, g.metric)
		}
		value, err := strconv.ParseFloat(string(line[1]), 64)
		rig.Must(r.t, err)
		values = append(values, value/g.unit)
	}
	return values
}

func diskUse(dir string) (bytes float64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { // files come and go meanwhile
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			bytes += float64(stat.Blocks * 512)
		}
		return nil
	})
	return bytes
}

// TestSoak keeps the same four processes under traffic, with links that fail and files that are reloaded.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("runs with -soak 30m")
	}
	harms := append([]harm{reload}, harmsToLinks...)
	r := begin(t, trial{shape: tree, seed: *seed, harms: harms, faults: int(*soak / (5 * time.Second)), duration: *soak, pace: 250 * time.Millisecond})
	r.consumeHeld()
	series := map[*site][][]float64{}
	began, steps := time.Now(), r.steps()
	for i := range soakSamples {
		due := *soak * time.Duration(i+1) / soakSamples
		for ; len(steps) > 0 && (steps[0].at < due || i == soakSamples-1); steps = steps[1:] {
			time.Sleep(steps[0].at - time.Since(began))
			r.take(steps[0])
		}
		time.Sleep(due - time.Since(began))
		r.emptyInboxes()
		for _, s := range r.sites {
			series[s] = append(series[s], r.sample(s))
		}
		if *trace {
			t.Logf("%s: %.0f", due, [][]float64{series[r.sites[0]][i], series[r.sites[1]][i], series[r.sites[2]][i], series[r.sites[3]][i]})
		}
	}
	mustHold(t, r.finish())

	for i, g := range gauges {
		for _, s := range r.sites {
			var medians []float64
			for period := range slices.Chunk(series[s], soakSamples/soakPeriods) {
				var values []float64
				for _, sample := range period {
					values = append(values, sample[i])
				}
				slices.Sort(values)
				medians = append(medians, values[len(values)/2])
			}
			t.Logf("%-13s of %s, median of each sixth: %4.0f", g.name, s.Name, medians)
			if middle, last := slices.Max(medians[2:4]), medians[soakPeriods-1]; last > middle+g.slack {
				t.Errorf("%s of %s grew from %.0f in the middle third to %.0f at the end", g.name, s.Name, middle, last)
			}
		}
	}
}
