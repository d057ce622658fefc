// Package exit holds the exit codes, and the errors that carry one.
package exit

import (
	"errors"
	"fmt"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/fault"
)

// Exit codes. Scripts rely on them.
const (
	Done        = 0
	Failed      = 1 // refused or failed
	Usage       = 2 // wrong usage or config
	Unreachable = 3
	Fewer       = 4 // fewer messages than asked for
	Unknown     = 5 // a put's outcome is unknown
)

// exitError is an error with its own exit code.
type exitError struct {
	code int
	error
}

func (e exitError) Unwrap() error { return e.error }

// Errorf returns an error that ends the process with code.
func Errorf(code int, format string, args ...any) error {
	return exitError{code, fmt.Errorf(format, args...)}
}

// Usagef returns an error in the command line or the network file.
func Usagef(format string, args ...any) error { return Errorf(Usage, format, args...) }

// Code returns the exit code for an error.
func Code(err error) int {
	switch coded, ok := errors.AsType[exitError](err); {
	case ok:
		return coded.code
	case errors.Is(err, client.ErrUnknown):
		return Unknown
	case errors.Is(err, client.ErrUnreachable) || errors.Is(err, fault.Unreachable):
		return Unreachable
	}
	return Failed
}

// With gives err an exit code.
func With(code int, err error) error { return exitError{code, err} }
