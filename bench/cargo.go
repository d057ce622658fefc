//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const mebibyte = 1 << 20

// A cargo is a folder of random files.
type cargo struct {
	t     *trial
	dir   string
	names []string
	bytes int64
}

// newCargo returns files of one size. They are written once, for all trials.
func newCargo(t *trial, files, size int) cargo {
	c := cargo{t: t, dir: filepath.Join(t.sources, fmt.Sprint(files, "x", size)), bytes: int64(files) * int64(size)}
	for i := range files {
		c.names = append(c.names, fmt.Sprintf("%05d.bin", i))
	}
	err := os.Mkdir(c.dir, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return c
	}
	t.must(err)
	random := rand.NewChaCha8([32]byte{})
	for _, name := range c.names {
		file, err := os.Create(filepath.Join(c.dir, name))
		t.must(err)
		_, err = io.CopyN(file, random, int64(size))
		t.must(errors.Join(err, file.Close()))
	}
	syscall.Sync()
	return c
}

// check compares the files of a folder with the cargo's.
func (c cargo) check(dir string) {
	sent, arrived := make([]byte, mebibyte), make([]byte, mebibyte)
	for _, name := range c.names {
		a, err := os.Open(filepath.Join(c.dir, name))
		c.t.must(err)
		b, err := os.Open(filepath.Join(dir, name))
		c.t.must(err)
		same := true
		for end := error(nil); same && end == nil; {
			var n int
			n, end = io.ReadFull(a, sent)
			m, err := io.ReadFull(b, arrived)
			same = bytes.Equal(sent[:n], arrived[:m]) && errors.Is(err, end)
		}
		c.t.must(errors.Join(a.Close(), b.Close()))
		if !same {
			c.t.Fatalf("%s arrived changed", name)
		}
	}
}

// figures gives the time that the cargo took, and its rate.
func (c cargo) figures(elapsed time.Duration) figures {
	return figures{"seconds": elapsed.Seconds(), "mbit": megabits(c.bytes, elapsed)}
}

func megabits(bytes int64, d time.Duration) float64 { return float64(bytes) * 8 / 1e6 / d.Seconds() }

// put hands the cargo to the first node of a chain.
func (c cargo) put(to chain) { to.from.Run("put", "files@hq", "-q", "--file", c.dir) }

// landed returns a condition that holds once all of the cargo is in the chain's inbox.
func (c cargo) landed(at chain) func() bool {
	return func() bool {
		for ; len(c.names) > 0; c.names = c.names[1:] {
			if _, err := os.Stat(at.Path("in", c.names[0])); err != nil {
				return false
			}
		}
		return true
	}
}

// receive waits for the cargo in the chain's inbox, checks it, and returns when it had landed.
func (c cargo) receive(at chain) time.Time {
	c.t.await("the files", c.landed(at))
	landed := time.Now()
	c.check(at.Path("in"))
	return landed
}

// send times the cargo from `put` to the inbox.
func (c cargo) send(over chain) figures {
	start := time.Now()
	c.put(over)
	return c.figures(c.receive(over).Sub(start))
}

// rsync times the cargo to an rsync daemon. Each end runs under its prefix, a command that enters a namespace.
func (c cargo) rsync(address string, near, far []string) figures {
	t, dir := c.t, c.t.TempDir()
	host, port, err := net.SplitHostPort(address)
	t.must(err)
	in, config := filepath.Join(dir, "in"), filepath.Join(dir, "rsyncd.conf")
	t.must(os.Mkdir(in, 0o700))
	settings := "use chroot = no\nreverse lookup = no\nlog file = /dev/stdout\n"
	if needRoot.present() {
		settings += "uid = 0\ngid = 0\n"
	}
	t.must(os.WriteFile(config, []byte(settings+"[in]\nread only = no\npath = "+in+"\n"), 0o600))
	t.daemon("listening", append(far, "rsync", "--daemon", "--no-detach", "--config", config, "--address", host, "--port", port)...)
	t.pause(50 * time.Millisecond) // It says that it listens just before it does.

	args := append(near, "rsync", "-a", "--fsync", c.dir+"/", "rsync://"+address+"/in/")
	start := time.Now()
	if out, err := exec.CommandContext(t.ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("rsync: %v: %s", err, out)
	}
	elapsed := time.Since(start)
	c.check(in)
	return c.figures(elapsed)
}
