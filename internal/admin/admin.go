// Package admin lists what an operator can ask of a node. Each operation has a name and typed JSON arguments and
// results, so the command line, the HTTP API and the console offer the same ones.
package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"reflect"

	"github.com/postroad-mq/postroad/internal/fault"
)

// An Op is an operation with arguments A and result R.
type Op[A, R any] struct {
	Name    string
	Changes bool // false if it only reads
}

// None stands for no arguments or no result.
type None struct{}

// A Caller carries an operation to a node.
type Caller func(ctx context.Context, name string, args []byte) (result []byte, err error)

// Call runs op through call.
func (op Op[A, R]) Call(ctx context.Context, call Caller, args A) (R, error) {
	var result R
	if exact, ok := any(&args).(exactArgs); ok {
		exact.setTwins()
	}
	in, err := json.Marshal(args)
	if err != nil {
		return result, err
	}
	out, err := call(ctx, op.Name, in)
	if err != nil {
		return result, err
	}
	return result, json.Unmarshal(out, &result)
}

// A Mux holds a node's operations by name. Fill it before it is used.
type Mux map[string]Handler

// Call runs an operation with no check of who asks. It is a Caller.
func (mux Mux) Call(ctx context.Context, name string, args []byte) ([]byte, error) {
	handler, ok := mux[name]
	if !ok {
		return nil, fault.New(fault.NotFound, "there is no operation %q", name)
	}
	return handler.Run(ctx, args)
}

// A Handler runs one operation on encoded arguments.
type Handler struct {
	Changes bool
	Args    reflect.Type
	Run     func(ctx context.Context, args []byte) ([]byte, error)
}

// Handle makes run the node's implementation of op.
func (op Op[A, R]) Handle(mux Mux, run func(context.Context, A) (R, error)) {
	mux[op.Name] = Handler{Changes: op.Changes, Args: reflect.TypeFor[A](), Run: func(ctx context.Context, in []byte) ([]byte, error) {
		var args A
		if len(bytes.TrimSpace(in)) > 0 {
			// A misspelt argument must not widen a purge, so unknown ones are refused.
			decoder := json.NewDecoder(bytes.NewReader(in))
			decoder.DisallowUnknownFields()
			if err := decoder.Decode(&args); err != nil {
				return nil, fault.New(fault.Invalid, "arguments of %s: %v", op.Name, err)
			}
		}
		if exact, ok := any(&args).(exactArgs); ok {
			exact.useTwins()
		}
		result, err := run(ctx, args)
		if err != nil {
			return nil, err
		}
		return json.Marshal(result)
	}}
}
