// Package event describes what a node tells its operator, in its log and in the queue sys.events.
package event

import (
	"time"

	"github.com/postroad-mq/postroad/internal/message"
)

// Kind says what happened. Programs match on these words.
type Kind string

const (
	ChannelUp    Kind = "channel_up"
	ChannelDown  Kind = "channel_down"
	PeerRefused  Kind = "peer_refused"
	PeerReset    Kind = "peer_reset" // a node was wiped, restored, resumed or cloned
	Resent       Kind = "resent"     // custody has sent again what a destination lacked
	QueueFull    Kind = "queue_full"
	Expired      Kind = "expired"
	DeadLetter   Kind = "dead_letter"
	Purged       Kind = "purged"
	Repaired     Kind = "repaired" // publications that were lost on their way were fetched from their origin
	DiskLow      Kind = "disk_low"
	Damage       Kind = "damage"
	UnitFailed   Kind = "unit_failed"
	UnitReopened Kind = "unit_reopened"
	Reloaded     Kind = "reloaded"
	Certificate  Kind = "certificate"

	Started       Kind = "started" // its text says whether the stop before it was clean
	Paused        Kind = "paused"  // a queue, or the channel to a peer
	Resumed       Kind = "resumed"
	Moved         Kind = "moved"
	Released      Kind = "released"
	Backup        Kind = "backup"
	Late          Kind = "late"          // an expected sender has missed its time
	LateReceived  Kind = "late_received" // and has delivered since
	AuditOverflow Kind = "audit_overflow"

	OperationRefused Kind = "operation_refused" // a request or an answer between nodes was forged, altered or replayed

	RevisionApplied    Kind = "revision_applied"
	RevisionRefused    Kind = "revision_refused"
	RevisionRolledBack Kind = "revision_rolled_back"
)

// Event is the JSON body of a message in sys.events. The node fills in Node and Time.
type Event struct {
	Kind  Kind      `json:"event"`
	Node  string    `json:"node"`
	Time  time.Time `json:"time"`
	Peer  string    `json:"peer,omitempty"`
	Queue string    `json:"queue,omitempty"`
	User  string    `json:"user,omitempty"` // who caused it
	Text  string    `json:"text"`
}

// MessageType is the type of the messages in sys.events. Their name is the event's kind.
const MessageType = "event"

// Header returns the header of an event's message.
func Header(kind Kind) *message.Header {
	return &message.Header{Type: MessageType, Name: string(kind), Priority: message.DefaultPriority}
}
