package plan

import (
	"time"

	"github.com/postroad-mq/postroad/internal/names"
)

// Topic holds the settings of the topics that match a pattern.
type Topic struct {
	Match    string // Identifies the entry across reloads.
	Unit     string
	Retain   time.Duration // 0 keeps only each topic's latest message.
	MaxBytes int64
	// DropOldest is `when_full: drop_oldest`.
	DropOldest  bool
	Rate        float64
	Ordered     bool
	LatestOnly  bool         `json:",omitzero"`
	Delta       bool         `json:",omitzero"` // See Network.WantsDeltas.
	PublishFrom []string     // For Network.MatchNode.
	Outbox      *TopicOutbox `json:",omitzero"`
}

// NewTopic returns an entry with every default.
func NewTopic(match string) *Topic {
	return &Topic{Match: match, Unit: DefaultUnit, Retain: 72 * time.Hour, MaxBytes: 1 << 30, PublishFrom: []string{"*"}}
}

// Topic returns the first entry that matches topic. It is never nil.
func (n *Network) Topic(topic string) *Topic {
	last := len(n.Topics) - 1
	for _, entry := range n.Topics[:last] {
		if names.MatchTopic(entry.Match, topic) {
			return entry
		}
	}
	return n.Topics[last]
}
