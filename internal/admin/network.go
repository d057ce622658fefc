package admin

// Operations on channels, routes and clusters.
var (
	ListChannels   = Op[None, []Channel]{Name: "channel.ls"}
	PauseChannel   = Op[Pause, Paused]{Name: "channel.pause", Changes: true}
	ResumeChannel  = Op[Peer, None]{Name: "channel.resume", Changes: true}
	DismissReset   = Op[Peer, None]{Name: "channel.dismiss", Changes: true}
	ReleaseChannel = Op[Peer, Count]{Name: "channel.release", Changes: true}

	ListRoutes   = Op[None, []Route]{Name: "route.ls"}
	ListClusters = Op[None, []Member]{Name: "cluster.ls"}
	Trace        = Op[Target, []Hop]{Name: "trace"}
)

// Peer names a neighbour.
type Peer struct {
	Peer string `json:"peer"`
}

// Pause pauses the channel to a neighbour until it is resumed, or for at most a day.
type Pause struct {
	Peer       string  `json:"peer"`
	ForSeconds float64 `json:"for_seconds,omitempty"`
}

// Paused says when a pause ends by itself, if it does.
type Paused struct {
	ForSeconds float64 `json:"for_seconds,omitempty"`
}

// Target names any node.
type Target struct {
	Node string `json:"node"`
}

// Channel is a row of `channel ls`. Byte counts are since this node started.
type Channel struct {
	Peer          string  `json:"peer"`
	State         string  `json:"state"` // up, down, idle or paused
	Line          string  `json:"line"`
	Transport     string  `json:"transport"`
	SentBytes     int64   `json:"sent_bytes"`
	ReceivedBytes int64   `json:"received_bytes"`
	LastError     string  `json:"last_error"`
	SinceSeconds  float64 `json:"since_seconds"` // in this state
	RTTSeconds    float64 `json:"rtt_seconds"`
	ConfigDigest  string  `json:"config_digest,omitempty"` // of the peer's network file
	ClockSeconds  float64 `json:"clock_difference_seconds"`

	// These count everything on the line, at the IP level. SentBytes and ReceivedBytes count the frames alone.
	WireSentBytes     int64 `json:"wire_sent_bytes"`
	WireReceivedBytes int64 `json:"wire_received_bytes"`
	SavedBytes        int64 `json:"saved_bytes"`              // by deltas, in both directions
	MissedCalls       int   `json:"missed_calls,omitempty"`   // of an on-demand peer, once they are too many
	PausedByPeer      bool  `json:"paused_by_peer,omitempty"` // that is why it is down
}

// Route is a row of `route ls`.
type Route struct {
	Node string   `json:"node"`
	Via  string   `json:"via"`
	Path []string `json:"path"`
	Up   bool     `json:"up"`
}

// Member is a row of `cluster ls`.
type Member struct {
	Cluster string `json:"cluster"`
	Policy  string `json:"policy"`
	Queue   string `json:"queue"`
	Weight  int    `json:"weight"`
	State   string `json:"state"` // up, down or full
	Chosen  int64  `json:"chosen"`
	Waiting int64  `json:"waiting"`
}

// Hop is one step of a trace.
type Hop struct {
	Node    string  `json:"node"`
	Seconds float64 `json:"seconds"` // round trip from the tracing node
	Error   string  `json:"error,omitempty"`
	// Problem is what the previous node says of its channel to one that did not answer.
	Problem *Problem `json:"problem,omitempty"`
}
