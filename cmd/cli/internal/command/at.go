package command

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
)

// At holds the options that send a command to other nodes.
type At struct {
	Pattern string
	wait    time.Duration
	cmd     *cobra.Command
	conn    *Connection
}

// AtFlags adds --at and --at-wait to a client command.
func AtFlags(cmd *cobra.Command, conn *Connection) *At {
	at := &At{cmd: cmd, conn: conn}
	cmd.Flags().StringVar(&at.Pattern, "at", "", "do it at other nodes: a `PATTERN` such as shop, 'shop-*' or role:shop")
	DurationFlag(cmd, &at.wait, "at-wait", "with --at, wait this long for a site to call in")
	return at
}

// Given reports whether either option is on the command line.
func (at *At) Given() bool { return at.cmd.Flags().Changed("at") || at.cmd.Flags().Changed("at-wait") }

// Run runs a command's work at the node that it connects to, or wherever --at says.
func (at *At) Run(ctx context.Context, work func(context.Context, admin.Caller) error) error {
	if t, ok := ctx.Value(targetKey{}).(target); ok { // this is one of the runs that eachNode makes
		return work(ctx, t.call.At(t.node))
	}
	if at.Given() && !at.cmd.Flags().Changed("at") {
		return exit.Usagef("--at-wait needs --at")
	}
	if at.Given() && at.Pattern == "" { // a script's unset variable must not turn a purge on this node
		return exit.Usagef("--at names no node; give a name or a pattern")
	}
	pool, err := at.conn.dialPool(ctx)
	if err != nil {
		return err
	}
	defer pool.close()
	call := admin.Caller(pool.call)
	switch {
	case at.Pattern == "":
		return work(ctx, call)
	case admin.IsPattern(at.Pattern):
		return at.eachNode(ctx, call)
	}
	err = context.Canceled // unless the node has its turn
	admin.EachNode(ctx, call, []string{at.Pattern}, at.wait, func(node string) {
		err = work(context.WithValue(ctx, targetKey{}, target{node, call}), call.At(node))
	})
	return err
}

// A target is the node at which --at has a command run.
type target struct {
	node string
	call admin.Caller // to the managing node
}

type targetKey struct{}

// AtNode returns the node at which --at has a command's work run, or "" without --at.
func AtNode(ctx context.Context) string {
	t, _ := ctx.Value(targetKey{}).(target)
	return t.node
}

// An Invocation is the command line that is being run. For a pattern it is run again for each node, so that a command
// needs no code of its own for that.
type Invocation struct {
	Terminal *terminal.Terminal
	Repeat   func(context.Context, *terminal.Terminal) error
}

type invocationKey struct{}

// WithInvocation returns the context in which to execute a command line.
func WithInvocation(ctx context.Context, in Invocation) context.Context {
	return context.WithValue(ctx, invocationKey{}, in)
}

func (at *At) eachNode(ctx context.Context, call admin.Caller) error {
	in := ctx.Value(invocationKey{}).(Invocation)
	nodes, err := admin.ListNodes.Call(ctx, call, admin.NodePattern{Pattern: at.Pattern})
	if err != nil {
		return err
	}
	var (
		mu       sync.Mutex // guards outcomes and bar
		outcomes []outcome
		bar      = in.Terminal.NewCountProgress("nodes")
	)
	bar.Update(0, int64(len(nodes)))
	admin.EachNode(ctx, call, nodes, at.wait, func(node string) {
		output := &terminal.NodeOutput{Node: node}
		err := in.Repeat(context.WithValue(ctx, targetKey{}, target{node, call}), output.Terminal())
		mu.Lock()
		defer mu.Unlock()
		outcomes = append(outcomes, outcome{output, err})
		bar.Update(int64(len(outcomes)), int64(len(nodes)))
	})
	bar.Clear()
	slices.SortFunc(outcomes, func(a, b outcome) int { return cmp.Compare(a.Node, b.Node) })
	outputs := make([]*terminal.NodeOutput, len(outcomes))
	for i, o := range outcomes {
		outputs[i] = o.NodeOutput
	}
	if err := in.Terminal.PrintNodes(outputs); err != nil {
		return err
	}
	err = summarize(in.Terminal, outcomes)
	if ctx.Err() != nil {
		return fmt.Errorf("interrupted after %d of %d nodes", len(outcomes), len(nodes))
	}
	return err
}

// An outcome is what a command did at one node.
type outcome struct {
	*terminal.NodeOutput
	err error
}

// summarize prints each node's error, and returns one for them all. That one node has nothing to show is no error.
func summarize(tty *terminal.Terminal, outcomes []outcome) error {
	var silent, failed, empty int
	code := exit.Fewer
	for _, o := range outcomes {
		switch {
		case o.err == nil:
			continue
		case exit.Code(o.err) == exit.Fewer && o.IsEmpty():
			empty++
			continue
		case exit.Code(o.err) == exit.Unreachable:
			silent++
		default:
			failed++
			code = min(code, exit.Code(o.err))
		}
		tty.Notef("%s: %v", o.Node, o.err)
	}
	all := terminal.Plural(len(outcomes), "node")
	switch {
	case silent > 0 && failed > 0:
		return exit.Errorf(exit.Unreachable, "%d of %s did not answer, and it failed at %d", silent, all, failed)
	case silent > 0:
		return exit.Errorf(exit.Unreachable, "%d of %s did not answer", silent, all)
	case failed > 0:
		return exit.Errorf(code, "it failed at %d of %s", failed, all)
	case empty > 0 && empty == len(outcomes):
		return exit.Errorf(exit.Fewer, "nothing was found at %s", all)
	}
	return nil
}
