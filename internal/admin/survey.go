package admin

import (
	"time"

	"github.com/postroad-mq/postroad/internal/event"
)

var (
	// GetSurvey gathers the state of the whole network over the channels that are up. It wakes no idle channel.
	GetSurvey = Op[None, Survey]{Name: "survey"}
	// ListEvents returns the latest events in sys.events that match, newest first.
	ListEvents = Op[EventSearch, []event.Event]{Name: "event.ls"}
)

const (
	// SurveyLife is how long a node gives the same survey to all who ask.
	SurveyLife = time.Second
	// RecentEvents is how many ListEvents returns if the search names no limit.
	RecentEvents = 200
)

// EventSearch matches the events that have a text, in any case, and lie between two times or at one of them.
type EventSearch struct {
	Text  string    `json:"text,omitempty"`
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	Limit int       `json:"limit,omitempty"`
}

// Survey is the network as one node sees it.
type Survey struct {
	Node     string `json:"node"`
	Network  string `json:"network"`
	Topology string `json:"topology"`
	// RateSeconds is the time since the previous survey, over which rates are measured. It is 0, and there are no
	// rates, if there was none in the last minute.
	RateSeconds float64       `json:"rate_seconds"`
	Problems    []NodeProblem `json:"problems"` // those that block messages first
	Nodes       []Node        `json:"nodes"`    // by name
	Links       []Link        `json:"links"`
}

// A NodeProblem is a problem with the node that has it, which is where its remedy's commands are to be run.
type NodeProblem struct {
	Node string `json:"node"`
	Problem
}

// The states of a Node.
const (
	NodeUp          = "up"
	NodeIdle        = "idle" // the way to it has an on-demand channel at rest, so it was not asked
	NodeUnreachable = "unreachable"
)

// Node is one node of a survey.
type Node struct {
	Name   string `json:"name"`
	Parent string `json:"parent,omitempty"`
	State  string `json:"state"`
	// Unasked says that the survey ran out of time before this node's turn. Its channel is up, and it has no Holdings.
	Unasked bool `json:"unasked,omitempty"`
	// These are for a node that is not up. One beyond a metered channel has LastSeenSeconds too, as the age of its Holdings.
	Behind          string  `json:"behind,omitempty"`            // the first node on the way that did not answer either
	LastSeenSeconds float64 `json:"last_seen_seconds,omitempty"` // ago; absent if no running node remembers it

	Holdings
}

// Holdings are what a node that is up says of itself.
type Holdings struct {
	Version       string  `json:"version,omitempty"`
	UptimeSeconds float64 `json:"uptime_seconds,omitempty"`
	Queued        int64   `json:"queued"`  // messages in local queues, without events and dead letters
	Waiting       int64   `json:"waiting"` // messages in send queues
	Dead          int64   `json:"dead"`
	Deepest       []Queue `json:"deepest,omitempty"` // the few queues that hold the most

	Replicas []Replica `json:"replicas,omitempty"`
}

// LinkUnknown is the state of a link of which neither end answered.
const LinkUnknown = "unknown"

// Link is one channel of the network file.
type Link struct {
	From         string    `json:"from"`
	To           string    `json:"to"`
	State        string    `json:"state"` // that of a Channel, or LinkUnknown
	SinceSeconds float64   `json:"since_seconds,omitempty"`
	PausedAt     string    `json:"paused_at,omitempty"` // the end at which it is to be resumed
	Transport    string    `json:"transport,omitempty"`
	RTTSeconds   float64   `json:"rtt_seconds,omitempty"`
	LastError    string    `json:"last_error,omitempty"`
	Forward      Direction `json:"forward"` // From to To
	Back         Direction `json:"back"`
}

// Direction is the traffic one way over a link. The backlog is known only if the sending end answered.
type Direction struct {
	BytesPerSecond float64 `json:"bytes_per_second"`
	Backlog
}

// Backlog is what waits at a node for one neighbour.
type Backlog struct {
	Messages         int64   `json:"messages"`
	Bytes            int64   `json:"bytes,omitempty"`
	OldestAgeSeconds float64 `json:"oldest_age_seconds,omitempty"`
}
