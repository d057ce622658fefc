//go:build linux

// Bench measures Postroad beside its peers, and writes the table and the chart of docs/performance.md.
//
//	go -C bench run .                       # every row
//	go -C bench run . -rows two-sites,idle  # these rows; the others keep their figures
//	go -C bench run . -list
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

// rows is the table, in order.
var rows = slices.Concat(
	messageRows,
	topicRows,
	fileRows,
	outboxRows,
	linkRows,
	backlogRows,
	growthRows,
	networkRows,
	replicaRows,
	pushRows,
	amqpRows,
	sendingRows,
	auditRows,
)

// options are the command's flags, and what all trials share.
type options struct {
	rows    string
	runs    int
	scale   float64
	docs    string
	only    string
	program string
	verbose bool

	sources string // a folder for the files that a row's trials send
}

func main() {
	var o options
	list := flag.Bool("list", false, "list the rows")
	flag.StringVar(&o.rows, "rows", "", "run only these `rows`, with commas between them")
	flag.IntVar(&o.runs, "runs", 3, "how often each side of a comparison runs")
	flag.Float64Var(&o.scale, "scale", 1, "do this fraction of the work, and record nothing")
	flag.StringVar(&o.only, "side", "", "run only the side with this `name`, such as postroad, and record nothing")
	flag.StringVar(&o.program, "binary", "", "measure this `program`, such as an earlier release, and record nothing")
	flag.StringVar(&o.docs, "docs", "../docs", "the `folder` of performance.md; if empty, nothing is recorded")
	flag.BoolVar(&o.verbose, "v", false, "also print the CPU time of each process")
	flag.Parse()
	if *list {
		for _, r := range rows {
			fmt.Printf("%-12s %s\n", r.name, r.lines[0].work)
		}
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func choose(names string) ([]row, error) {
	if names == "" {
		return rows, nil
	}
	var chosen []row
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; see -list", name)
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

func run(ctx context.Context, o options) error {
	chosen, err := choose(o.rows)
	if err != nil {
		return err
	}
	if flag.NArg() > 0 || o.runs < 1 || !(o.scale > 0 && o.scale <= 1) {
		return errors.New("there are no arguments, -runs is at least 1, and -scale is above 0 and at most 1; see -help")
	}
	if o.program == "" {
		rig.Binary, err = build(postroadPackage)
	} else {
		rig.Binary, err = filepath.Abs(o.program)
	}
	if err != nil {
		return err
	}
	var mu sync.Mutex // guards failures, fresh and the files in docs
	var failures []error
	fresh := results{}
	schedule(chosen, func(r row) {
		if lack := r.lacks(); lack != "" {
			fmt.Fprintf(os.Stderr, "%s: skipped, because it needs %s\n", r.name, lack)
			return
		}
		result, err := measure(ctx, r, o)
		if ctx.Err() != nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			fmt.Fprintf(os.Stderr, "%s: failed: %v\n", r.name, err)
			failures = append(failures, fmt.Errorf("%s failed", r.name))
			result.Failed = true
		}
		fresh[r.name] = result
		if o.docs != "" && o.scale == 1 && o.only == "" && o.program == "" {
			failures = append(failures, record(o.docs, r.name, result))
		}
	})
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	fmt.Print(table(chosen, fresh))
	return errors.Join(failures...)
}

// measure runs a row's sides in turn, again and again.
func measure(ctx context.Context, r row, o options) (result, error) {
	result := result{Date: time.Now().UTC().Format(time.DateOnly), Machine: machine(), Samples: map[string][]float64{}}
	if r.once {
		o.runs = 1
	}
	sources, err := os.MkdirTemp("", "postroad-bench")
	if err != nil {
		return result, err
	}
	defer os.RemoveAll(sources)
	o.sources = sources
	for run := range o.runs {
		for _, s := range r.sides {
			if err := ctx.Err(); err != nil {
				return result, err
			}
			if o.only != "" && s.name != o.only {
				continue
			}
			start := time.Now()
			got, err := try(ctx, o, s.run)
			if err != nil {
				return result, fmt.Errorf("%s: %w", s.name, err)
			}
			for name, value := range got {
				result.Samples[s.name+"."+name] = append(result.Samples[s.name+"."+name], math.Round(value*1e4)/1e4)
			}
			fmt.Fprintf(os.Stderr, "%s, %s, run %d of %d (%.0f s): %v\n",
				r.name, s.name, run+1, o.runs, time.Since(start).Seconds(), got)
		}
	}
	return result, nil
}
