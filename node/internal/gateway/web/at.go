package web

import (
	"context"
	"encoding/json"
	"io"
	"reflect"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
)

// maxAtWait bounds how long a request waits for sites to call in.
const maxAtWait = time.Hour

// atQuery holds the parameters that send an operation to other nodes.
type atQuery struct {
	At   string   `json:"at"`
	Wait duration `json:"at_wait"`
}

// splitAt takes those parameters out of a query, and returns the rest.
func splitAt(query string) (at atQuery, rest string, err error) {
	var own, others []string
	for pair := range strings.SplitSeq(query, "&") {
		if name, _, _ := strings.Cut(pair, "="); name == "at" || name == "at_wait" {
			own = append(own, pair)
		} else {
			others = append(others, pair)
		}
	}
	err = bindQuery(strings.Join(own, "&"), reflect.ValueOf(&at).Elem())
	switch {
	case err != nil:
	case len(own) > 0 && at.At == "": // a script's unset variable must not turn a purge on this node
		err = fault.New(fault.Invalid, "the parameter at names no node").WithRemedy("give a name or a pattern")
	case time.Duration(at.Wait) > maxAtWait:
		err = fault.New(fault.Invalid, "at_wait is at most %s", maxAtWait)
	}
	return at, strings.Join(others, "&"), err
}

// operateAt runs an operation at one other node.
func (c *call) operateAt(at atQuery, name string, args []byte) (result []byte, err error) {
	manager := admin.Caller(c.session.Admin)
	err = errStopping // unless the node has its turn
	admin.EachNode(c.ctx, manager, []string{at.At}, time.Duration(at.Wait), func(node string) {
		result, err = manager.At(node)(c.ctx, name, args)
	})
	return result, err
}

// A nodeOutcome is one node's result, or its refusal.
type nodeOutcome struct {
	Node   string          `json:"node"`
	Result json.RawMessage `json:"result,omitempty"`
	Code   string          `json:"code,omitempty"`
	Error  string          `json:"error,omitempty"`
}

// operateAtEach answers with an array of outcomes. Each is written as it comes, so that memory does not grow with them.
func (c *call) operateAtEach(at atQuery, name string, args []byte) error {
	manager := admin.Caller(c.session.Admin)
	nodes, err := admin.ListNodes.Call(c.ctx, manager, admin.NodePattern{Pattern: at.At})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	outcomes := make(chan nodeOutcome)
	go func() {
		defer close(outcomes)
		admin.EachNode(ctx, manager, nodes, time.Duration(at.Wait), func(node string) {
			result, err := manager.At(node)(ctx, name, args)
			outcome := nodeOutcome{Node: node, Result: result}
			if err != nil {
				outcome = nodeOutcome{Node: node, Code: refusalOf(err).Code, Error: err.Error()}
			}
			outcomes <- outcome
		})
	}()
	c.w.Header().Set("Content-Type", jsonType)
	before := "["
	for outcome := range outcomes {
		if _, failed := io.WriteString(c.w, before); failed != nil || encode(c.w, outcome) != nil {
			cancel()
		}
		before = ","
	}
	if ctx.Err() != nil {
		return errStopping // the array is left open, so that nobody takes it for whole
	}
	_, err = io.WriteString(c.w, "]\n")
	return err
}
