// Package wire is the native protocol between an application and its node.
package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
)

// ErrUnreachable means that no node answered. It is client.ErrUnreachable too.
var ErrUnreachable = errors.New("node unreachable")

// A Target says how to reach a node.
type Target struct {
	Addresses      string // comma-separated; "" is 127.0.0.1:7401
	User, Password string
	CAFile         string
	TLS            *tls.Config
}

// An Operator is a connection for administration. Refusals are *fault.Error.
type Operator struct{}

func DialOperator(ctx context.Context, t Target) (*Operator, error) { panic("pending") }

// Call is an admin.Caller.
func (o *Operator) Call(ctx context.Context, name string, args []byte) ([]byte, error) {
	panic("pending")
}
func (o *Operator) Backup(ctx context.Context, w io.Writer) error { panic("pending") }
func (o *Operator) Close() error                                  { panic("pending") }
