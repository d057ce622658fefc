package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wire"
)

// An Operation is something that an operator can ask of a node, such as "status" or "queue.redrive". Its name,
// arguments and result are those of the HTTP API, whose GET /v1/admin lists them.
type Operation struct {
	Name string
	Args json.RawMessage // a JSON object, or nil for none
	// At names another node at which to run it. That takes a client of the network's managing node, logged in as an
	// admin. The operation "node.ls" turns a pattern into names.
	At string
}

// Operate runs an operation and returns its result as JSON. It is never sent twice. If no answer comes the error is
// ErrUnreachable, and an operation that changes something may have been done all the same.
func (c *Client) Operate(ctx context.Context, op Operation) (json.RawMessage, error) {
	if len(op.Args) > 0 && !json.Valid(op.Args) {
		return nil, fault.New(fault.Invalid, "the arguments of %q are not JSON", op.Name)
	}
	call := admin.Caller(c.operate)
	if op.At != "" {
		call = call.At(op.At)
	}
	result, err := call(ctx, op.Name, op.Args)
	if errors.Is(err, errLost) || errors.Is(err, fault.Unreachable) {
		err = fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return result, err
}

func (c *Client) operate(ctx context.Context, name string, args []byte) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, err := c.connected(ctx)
	if err != nil {
		return nil, err
	}
	id, result := c.nextID(), &bytes.Buffer{}
	l.results[id] = result
	defer delete(l.results, id)
	if err := c.ask(ctx, l, id, &wire.Admin{ID: id, Name: name, Args: args}); err != nil {
		return nil, err
	}
	return result.Bytes(), nil
}

// addPart takes a piece of an operation's result.
func (c *Client) addPart(l *link, payload []byte) error {
	id, data, err := wire.DecodeData(payload)
	c.mu.Lock()
	defer c.mu.Unlock()
	if result := l.results[id]; result != nil {
		result.Write(data)
	}
	return err
}
