package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/wake"
)

// A line that drops while an operation runs is tried again this often, since the target keeps the answer.
const (
	fetchRetries    = 3
	fetchRetryDelay = time.Second
)

// A manager sends operations to other nodes. Every node has one, which refuses unless managed_from names that node.
type manager struct {
	Parts
	ops admin.Mux
}

// RegisterManager adds the operations that reach other nodes to ops.
func RegisterManager(ops admin.Mux, p Parts) {
	m := &manager{Parts: p, ops: ops}
	admin.RunAt.Handle(ops, m.runAt)
	admin.Reach.Handle(ops, m.reach)
	admin.ListNodes.Handle(ops, m.listNodes)
}

func (m *manager) listNodes(_ context.Context, p admin.NodePattern) ([]string, error) {
	network, patterns := m.Network(), strings.Split(p.Pattern, ",")
	for _, pattern := range patterns {
		if admin.IsPattern(pattern) {
			continue
		}
		if _, err := network.FindNode(pattern); err != nil {
			return nil, fault.New(fault.NotFound, "%v", err)
		}
	}
	nodes := slices.DeleteFunc(network.NodeNames(), func(name string) bool { return !network.MatchNode(patterns, name) })
	if len(nodes) == 0 {
		return nil, fault.New(fault.NotFound, "no node matches %q", p.Pattern).WithRemedy("`postroad route ls` lists the nodes")
	}
	return nodes, nil
}

func (m *manager) reach(ctx context.Context, target admin.Target) (admin.None, error) {
	if target.Node == m.Self {
		return admin.None{}, nil
	}
	_, err := m.fetchNonce(ctx, target.Node)
	return admin.None{}, err
}

// fetchNonce asks a node for a nonce, if the user may operate it.
func (m *manager) fetchNonce(ctx context.Context, node string) ([]byte, error) {
	network := m.Network()
	if _, err := network.FindNode(node); err != nil {
		return nil, fault.New(fault.NotFound, "%v", err)
	}
	if err := cmp.Or(checkManager(network, m.Self, m.Self), checkUser(network, m.Self, admin.WhoFrom(ctx).User, node)); err != nil {
		return nil, err
	}
	nonce, err := askNonce.Call(ctx, m.Calls.To(node).Waking(), call.None{})
	if call.IsUnknownMethod(err) {
		return nil, fault.New(fault.NotFound, "%s runs a release that cannot be operated from another node", node).
			WithRemedy("upgrade it, or run the command there without --at")
	}
	if err == nil || errors.Is(err, fault.Denied) || errors.Is(err, fault.NotFound) {
		return nonce, err
	}
	cause := err.Error()
	if refusal, ok := errors.AsType[*fault.Error](err); ok {
		cause = refusal.Cause
	}
	return nil, fault.New(fault.Unreachable, "%s did not answer, so nothing was done there: %s", node, cause).
		WithRemedy("`postroad trace %s` shows how far calls get, and --at-wait waits for a site that calls in", node)
}

func (m *manager) runAt(ctx context.Context, op admin.Remote) (json.RawMessage, error) {
	switch {
	case op.Operation == admin.RunAt.Name:
		return nil, fault.New(fault.Invalid, "an operation cannot be passed on twice")
	case op.Node == m.Self:
		return m.ops.Call(ctx, op.Operation, op.Args)
	case len(op.Args) > maxArgumentBytes:
		return nil, fault.New(fault.TooLarge, "arguments for another node take at most %s", names.FormatSize(maxArgumentBytes))
	}
	nonce, err := m.fetchNonce(ctx, op.Node)
	if err != nil {
		return nil, err
	}
	who := admin.WhoFrom(ctx)
	text, err := json.Marshal(request{
		Network: m.Network().Name, Target: op.Node, User: who.User, Address: who.Address,
		Operation: op.Operation, Args: op.Args, Nonce: nonce, ID: rand.Text(),
	})
	if err != nil {
		return nil, err
	}
	signed, err := m.Identity.Sign(requestPurpose, text)
	if err != nil {
		return nil, err
	}
	// From here on, only a signed answer says what has happened. Any other error may be a relay's invention.
	data, err := m.send(ctx, op.Node, signed)
	if err != nil {
		return nil, m.errNoAnswer(op, err)
	}
	outcome, err := m.verify(op.Node, signed, data)
	if err != nil {
		err = fmt.Errorf("an answer in the name of %s was refused: %w", op.Node, err)
		m.Event(event.Event{Kind: event.OperationRefused, Peer: op.Node, Text: err.Error()})
		return nil, m.errNoAnswer(op, err)
	}
	if outcome.Code != 0 {
		return nil, fault.Decode(outcome.Code, outcome.Error)
	}
	return outcome.Result, nil
}

func (m *manager) errNoAnswer(op admin.Remote, cause error) error {
	if handler, known := m.ops[op.Operation]; known && !handler.Changes {
		return fault.New(fault.Unreachable, "%s did not answer: %v", op.Node, cause)
	}
	return fault.New(fault.Unreachable, "%s did not answer, and may or may not have done it: %v", op.Node, cause).
		WithRemedy("look at the node before you try again")
}

// send sends a request once, and returns the whole of its signed answer.
func (m *manager) send(ctx context.Context, node string, signed pki.Signed) (data []byte, err error) {
	to := m.Calls.To(node).Waking()
	page, err := askRun.Call(ctx, to, signed)
	for retries := fetchRetries; ; {
		switch {
		case err == nil:
			size, part, err := decodePage(page)
			if err != nil {
				return nil, err
			}
			data = append(data, part...)
			if size > 0 && len(data) >= size {
				return data, nil
			}
		case retries == 0 || !errors.Is(err, fault.Closed):
			return nil, err
		default:
			retries--
			if !wake.Sleep(ctx, fetchRetryDelay) {
				return nil, err
			}
		}
		page, err = askAnswer.Call(ctx, to, position{Request: digestOf(signed), Offset: len(data)})
	}
}

// verify returns an answer if node has signed it for this very request.
func (m *manager) verify(node string, request pki.Signed, data []byte) (outcome answer, err error) {
	signed, err := decodeSigned(data)
	if err != nil {
		return outcome, err
	}
	signer, err := m.Identity.Signer(answerPurpose, signed, time.Now())
	switch {
	case err != nil:
		return outcome, err
	case signer != node:
		return outcome, fmt.Errorf("it is signed by %s", signer)
	case json.Unmarshal(signed.Text, &outcome) != nil:
		return outcome, errors.New("it cannot be read")
	case outcome.Request != digestOf(request):
		return outcome, errors.New("it answers another request")
	}
	return outcome, nil
}
