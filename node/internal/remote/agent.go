package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

// Past a burst, one request a second that fails its proof is recorded, so that a neighbour cannot fill the records.
const recordedBurst = 20

// An Agent runs the operations that the managing node sends to this one.
type Agent struct {
	Parts
	nonces   *nonces
	jobs     *jobs
	recorded *rate.Limiter
}

// NewAgent returns an agent that answers calls until Close.
func NewAgent(p Parts) *Agent {
	a := &Agent{Parts: p, nonces: newNonces(), jobs: newJobs(), recorded: rate.NewLimiter(1, recordedBurst)}
	askNonce.Handle(p.Calls, a.issueNonce)
	askRun.Handle(p.Calls, a.run)
	askAnswer.Handle(p.Calls, func(ctx context.Context, _ call.Caller, at position) (call.Raw, error) { return a.jobs.page(ctx, at) })
	return a
}

// Close cancels the operations that are running, and waits for them.
func (a *Agent) Close() { a.jobs.close() }

// issueNonce tells a caller that is plainly not the managing node so at once. The proof comes with the request.
func (a *Agent) issueNonce(_ context.Context, from call.Caller, _ call.None) ([]byte, error) {
	network := a.Network()
	if err := checkManager(network, a.Self, cmp.Or(from.Node, network.ManagedFrom)); err != nil {
		return nil, err
	}
	return a.nonces.issue(), nil
}

func (a *Agent) run(ctx context.Context, from call.Caller, signed pki.Signed) (call.Raw, error) {
	network := a.Network()
	r, err := a.verify(network, signed)
	if err != nil {
		return nil, a.refuse(from, err)
	}
	digest := digestOf(signed)
	started := a.jobs.start(digest, func(ctx context.Context) ([]byte, error) {
		result, err := a.perform(ctx, network, r)
		return a.signAnswer(digest, result, err)
	})
	if !started {
		busy, err := a.signAnswer(digest, nil, fault.New(fault.Full, "%s is busy with %d operations, or stopping", a.Self, maxJobs).
			WithRemedy("try again"))
		return encodePage(busy, 0), err
	}
	return a.jobs.page(ctx, position{Request: digest})
}

// verify returns a request if the managing node has made it for this node, and it has not been seen before.
func (a *Agent) verify(network *plan.Network, signed pki.Signed) (r request, err error) {
	signer, err := a.Identity.Signer(requestPurpose, signed, time.Now())
	switch {
	case err != nil:
		return r, err
	case signer != network.ManagedFrom:
		return r, fmt.Errorf("it is signed by %s, which is not the managing node", signer)
	case json.Unmarshal(signed.Text, &r) != nil:
		return r, errors.New("it cannot be read")
	case r.Network != network.Name || r.Target != a.Self:
		return r, fmt.Errorf("it is meant for %q in the network %q", r.Target, r.Network)
	case !a.nonces.use(r.Nonce):
		return r, errors.New("it was sent before, or held back for too long")
	}
	return r, nil
}

// refuse records a request that failed its proof. Nothing that it claims goes into the record.
func (a *Agent) refuse(from call.Caller, why error) error {
	refusal := fault.New(fault.Denied, "%s refused an operation that came through %s: %v", a.Self, from.Via, why)
	if !a.recorded.Allow() {
		return refusal
	}
	a.Event(event.Event{Kind: event.OperationRefused, Peer: from.Via, Text: refusal.Error()})
	return a.Gate.Refuse(admin.Who{Node: from.Via}, admin.RunAt.Name, nil, refusal)
}

func (a *Agent) perform(ctx context.Context, network *plan.Network, r request) ([]byte, error) {
	who := admin.Who{User: r.User, Address: r.Address, Node: network.ManagedFrom}
	if err := checkUser(network, a.Self, r.User, a.Self); err != nil {
		return nil, a.Gate.Refuse(who, r.Operation, r.Args, err)
	}
	result, err := a.Gate.Run(ctx, who, r.Operation, r.Args)
	if len(result) > maxResultBytes {
		return nil, fault.New(fault.TooLarge, "the result has %s, and at most %s travel between nodes",
			names.FormatSize(int64(len(result))), names.FormatSize(maxResultBytes)).WithRemedy("ask for less, or ask at %s itself", a.Self)
	}
	return result, err
}

func (a *Agent) signAnswer(digest string, result []byte, failure error) ([]byte, error) {
	outcome := answer{Request: digest, Result: result}
	if failure != nil {
		outcome = answer{Request: digest, Code: fault.CodeOf(failure), Error: failure.Error()}
	}
	text, err := json.Marshal(outcome)
	if err != nil {
		return nil, err
	}
	signed, err := a.Identity.Sign(answerPurpose, text)
	return encodeSigned(signed), err
}
