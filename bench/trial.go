//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

// trialLimit ends a trial that hangs.
const trialLimit = 10 * time.Minute

// A trial is one run of one side. It has as much of a test as package rig needs, so that the benchmarks run their
// networks as the tests do. Only the trial's own goroutine may use it.
type trial struct {
	testing.TB
	options
	ctx      context.Context
	cleanups []func()
	err      error
}

// try runs a side, and then ends its processes and removes its folders.
func try(ctx context.Context, o options, run func(*trial) figures) (got figures, err error) {
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	t, done := &trial{options: o, ctx: ctx}, make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			for _, cleanup := range slices.Backward(t.cleanups) {
				cleanup()
			}
		}()
		got = run(t)
	}()
	<-done
	// The next trial does not pay for this one's garbage or writes.
	debug.FreeOSMemory()
	syscall.Sync()
	return got, t.err
}

func (t *trial) Helper()                  {}
func (t *trial) Context() context.Context { return t.ctx }
func (t *trial) Cleanup(f func())         { t.cleanups = append(t.cleanups, f) }
func (t *trial) Failed() bool             { return t.err != nil }
func (t *trial) Fatal(args ...any)        { t.Fatalf("%s", fmt.Sprint(args...)) }

func (t *trial) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (t *trial) Errorf(format string, args ...any) {
	t.err = errors.Join(t.err, fmt.Errorf(format, args...))
}

func (t *trial) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}

func (t *trial) TempDir() string {
	dir, err := os.MkdirTemp("", "postroad-bench")
	t.must(err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func (t *trial) must(err error) { rig.Must(t, err) }

// scaled returns the share of n that -scale asks for.
func (t *trial) scaled(n int) int { return max(1, int(float64(n)*t.scale)) }

// await polls a condition closely enough to time it.
func (t *trial) await(what string, done func() bool) {
	for !done() {
		if t.ctx.Err() != nil {
			t.Fatalf("waiting for %s: %v", what, t.ctx.Err())
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// pause lets time pass.
func (t *trial) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
		t.must(t.ctx.Err())
	}
}

// background runs work beside the trial. The function that it returns waits for the work, which must succeed.
func (t *trial) background(work func() error) (wait func()) {
	done := make(chan error, 1)
	go func() { done <- work() }()
	return func() { t.must(<-done) }
}

// daemon starts a program, waits until its output has the word ready in it, and stops it when the trial ends.
func (t *trial) daemon(ready string, args ...string) *os.Process {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	t.must(err)
	defer log.Close()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	t.must(cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // a signal ends it
		close(ended)
	}()
	t.Cleanup(func() {
		t.showCPU(path.Base(args[0]), cmd.Process.Pid)
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
		<-ended
	})
	t.await(args[0], func() bool {
		said, _ := os.ReadFile(log.Name()) // it was made above
		select {
		case <-ended:
			t.Fatalf("%s ended as it started: %s", args[0], said)
		default:
		}
		return strings.Contains(string(said), ready)
	})
	return cmd.Process
}

func (t *trial) showCPU(name string, pid int) {
	if t.verbose {
		t.Logf("  %s used %.2f s of CPU", name, cpuSeconds(pid))
	}
}

// cpuSeconds returns the CPU time that the threads of a process have used.
func cpuSeconds(pid int) (seconds float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid)) // the pattern is valid
	for _, thread := range threads {
		stat, _ := os.ReadFile(thread) // a thread may end
		first, _, _ := strings.Cut(string(stat), " ")
		nanoseconds, _ := strconv.ParseFloat(first, 64)
		seconds += nanoseconds / 1e9
	}
	return seconds
}

// The fields of a process's status for its resident memory, now and at its highest.
const (
	resident     = "VmRSS"
	peakResident = "VmHWM"
)

// memory returns a field of a process's status, in MiB.
func (t *trial) memory(pid int, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	t.must(err)
	m := regexp.MustCompile(field + `:\s*(\d+) kB`).FindSubmatch(status)
	if m == nil {
		t.Fatalf("process %d has ended", pid)
	}
	return t.number(string(m[1])) / 1024
}

// number reads a figure that a program has printed.
func (t *trial) number(text string) float64 {
	x, err := strconv.ParseFloat(text, 64)
	t.must(err)
	return x
}

const (
	postroadPackage = "github.com/postroad-mq/postroad/cmd/postroad"
	natsPackage     = "github.com/nats-io/nats-server/v2"
	linkemuPackage  = "github.com/postroad-mq/postroad/cmd/bench/linkemu"
)

var (
	building sync.Mutex // guards built
	built    = map[string]string{}
)

// build returns the binary of a package. Binaries are kept in .bin, so that only a changed one is linked again.
func build(pkg string) (string, error) {
	building.Lock()
	defer building.Unlock()
	if built[pkg] != "" {
		return built[pkg], nil
	}
	binary, err := filepath.Abs(filepath.Join(".bin", path.Base(strings.TrimSuffix(pkg, "/v2"))))
	if err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binary, pkg)
	if pkg == postroadPackage {
		cmd.Dir = ".." // with the product's own versions of its libraries
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w; run this as `go -C bench run .`\n%s", pkg, err, out)
	}
	built[pkg] = binary
	return binary, nil
}

func (t *trial) binary(pkg string) string {
	binary, err := build(pkg)
	t.must(err)
	return binary
}
