// Package fault gives refusals a stable code that every protocol and the command line share.
package fault

import (
	"errors"
	"fmt"
	"strings"
)

// A Code says what kind of refusal an error is. Codes travel on the wire, so their numbers never change.
// A Code is itself an error: errors.Is(err, fault.Full) matches every refusal with that code.
type Code uint8

const (
	Internal    Code = 1  // the node failed, and the outcome of a write is unknown
	Invalid     Code = 2  // the request is malformed or past a limit
	NotFound    Code = 3  // no such queue, node, message or group
	TooLarge    Code = 4  // the message can never fit
	Full        Code = 5  // there is no room now
	Denied      Code = 6  // the user or origin is not permitted
	Login       Code = 7  // the user name or password is wrong or missing
	Conflict    Code = 8  // the request contradicts what is stored
	LeaseLost   Code = 9  // the message is no longer held by this consumer
	Closed      Code = 10 // the node or the consumer is stopping
	Damaged     Code = 11 // stored data failed its checksum, or a unit is out of service
	Unreachable Code = 12 // another node did not answer an operation
)

var codeNames = [...]string{
	Internal: "internal", Invalid: "invalid", NotFound: "not_found", TooLarge: "too_large", Full: "full",
	Denied: "denied", Login: "login", Conflict: "conflict", LeaseLost: "lease_lost", Closed: "closed",
	Damaged: "damaged", Unreachable: "unreachable",
}

// Error returns the code's name, such as "too_large".
func (c Code) Error() string {
	if c > 0 && int(c) < len(codeNames) {
		return codeNames[c]
	}
	return fmt.Sprintf("code_%d", uint8(c))
}

// Error is a refusal: a code for programs, and the cause and remedy for people.
type Error struct {
	Code   Code
	Cause  string
	Remedy string // empty if there is nothing to advise
}

// New returns a refusal with a formatted cause.
func New(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Cause: fmt.Sprintf(format, args...)}
}

// WithRemedy returns the refusal with formatted advice on what to do about it.
func (e *Error) WithRemedy(format string, args ...any) *Error {
	return &Error{Code: e.Code, Cause: e.Cause, Remedy: fmt.Sprintf(format, args...)}
}

// Error returns the cause and the remedy as one line.
func (e *Error) Error() string {
	if e.Remedy == "" {
		return e.Cause
	}
	return e.Cause + "; " + e.Remedy
}

func (e *Error) Unwrap() error { return e.Code }

// Decode returns the refusal that another process sent. The protocols carry it as the one line that Error returns.
// Only their decoders call this: within a process, pass the Error itself.
func Decode(code Code, line string) *Error {
	cause, remedy, _ := strings.Cut(line, "; ")
	return &Error{Code: code, Cause: cause, Remedy: remedy}
}

// CodeOf returns err's code, or Internal if it has none.
func CodeOf(err error) Code {
	if code, ok := errors.AsType[Code](err); ok {
		return code
	}
	return Internal
}
