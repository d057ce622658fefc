package admin

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

// The audit trail and its views. The managing node answers for the whole network, and any other node for itself.
var (
	// ListAudit returns a page of the records that match.
	ListAudit = Op[AuditSearch, AuditPage]{Name: "audit.ls"}
	// VerifyAudit checks every stored record.
	VerifyAudit = Op[None, AuditVerdict]{Name: "audit.verify"}
	// Track says how far a message has come at each of its destinations.
	Track = Op[TrackSearch, Tracking]{Name: "track"}
	// ListExpected says which of the senders under `expect` have delivered.
	ListExpected = Op[ExpectSearch, ExpectPage]{Name: "expect.ls"}
)

// ReadsAudit reports whether an operation is one of those above, which an auditor may run.
func ReadsAudit(name string) bool {
	return name == ListAudit.Name || name == VerifyAudit.Name || name == Track.Name || name == ListExpected.Name
}

// CountLate returns how many senders are late for each of the node's own queues that has `expect`.
var CountLate = Op[None, []LateCount]{Name: "expect.late"}

// LateCount is a row of CountLate.
type LateCount struct {
	Queue string `json:"queue"`
	Late  int    `json:"late"`
}

// Backup is the name under which a backup is recorded. It is a stream, and so no Op.
const Backup = "backup"

// The rows of a page, if its search names no limit, and at most.
const (
	DefaultAuditRows = 100
	MaxAuditRows     = 1000
)

// AuditSearch matches the records that have all of its non-empty fields.
type AuditSearch struct {
	ID    string    `json:"id,omitempty"`
	Name  string    `json:"name,omitempty"` // with or without its folders; * stands for any text
	Node  string    `json:"node,omitempty"`
	User  string    `json:"user,omitempty"`
	Event string    `json:"event,omitempty"`
	Since time.Time `json:"since,omitzero"` // by the record's Time
	Until time.Time `json:"until,omitzero"`

	NewestFirst bool   `json:"newest_first,omitempty"`
	Limit       int    `json:"limit,omitempty"`
	After       string `json:"after,omitempty"` // the Next of an earlier page

	ExactNames
}

// AuditPage has records in the order in which the node got them. A long search may give a short or empty page that
// has a Next.
type AuditPage struct {
	Records []AuditRecord `json:"records"`
	Next    string        `json:"next,omitempty"` // empty at the end
}

// AuditRecord is one thing that happened.
type AuditRecord struct {
	Time     time.Time `json:"time"`     // by the clock of Node
	Received time.Time `json:"received"` // by the clock of the node that answers
	Node     string    `json:"node"`
	Event    string    `json:"event"`

	ID     string `json:"id,omitempty"`
	Origin string `json:"origin,omitempty"`
	Queue  string `json:"queue,omitempty"` // queue@node, if it is not at Node
	Topic  string `json:"topic,omitempty"`
	Name   string `json:"name,omitempty"`
	Size   *int64 `json:"size,omitempty"`
	BLAKE3 string `json:"blake3,omitempty"`

	User      string `json:"user,omitempty"`
	Address   string `json:"address,omitempty"` // from which the user connected
	Operation string `json:"operation,omitempty"`
	Outcome   string `json:"outcome,omitempty"` // of an operation: "done", or its error
	Detail    string `json:"detail,omitempty"`  // an operation's arguments, a reason, or where a file landed

	Unit   string `json:"unit"`
	Number uint64 `json:"number"` // in the chain of that unit at Node

	ExactNames
	DetailBase64 message.Base64 `json:"detail_base64,omitempty"`
}

// ExactNames holds the twins of an id and a name that are not UTF-8.
type ExactNames struct {
	IDBase64   message.Base64 `json:"id_base64,omitempty"`
	NameBase64 message.Base64 `json:"name_base64,omitempty"`
}

// AuditVerdict is the outcome of VerifyAudit. The trail is whole if there are no Faults.
type AuditVerdict struct {
	Records int64          `json:"records"`
	Chains  int            `json:"chains"`
	Faults  []AuditFinding `json:"faults"` // gaps and changes; the first MaxAuditRows
	Notes   []AuditFinding `json:"notes"`  // such as a chain that began again after a wipe
}

