package admin

import "github.com/postroad-mq/postroad/internal/message"

// Operations that look into a queue. They keep nothing between calls.
var (
	// Browse returns a page of a queue's messages, with those that are delayed or leased. It cuts their bodies short.
	Browse = Op[BrowseSearch, BrowsePage]{Name: "queue.browse"}
	// ReadMessage returns a part of a message's content, or some members of a group.
	ReadMessage = Op[MessagePart, Content]{Name: "queue.read"}
	// CountDead counts the selected dead letters by their reasons and destinations.
	CountDead = Op[Selection, DeadCounts]{Name: "queue.reasons"}
)

const (
	// PreviewBytes is how much of each body a BrowsePage has.
	PreviewBytes = 200
	// MaxPartBytes is the most content that ReadMessage returns at once.
	MaxPartBytes = 1 << 20
	// MaxCountedDead is how many dead letters CountDead looks at.
	MaxCountedDead = 200_000
)

// Found is a stored message. Its Attempts are those that have been made.
type Found struct {
	message.View
	Ref        string  `json:"ref,omitempty"`         // names this one copy, which its id may not
	DueSeconds float64 `json:"due_seconds,omitempty"` // what is left of its delay or its wait for a retry
	Leased     bool    `json:"leased,omitempty"`
}

// BrowseSearch asks for at most Limit messages.
type BrowseSearch struct {
	Selection
	Limit int    `json:"limit,omitempty"`
	After string `json:"after,omitempty"` // the Next of the previous page
}

// BrowsePage is some messages, by priority and then by age.
type BrowsePage struct {
	Messages []Found `json:"messages"`
	Next     string  `json:"next,omitempty"` // empty at the end
}

// MessagePart names a part of a stored message. For a group as a whole, Offset and Limit count members, and otherwise
// bytes.
type MessagePart struct {
	Queue  string `json:"queue"`
	Ref    string `json:"ref"`
	Member int    `json:"member,omitempty"` // of a group, from 1
	Offset int64  `json:"offset,omitempty"`
	Limit  int    `json:"limit,omitempty"`
}

// Content is a MessagePart.
type Content struct {
	Data    []byte         `json:"data_base64,omitempty"`
	Members []message.View `json:"members,omitempty"` // with their bodies cut short
}

// DeadCounts are the counts of some dead letters. Each list has only its largest entries.
type DeadCounts struct {
	Messages int64   `json:"messages"`
	Reasons  []Tally `json:"reasons"`
	For      []Tally `json:"for"`
	// AsOf, in a Selection, leaves out whatever was not counted here.
	AsOf string `json:"as_of"`
	More bool   `json:"more,omitempty"` // the count stopped at MaxCountedDead
}

// A Tally is how many messages have one value.
type Tally struct {
	Value    string `json:"value"`
	Messages int64  `json:"messages"`
}
