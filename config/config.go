// Package config reads the network file: the one YAML file that describes every
// node, channel, queue and user of a Postroad network.
//
// Reading is strict. An unknown key, a bad value or a topology that cannot work
// is refused, and every mistake is reported at once with its position. Load
// reads nothing but that file and changes nothing.
package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/plan"
)

// maxFileBytes is many times what the largest supported network needs.
const maxFileBytes = 16 << 20

// Network is a checked network file, ready to hand to package node. It is
// opaque, never changes, and is safe for concurrent use.
type Network = plan.Sealed

// Load reads and checks the network file at path. Every error is an *Error.
func Load(path string) (*Network, error) {
	data, changed, err := read(path)
	if err != nil {
		return nil, &Error{File: path, Problems: []Problem{{Cause: unreadable(err)}}, err: err}
	}
	return parseAt(path, data, changed)
}

// Parse is Load for text that stands in for the file at path, which is not read. The result keeps text.
func Parse(path string, text []byte) (*Network, error) { return parseAt(path, text, time.Time{}) }

func parseAt(path string, data []byte, changed time.Time) (*Network, error) {
	network, problems := parse(path, data)
	if len(problems) > 0 {
		return nil, &Error{File: path, Problems: problems}
	}
	network.Text, network.Changed = data, changed
	return plan.Seal(network), nil
}

// Error lists everything that is wrong with a network file.
type Error struct {
	File     string    // As given to Load.
	Problems []Problem // In file order; never empty.

	err error
}

// Problem is one mistake in a network file.
type Problem struct {
	Line, Column int // From 1; both are 0 if the file could not be read.
	Cause        string
}

// Error returns one FILE:LINE:COLUMN: cause line for each problem.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		if p.Line == 0 {
			lines[i] = fmt.Sprintf("%s: %s", e.File, p.Cause)
		} else {
			lines[i] = fmt.Sprintf("%s:%d:%d: %s", e.File, p.Line, p.Column, p.Cause)
		}
	}
	return strings.Join(lines, "\n")
}

// Unwrap returns the system's error if the file could not be read.
func (e *Error) Unwrap() error { return e.err }

func read(path string) (data []byte, changed time.Time, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, changed, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, changed, err
	}
	data, err = io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, changed, fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	}
	return data, info.ModTime(), err
}

func unreadable(err error) string {
	if os.IsNotExist(err) {
		return "no such network file; check the path, or write one with `postroad init`"
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return "cannot read the network file: " + err.Error()
}