// An AuditFinding is about one unit's chain, or about the whole trail if it names no node.
type AuditFinding struct {
	Node string `json:"node,omitempty"`
	Unit string `json:"unit,omitempty"`
	Text string `json:"text"`
}

// TrackSearch names a message by its id, or as the latest of a name. The other fields choose among its destinations.
type TrackSearch struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	RowSearch
	ExactNames
}

// RowSearch chooses a page of rows.
type RowSearch struct {
	Node   string `json:"node,omitempty"` // a part of the node's name
	State  string `json:"state,omitempty"`
	Offset int    `json:"offset,omitempty"`
	Limit  int    `json:"limit,omitempty"`
}

// RowCounts tell of the rows beyond a page.
type RowCounts struct {
	Total  int            `json:"total"`  // that match the search
	States map[string]int `json:"states"` // of all rows, whether or not they match
}

// PageLimit returns the most rows that a search with this limit gets.
func PageLimit(limit int) (int, error) {
	if limit < 0 || limit > MaxAuditRows {
		return 0, fault.New(fault.Invalid, "the limit must lie between 1 and %d", MaxAuditRows).WithRemedy("ask for the rest as another page")
	}
	return cmp.Or(limit, DefaultAuditRows), nil
}

// PageOf returns the rows that s chooses. states are those that a row can have.
func PageOf[T any](rows []T, s RowSearch, states []string, describe func(T) (node, state string)) ([]T, RowCounts, error) {
	page, counts := []T{}, RowCounts{States: map[string]int{}}
	limit, err := PageLimit(s.Limit)
	switch {
	case err != nil:
		return nil, counts, err
	case s.Offset < 0:
		return nil, counts, fault.New(fault.Invalid, "the offset must not be negative")
	case s.State != "" && !slices.Contains(states, s.State):
		return nil, counts, fault.New(fault.Invalid, "there is no state %q", s.State).WithRemedy("use one of %s", strings.Join(states, ", "))
	}
	for _, row := range rows {
		node, state := describe(row)
		counts.States[state]++
		if !strings.Contains(node, s.Node) || s.State != "" && s.State != state {
			continue
		}
		counts.Total++
		if counts.Total > s.Offset && len(page) < limit {
			page = append(page, row)
		}
	}
	return page, counts, nil
}

// The states of a Destination.
const (
	TrackPending    = "pending"
	TrackArrived    = "arrived"
	TrackLanded     = "landed"
	TrackConsumed   = "consumed"
	TrackExpired    = "expired"
	TrackDead       = "dead"
	TrackSuperseded = "superseded"
)

// Tracking is a message and a page of its destinations, by node and queue.
type Tracking struct {
	Message      AuditRecord   `json:"message"` // its put, or else its first record
	Destinations []Destination `json:"destinations"`
	RowCounts
}

// Destination is how far a message has come at one queue.
type Destination struct {
	ID      string    `json:"id"`
	Node    string    `json:"node"`
	Queue   string    `json:"queue"`
	State   string    `json:"state"`
	Time    time.Time `json:"time"`               // of the record that gave it that state; of the put, while pending
	WaitsAt string    `json:"waits_at,omitempty"` // the last node that is known to hold a pending message
	Reason  string    `json:"reason,omitempty"`   // why it is pending or dead
}

// ExpectSearch chooses among the expected senders.
type ExpectSearch struct {
	Queue string `json:"queue,omitempty"`
	RowSearch
}

// The states of an Expected.
const (
	ExpectReceived = "received"
	ExpectWaiting  = "waiting"
	ExpectLate     = "late"
)

// ExpectPage is a page of the expected senders, by queue and node.
type ExpectPage struct {
	Senders []Expected `json:"senders"`
	RowCounts
}

// Expected is one sender of one entry under `expect`.
type Expected struct {
	Queue    string    `json:"queue"` // queue@node, if it is at another node
	Node     string    `json:"node"`  // the sender
	Name     string    `json:"name"`  // the entry's pattern
	Due      time.Time `json:"due"`
	State    string    `json:"state"`
	Received time.Time `json:"received,omitzero"`
}
