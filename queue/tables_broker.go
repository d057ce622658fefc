package queue

import (
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
)

// Newest names the publication that a later one with the same topic and file name will supersede.
type Newest struct {
	Place Place
	ID    string
}

func (n Newest) append(b []byte) []byte { return binenc.AppendBytes(n.Place.Append(b), n.ID) }

func readNewest(in *binenc.Reader) Newest { return Newest{ReadPlace(in), in.Text()} }

// A CatchUp is how far a broker has come with asking others for publications that it lacks.
type CatchUp struct {
	Remaining  []string  `json:"remaining,omitempty"`  // the nodes that have yet to answer
	AnsweredAt time.Time `json:"answered_at,omitzero"` // when one last did
}

// A Feed is the entries of `subscriptions` that have one destination.
type Feed struct {
	Since    map[string]time.Time `json:"since"`              // when it got each pattern
	Retained []string             `json:"retained,omitempty"` // the patterns with `from: retained`
	Fetching []string             `json:"fetching,omitempty"` // those of them that CatchUp is about
	CatchUp
}

// A PublicationID is the epoch and the number that a publication got at its origin.
type PublicationID struct {
	Epoch  uint64 `json:"epoch"`
	Number uint64 `json:"number"`
}

// Fed says what a feed has had of one topic.
type Fed struct {
	Retained PublicationID `json:"retained,omitzero"` // the one that was fetched as the topic's latest
	Newest   PublicationID `json:"newest"`
	NewestAt time.Time     `json:"newest_at"` // when that was published, by this node's clock
}

// A Reset is one wipe or restore of a broker.
type Reset struct {
	Node      string    `json:"node"`
	ID        uint64    `json:"id"`
	NoticedAt time.Time `json:"noticed_at"`
}

// A Repair is the fetching of what was lost by resets.
type Repair struct {
	Resets []string `json:"resets"` // the keys of those that CatchUp covers
	CatchUp
}
