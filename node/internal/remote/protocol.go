// Package remote carries an operation from the managing node to another, over relays that need not be trusted.
//
//  1. The managing node asks the target for a nonce.
//  2. It signs a request with the user, the target, the operation and that nonce.
//  3. The target's Agent checks the signature, the user and the nonce, which it never accepts again, and runs the
//     operation through the same admin.Gate as a local one.
//  4. It signs an answer that names the request, and the managing node fetches that in pages.
//
// So a relay can drop or read an operation, but can neither forge, alter nor replay it or its answer. The nodes'
// clocks need not agree.
package remote

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

var (
	askNonce  = call.Method[call.None, []byte]{Name: "operate.nonce"}
	askRun    = call.Method[pki.Signed, call.Raw]{Name: "operate.run"} // these two answer with a page
	askAnswer = call.Method[position, call.Raw]{Name: "operate.answer"}
)

// What a signature is for.
const (
	requestPurpose = "operation request"
	answerPurpose  = "operation answer"
)

const (
	maxArgumentBytes = 256 << 10
	maxResultBytes   = 16 << 20
	maxAnswerBytes   = maxResultBytes + 64<<10
	// pageBytes crosses a slow line well within call.Timeout.
	pageBytes = 64 << 10
	// pageWait is how long a call waits for an operation to end, before it is answered with an empty page.
	pageWait = call.Timeout * 2 / 3
)

// A request is what the managing node signs.
type request struct {
	Network   string          `json:"network"`
	Target    string          `json:"target"`
	User      string          `json:"user"`
	Address   string          `json:"address"`
	Operation string          `json:"operation"`
	Args      json.RawMessage `json:"args,omitempty"`
	Nonce     []byte          `json:"nonce"` // the target's, so that the request is fresh
	ID        string          `json:"id"`    // the managing node's, so that the answer is
}

// An answer is what the target signs.
type answer struct {
	Request string          `json:"request"` // see digestOf
	Result  json.RawMessage `json:"result,omitempty"`
	Code    fault.Code      `json:"code,omitempty"`
	Error   string          `json:"error,omitempty"`
}

// A position asks for the page of an answer that begins at Offset.
type position struct {
	Request string `json:"request"`
	Offset  int    `json:"offset"`
}

// digestOf names a request by its signed text.
func digestOf(s pki.Signed) string { return fmt.Sprintf("%x", sha256.Sum256(s.Text)) }

// encodeSigned leaves the text as it is, and not in base 64, so that channels can compress it.
func encodeSigned(s pki.Signed) []byte {
	return append(binenc.AppendBytes(binenc.AppendBytes(nil, s.Certificate), s.Signature), s.Text...)
}

func decodeSigned(data []byte) (pki.Signed, error) {
	in := binenc.NewReader(data)
	s := pki.Signed{Certificate: in.Bytes(), Signature: in.Bytes(), Text: in.Rest()}
	return s, in.Err()
}

// A page is the size of the whole answer, and a part of it. The size is 0 while the operation runs.
func encodePage(whole []byte, offset int) call.Raw {
	return append(binenc.AppendUint(nil, uint64(len(whole))), whole[offset:min(offset+pageBytes, len(whole))]...)
}

func decodePage(page call.Raw) (size int, part []byte, err error) {
	in := binenc.NewReader(page)
	n, part := in.Uint(), in.Rest()
	if in.Err() != nil || n > maxAnswerBytes || (n == 0) != (len(part) == 0) {
		return 0, nil, errors.New("a page of the answer cannot be read")
	}
	return int(n), part, nil
}

// Parts are what both ends need of their node.
type Parts struct {
	Self     string
	Network  func() *plan.Network // the current file
	Identity *pki.Identity        // nil on a node without channels
	Calls    *call.Exchange
	Gate     *admin.Gate
	Event    func(event.Event)
}

// checkManager refuses unless the file lets manager operate other nodes.
func checkManager(network *plan.Network, self, manager string) error {
	switch network.ManagedFrom {
	case "":
		return fault.New(fault.Denied, "the network file of %s has no managed_from, so no node operates another", self).
			WithRemedy("run the command at the node itself, or add managed_from to the file of every node")
	case manager:
		return nil
	}
	return fault.New(fault.Denied, "by the network file of %s, only %s operates other nodes", self, network.ManagedFrom).
		WithRemedy("connect to %s", network.ManagedFrom)
}

// checkUser refuses all but a named admin whose nodes include target.
func checkUser(network *plan.Network, self, name, target string) error {
	if name == "" {
		return fault.New(fault.Denied, "operating another node needs a named admin").
			WithRemedy("add one under `users` with `admin: true`, and log in with --user")
	}
	if user := network.User(name); user == nil || !user.Admin || !network.MatchNode(user.Nodes, target) {
		return fault.New(fault.Denied, "by the network file of %s, user %s may not administer %s", self, name, target).
			WithRemedy("give the user `admin: true`, and `nodes` that include %s", target)
	}
	return nil
}
