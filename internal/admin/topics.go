package admin

// Operations on topics and consumer groups.
var (
	// ListTopics returns the topics of which the node holds a publication, by name.
	ListTopics = Op[TopicSearch, []Topic]{Name: "topic.ls"}
	// PurgeTopics removes the node's history of some topics, with their latest, except what a durable reader needs.
	PurgeTopics = Op[TopicPattern, Count]{Name: "topic.purge", Changes: true}

	ListConsumers  = Op[None, []Consumer]{Name: "consumer.ls"}
	RemoveConsumer = Op[ConsumerName, None]{Name: "consumer.rm", Changes: true}
	RewindConsumer = Op[Rewind, None]{Name: "consumer.rewind", Changes: true}
)

// GroupAddress, with the name of a consumer group, is the queue that its dead letters name.
const GroupAddress = "#group/"

// TopicSearch asks for at most Limit topics (default 1,000, at most 10,000) that match Pattern (default: all).
type TopicSearch struct {
	Pattern string `json:"pattern,omitempty"`
	Text    string `json:"text,omitempty"`  // a part of the name, in any case
	After   string `json:"after,omitempty"` // the last name of the previous page
	Limit   int    `json:"limit,omitempty"`
}

// TopicPattern names some topics.
type TopicPattern struct {
	Pattern string `json:"pattern"`
}

// Topic is a row of `topic ls`.
type Topic struct {
	Name           string  `json:"name"`
	Match          string  `json:"match"` // its entry in the network file
	Unit           string  `json:"unit"`
	LastOrigin     string  `json:"last_origin"`
	LastBytes      int64   `json:"last_bytes"`
	LastAgeSeconds float64 `json:"last_age_seconds"`
	Subscribers    int     `json:"subscribers"` // on this node: plain ones, groups and `subscriptions`
	Brokers        int     `json:"brokers"`     // neighbours that want it
}

// Consumer is a row of `consumer ls`.
type Consumer struct {
	Name     string   `json:"name"`
	Patterns []string `json:"patterns"`
	Where    string   `json:"where,omitempty"` // its selector
	Members  int      `json:"members"`
	Lag      int64    `json:"lag"` // messages at this node that the group has not acknowledged
	Leased   int      `json:"leased"`
	Retries  int      `json:"retries"`
	Ordered  bool     `json:"ordered"`
	History  bool     `json:"fetching_history,omitempty"` // the lag lacks what is still to be fetched
	// Messages counted since the node started.
	Out     int64 `json:"out"`
	Dead    int64 `json:"dead"`
	Dropped int64 `json:"dropped"` // by when_full: drop_oldest
}

// ConsumerName names a consumer group.
type ConsumerName struct {
	Name string `json:"name"`
}

// Rewind has a consumer group start again from so long ago. With 0 it skips all that it has not had.
type Rewind struct {
	Name       string  `json:"name"`
	AgoSeconds float64 `json:"ago_seconds"`
}
