// Package channel moves flows between neighbouring nodes: it dials and admits them, and gives each flow credit and
// its share of the line. docs/guides/channels.md describes the behaviour, and docs/internals the protocol.
//
// It is a part of the daemon, not an API for other programs: its constructors take internal types.
package channel

import (
	"context"
	"crypto/x509"
	"log/slog"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// Host is the node, as its channels see it. Its methods are called from many goroutines, with no lock held.
type Host interface {
	// Intake returns where a flow from peer is stored. After an error the flow is blocked with that reason,
	// and Intake is called again each second.
	Intake(peer string, id queue.FlowID) (*queue.Intake, error)
	// Flows returns the flows of every unit that hold messages for peer.
	Flows(peer string) []*queue.Flow
	// Greeted is called after each handshake, before any flow opens.
	Greeted(peer string, hello Hello)
	// Changed says that Manager.State(peer) has changed. After a session it is called only once that session's
	// flows are detached. It must not block.
	Changed(peer string)
	// Answer serves a neighbour's Manager.Call, on a goroutine of its own. ctx ends with the session.
	Answer(ctx context.Context, peer, name string, request []byte) ([]byte, error)
	// Event reports to the operator.
	Event(event.Event)
}

// Hello is what a node says about its data folder.
type Hello struct {
	Store  uint64 // the folder's identity
	Starts uint64 // how often a node was started on it
	// Process tells two starts with the same count apart. The Manager draws its own.
	Process uint64
}

// Options describe a Manager.
type Options struct {
	Network  *plan.Network
	Self     string
	Identity *pki.Identity // may be nil for a node without neighbours
	Hello    Hello
	ResetKey [32]byte // secret, and the same after a restart: it lets peers notice the restart at once
	Host     Host
	Log      *slog.Logger
	// VersionsDir is the folder for the cache of file versions. Its parent must exist, on the disk of the units.
	VersionsDir string
	// Expect, if set, is told of each spooled body that a peer is about to send for an address.
	Expect func(to string, e transfer.Expected)
	// AnswerVisitor, if set, serves the requests of a neighbour's Manager.Visit. Its certificate may have expired.
	AnswerVisitor func(cert *x509.Certificate, request []byte) ([]byte, error)
}

// State is the condition of one channel.
type State int32

// The states.
const (
	Connecting State = iota // the first attempt since the start or a wake has not failed yet
	Up
	Down
	Idle // on demand, with nothing to send
	Paused
)

func (s State) String() string {
	return [...]string{"connecting", "up", "down", "idle", "paused"}[s]
}
