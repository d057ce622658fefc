package plan

import (
	"cmp"
	"time"
)

// DefaultClient is where `run` serves clients when the file names no address.
const DefaultClient = "127.0.0.1:7401"

// Node is one daemon. Addresses are host:port, and empty when not named.
type Node struct {
	Name    string
	Index   int `json:"-"` // Position in Network.Nodes.
	Role    string
	Parent  string // Its parent in a tree, or the hub of a star; empty at the top.
	DataDir string // This node's own folder.
	PKIDir  string // Holds ca.crt, NAME.crt and NAME.key.

	// Replicas are by name. Each has listeners of its own; see Network.AtReplica.
	Replicas []*Replica `json:",omitzero"`

	Listen    string // Channels, on UDP and TCP.
	Advertise string // What peers dial; Listen unless the file says otherwise.
	Client    string // Empty if the file names none; see DefaultClient.
	HTTP      string
	STOMP     string
	AMQP      string `json:",omitzero"`
	ZeroMQ    ZeroMQ
	TextHub   string
	TLS       *TLS // For client listeners; nil if they speak in the clear.
	Insecure  bool // Client listeners may leave loopback without users or TLS.
	Pprof     bool // Serve /debug/pprof on the HTTP listener.

	Rate              float64 // All puts and publications.
	MaxMessageSize    int64
	MinFreeDisk       int64
	MaxTransientBytes int64
	DedupWindow       time.Duration
	PrepareTimeout    time.Duration // Before asking about an undecided two-phase put.
	PrepareChecks     int           // How often to ask before dead-lettering it.

	Queues        []*Queue // Those in the file, by name; see also Network.SystemQueues.
	SendQueues    []SendQueue
	Subscriptions []Subscription

	system        []*Queue
	channels      []*Channel
	topicOutboxes []NodeOutbox
	fileDir       string // the folder of the network file; empty if there is none
}

// NewNode returns a node with every default.
func NewNode(name string) *Node {
	return &Node{
		Name:              name,
		DataDir:           "data/" + name,
		PKIDir:            "pki",
		MaxMessageSize:    4 << 20,
		MinFreeDisk:       256 << 20,
		MaxTransientBytes: 64 << 20,
		DedupWindow:       72 * time.Hour,
		PrepareTimeout:    time.Minute,
		PrepareChecks:     15,
	}
}

// Queue returns the node's local, remote or system queue of that name, or nil.
func (n *Node) Queue(name string) *Queue {
	return cmp.Or(find(n.Queues, name), find(n.system, name))
}

// ZeroMQ is the pair of ZeroMQ listeners; either may be off.
type ZeroMQ struct {
	XSub    string // PUB sockets connect here.
	XPub    string // SUB sockets connect here.
	History bool
}

// TLS names the PEM files of the client listeners. Both are empty for the
// node's own certificate.
type TLS struct{ Cert, Key string }

// SendQueue limits what waits on a node for each destination that matches To.
type SendQueue struct {
	To          string // For Network.MatchQueue.
	MaxMessages int64
	MaxBytes    int64
}

// Subscription feeds a queue from a topic pattern.
type Subscription struct {
	Topic string
	To    string // An address as typed at the node; pass it to Network.Resolve.
	// FromRetained is `from: retained`.
	FromRetained bool `json:",omitzero"`
}
