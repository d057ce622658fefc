// Package session is the one way in for applications. The native protocol, every gateway, and the inbox and outbox
// folders call it, so access rules and limits live here, once.
//
// Every refusal is a *fault.Error. Calls that change stored state take a done function instead of returning, so that
// a caller can have many under way. It runs exactly once, after the change is synced or as soon as it is refused,
// on any goroutine and in any order, and it must neither block nor call back into the session.
package session

import (
	"context"
	"io"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// Limits on a session.
const (
	// MaxUnconfirmed is how far a numbered request may lie behind the producer's newest one and still be recognised.
	MaxUnconfirmed = 8192
	// MaxConsumers is the number of open consumers in one session.
	MaxConsumers = 1024
	// MaxPrefetch is the number of messages that one consumer may hold or be owed.
	MaxPrefetch = queue.MaxPrefetch
)

// TopicPrefix begins an address that names a topic.
const TopicPrefix = "/topic/"

// Login is who opens a session. Without users in the network file, both fields are ignored.
type Login struct {
	User, Password string
	Remote         string // the caller's address, for logs and for slowing failed logins
}

// Info describes the node to its clients.
type Info struct {
	Node           string
	Store          uint64 // random identity of the data folder
	MaxMessageSize int64
	Replicated     bool
}

// Put is a message for a queue or, if Header.Topic is set, a publication.
//
// The session sets Origin, PutAt, Size and Spooled, and an ID if there is none. It sets Hash too; where the
// caller has given one, the body must match it.
type Put struct {
	To     string // a queue as the user typed it, or TopicPrefix and a topic
	Header message.Header
	Body   []byte  // not retained; up to max_message_size, or for a file or a group message.MaxInline
	Upload *Upload // instead of Body; the put takes it over
}

// Transaction is puts and acknowledgements in one unit that commit together.
type Transaction struct {
	ID   string // the producer's own id for the puts as a whole, if it has one
	Puts []Put
	Acks []Lease
}

// Lease names a delivered message.
type Lease struct {
	Consumer Consumer
	Tag      uint64
}

// UploadRequest starts or resumes a body too large to be inline.
type UploadRequest struct {
	To, Topic string // as in the put that will follow, which lets a hopeless one be refused at once
	Header    message.Header
	Size      int64  // -1 if unknown
	Token     string // the same user and token go on where they stopped; "" is not resumable
}

// Reading says what a consumer reads: a queue, or else topic patterns.
type Reading struct {
	Where      string // an expression of package selector; "" selects all
	KeepLeases bool   // they last until they are settled or the consumer closes, whatever ack_timeout is

	Queue    string
	Selector message.Selector
	Peek     bool // copies of the stored messages, in order, with no leases
	Retrying bool // a peek also shows the messages that wait for a retry

	Patterns  []string
	Group     string // a durable consumer group; "" for a plain subscriber
	Start     message.Start
	Retries   *int // the group's retry limit
	Temporary bool // the group lasts only while it has members
	Replace   bool // an idle group of this user's with other patterns or another selector starts afresh
}

// A Consumer receives messages from a queue or a subscription. It is safe for concurrent use, with one caller of Next.
//
// A delivery is not yet an attempt: it becomes one through Hold, which says that the application has it. If a lease
// times out or the consumer closes, a held message is retried after its backoff, and any other goes back uncounted.
// Plain subscribers and peeks have no leases, but must still settle a delivery with a spooled body, to let go of it.
type Consumer interface {
	reader
	// Extend starts all of the consumer's leases afresh. Unlike Hold, it makes none of them an attempt.
	Extend()
}

// A reader is what a queue, a peek and a broker each offer.
type reader interface {
	// Grant allows n more deliveries. A group counts as one. A negative n takes back credit that is unused.
	Grant(n int)
	// Probe asks for a batch with Drained set, once everything available within the credit has been delivered.
	Probe()
	// Next waits for deliveries, or for the answer to a probe.
	Next(ctx context.Context) (message.Batch, error)
	// Hold marks deliveries as handed to the application, and starts their leases afresh.
	Hold(tags ...uint64)
	// LeaseTime returns how long a lease lasts, or 0 if deliveries need no acknowledgement.
	LeaseTime() time.Duration
	// Open returns the spooled body of an unsettled delivery.
	Open(tag uint64) (io.ReadSeekCloser, error)
	// Settle ends leases. If some are lost, the others are settled and done gets fault.LeaseLost. done may be nil.
	Settle(tags []uint64, outcome message.Outcome, reason string, done func(error))
	// Close ends the remaining leases, and makes Next return fault.Closed.
	Close()
}

// A Subscription is the Consumer of a Reading with patterns.
type Subscription interface {
	topicReader
	Extend()
}

type topicReader interface {
	reader
	// Known waits until every broker in reach knows the current patterns.
	Known(ctx context.Context) error
	// SetPatterns replaces the patterns of a plain subscriber. Added ones begin at start.
	SetPatterns(patterns []string, start message.Start) error
}
