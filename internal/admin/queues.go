package admin

import (
	"time"

	"github.com/postroad-mq/postroad/internal/message"
)

// Operations on the node, its queues and its stored messages.
var (
	GetStatus = Op[None, Status]{Name: "status"}
	Reload    = Op[None, None]{Name: "reload", Changes: true}

	ListQueues   = Op[None, []Queue]{Name: "queue.ls"}
	PauseQueue   = Op[QueueName, None]{Name: "queue.pause", Changes: true}
	ResumeQueue  = Op[QueueName, None]{Name: "queue.resume", Changes: true} // "" resumes every queue
	PurgeQueue   = Op[Selection, Count]{Name: "queue.purge", Changes: true}
	RedriveQueue = Op[Selection, Count]{Name: "queue.redrive", Changes: true}
	MoveQueue    = Op[Move, Count]{Name: "queue.move", Changes: true}

	// Find returns stored messages. Without a selector it needs a queue, and browses it.
	Find = Op[Search, []Found]{Name: "find"}
	// Peek returns a page of what `get --peek` prints.
	Peek = Op[PeekSearch, PeekPage]{Name: "queue.peek"}

	ListPrepared   = Op[None, []Prepared]{Name: "prepared.ls"}
	DecidePrepared = Op[Decision, None]{Name: "prepared.decide", Changes: true}
)

// Status is a node's health.
type Status struct {
	Node           string    `json:"node"`
	Network        string    `json:"network"`
	Version        string    `json:"version"`
	Ready          bool      `json:"ready"`
	UptimeSeconds  float64   `json:"uptime_seconds"`
	ConfigDigest   string    `json:"config_digest"`
	Insecure       bool      `json:"insecure,omitempty"`
	CertExpires    time.Time `json:"certificate_expires,omitzero"`
	TLSCertExpires time.Time `json:"tls_certificate_expires,omitzero"` // that of `tls: {cert, key}`
	Clients        int       `json:"clients"`
	Units          []Unit    `json:"units"`
	Queues         []Queue   `json:"queues"`
	Channels       []Channel `json:"channels"`
	Problems       []Problem `json:"problems"`
	Replicas       []Replica `json:"replicas,omitempty"` // none unless the node has `replicas`
}

// A Problem is something that needs attention, in plain sentences.
type Problem struct {
	What    string `json:"what"`
	Remedy  string `json:"remedy"`
	Blocked bool   `json:"blocked"`        // messages are held up by it
	Peer    string `json:"peer,omitempty"` // the node whose absence is the problem, if one's is
}

// Unit describes one store.
type Unit struct {
	Name          string  `json:"name"`
	UsedBytes     int64   `json:"used_bytes"`
	QuotaBytes    int64   `json:"quota_bytes"`
	FreeDiskBytes int64   `json:"free_disk_bytes"`
	Commits       int64   `json:"commits"`
	CommitSeconds float64 `json:"commit_seconds"` // summed over Commits
	Error         string  `json:"error,omitempty"`
}

// Queue is a row of `queue ls`.
type Queue struct {
	Name             string  `json:"name"`
	Kind             string  `json:"kind"` // local, remote, send or cluster
	Unit             string  `json:"unit,omitempty"`
	To               string  `json:"to,omitempty"`  // where a remote queue leads
	Via              string  `json:"via,omitempty"` // a send queue's next hop
	Messages         int64   `json:"messages"`
	Bytes            int64   `json:"bytes"`
	OldestAgeSeconds float64 `json:"oldest_age_seconds"`
	Blocked          string  `json:"blocked,omitempty"`
	Paused           bool    `json:"paused,omitempty"`
	Consumers        int     `json:"consumers"`
	Leased           int     `json:"leased"`
	// InCustody is the copies that this node keeps for the destination. Unconfirmed is those that may not have arrived.
	InCustody   int64 `json:"in_custody"`
	Unconfirmed int64 `json:"unconfirmed"`
	// Messages counted since the node started.
	In      int64 `json:"in"`
	Out     int64 `json:"out"`
	Expired int64 `json:"expired"`
	Dead    int64 `json:"dead"`
}

// QueueName names a local queue, or as queue@node a send queue.
type QueueName struct {
	Queue string `json:"queue"`
}

// Selection names the messages of a queue that match a selector, or all of them.
type Selection struct {
	Queue string `json:"queue"`
	message.Selector
	message.ExactSelector

	Ref    string `json:"ref,omitempty"`    // of one Found message
	Reason string `json:"reason,omitempty"` // of dead letters, in full
	For    string `json:"for,omitempty"`    // where dead letters were going, as they name it
	AsOf   string `json:"as_of,omitempty"`  // from DeadCounts
}

// Move sends the selected messages to another destination.
type Move struct {
	Selection
	To string `json:"to"`
}

// Search asks for at most Limit stored messages (default 100, at most 1,000), in one queue or in all.
type Search struct {
	Selection
	Limit int `json:"limit,omitempty"`
}

// PeekSearch asks for at most Limit messages (at most 500) of a local queue. A group is never cut short.
type PeekSearch struct {
	Selection
	Limit int    `json:"limit,omitempty"`
	After string `json:"after,omitempty"` // the Next of the previous page, which serves once
}

// PeekPage is some messages, with groups as their members. A file, or anything over 4 MiB, comes without its content.
type PeekPage struct {
	Messages []message.View `json:"messages"`
	Next     string         `json:"next"`
	More     bool           `json:"more"` // false if the end of the queue was reached
}

// Count is the number of messages that an operation affected.
type Count struct {
	Messages int64 `json:"messages"`
}

// Prepared is an undecided two-phase put.
type Prepared struct {
	ID         string  `json:"id"`
	To         string  `json:"to"`
	Producer   string  `json:"producer"`
	AgeSeconds float64 `json:"age_seconds"`
	Checks     int     `json:"checks"`

	IDBase64 message.Base64 `json:"id_base64,omitempty"`
}

// Decision commits or rolls back a two-phase put.
type Decision struct {
	ID     string `json:"id"`
	Commit bool   `json:"commit"`

	IDBase64 message.Base64 `json:"id_base64,omitempty"`
}
