package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/config"
)

// Exit codes. Scripts rely on them.
const (
	exitDone        = 0
	exitFailed      = 1 // refused or failed
	exitUsage       = 2 // wrong usage or config
	exitUnreachable = 3
	exitFewer       = 4 // fewer messages than asked for
	exitUnknown     = 5 // a put's outcome is unknown
)

// exitError is an error with its own exit code.
type exitError struct {
	code int
	error
}

func (e exitError) Unwrap() error { return e.error }

// exitf returns an error that ends the process with code.
func exitf(code int, format string, args ...any) error {
	return exitError{code, fmt.Errorf(format, args...)}
}

func usagef(format string, args ...any) error { return exitf(exitUsage, format, args...) }

// report prints err and returns the exit code for it.
func (a *app) report(err error) int {
	if err == nil {
		return exitDone
	}
	if bad, ok := errors.AsType[*config.Error](err); ok {
		// No prefix, so that editors can follow FILE:LINE:COLUMN.
		for line := range strings.SplitSeq(bad.Error(), "\n") {
			fmt.Fprintln(a.stderr, escape(line))
		}
		return exitUsage
	}
	code := exitCode(err)
	if code == exitFailed && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	a.notef("postroad: %v", err)
	return code
}

func exitCode(err error) int {
	switch exit, ok := errors.AsType[exitError](err); {
	case ok:
		return exit.code
	case errors.Is(err, client.ErrUnknown):
		return exitUnknown
	case errors.Is(err, client.ErrUnreachable):
		return exitUnreachable
	}
	return exitFailed
}
