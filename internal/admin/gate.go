package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"reflect"

	"github.com/postroad-mq/postroad/internal/fault"
)

// Who is the person behind an operation.
type Who struct {
	User    string `json:"user,omitempty"`    // empty on a node without users
	Address string `json:"address,omitempty"` // from which the user connected
	Node    string `json:"node,omitempty"`    // to which the user connected, if that is another node
	Limited bool   `json:"-"`                 // the user is no admin, and so operates no other node
}

// Name names the person in a sentence.
func (w Who) Name() string {
	if w.User == "" {
		return "an operator"
	}
	return "user " + w.User
}

type whoKey struct{}

// WhoFrom returns who asked for the operation that has this context.
func WhoFrom(ctx context.Context) Who {
	who, _ := ctx.Value(whoKey{}).(Who)
	return who
}

// A Record tells of an operation that changes something, or of one that was refused for want of permission or proof.
type Record struct {
	Who
	At        string // the node to which it was sent, if it was
	Operation string
	Args      []byte // JSON
	Result    []byte // JSON; nil with an Err
	Err       error
}

// A Gate is the one way to a node's operations for everyone outside it: clients, HTTP and the managing node.
type Gate struct {
	ops    Mux
	record func(Record)
}

// NewGate returns a gate to ops, which calls record with each outcome that is worth keeping.
func NewGate(ops Mux, record func(Record)) *Gate { return &Gate{ops: ops, record: record} }

// Handler returns the named operation, if the node has it.
func (g *Gate) Handler(name string) (Handler, bool) {
	handler, ok := g.ops[name]
	return handler, ok
}

// Run runs an operation for someone who may administer the node.
func (g *Gate) Run(ctx context.Context, who Who, name string, args []byte) ([]byte, error) {
	result, err := g.ops.Call(context.WithValue(ctx, whoKey{}, who), name, args)
	r := g.newRecord(who, name, args, err)
	r.Result = result
	// What this node does not know may be known to the one that it was sent to.
	if handler, known := g.ops[r.Operation]; handler.Changes || !known && r.At != "" || errors.Is(err, fault.Denied) {
		g.record(r)
	}
	return result, err
}

// Note records something that a person has done other than by an operation.
func (g *Gate) Note(who Who, name string, err error) {
	g.record(Record{Who: who, Operation: name, Err: err})
}

// Refuse records that an operation was not permitted, and returns the refusal.
func (g *Gate) Refuse(who Who, name string, args []byte, refusal error) error {
	g.record(g.newRecord(who, name, args, refusal))
	return refusal
}

// newRecord describes RunAt by the operation that it carries.
func (g *Gate) newRecord(who Who, name string, args []byte, err error) Record {
	var remote Remote
	if name == RunAt.Name && json.NewDecoder(bytes.NewReader(args)).Decode(&remote) == nil {
		return Record{Who: who, At: remote.Node, Operation: remote.Operation, Args: g.asUnderstood(remote.Operation, remote.Args), Err: err}
	}
	return Record{Who: who, Operation: name, Args: g.asUnderstood(name, args), Err: err}
}

// asUnderstood returns arguments without the spaces and repeated keys that could push the real ones out of a record.
func (g *Gate) asUnderstood(name string, args []byte) []byte {
	handler, known := g.ops[name]
	if !known || handler.Args == nil {
		return args
	}
	value := reflect.New(handler.Args).Interface()
	if json.NewDecoder(bytes.NewReader(args)).Decode(value) != nil {
		return args
	}
	understood, err := json.Marshal(value)
	if err != nil {
		return args
	}
	return understood
}
