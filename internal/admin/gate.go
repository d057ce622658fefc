package admin

import "context"

// Who is the person behind an operation.
type Who struct {
	User    string `json:"user,omitempty"`    // empty on a node without users
	Address string `json:"address,omitempty"` // from which the user connected
	Node    string `json:"node,omitempty"`    // to which the user connected, if that is another node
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
	if g.ops[name].Changes {
		g.record(Record{Who: who, Operation: name, Args: args, Result: result, Err: err})
	}
	return result, err
}

// Refuse records that an operation was not permitted, and returns the refusal.
func (g *Gate) Refuse(who Who, name string, args []byte, refusal error) error {
	g.record(Record{Who: who, Operation: name, Args: args, Err: refusal})
	return refusal
}
