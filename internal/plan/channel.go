package plan

import (
	"cmp"
	"encoding/json"
	"math"
	"time"
)

// Bandwidth is a cap in bytes a second. 0 holds everything below priority 9.
// The lower of two caps is their min.
type Bandwidth int64

// NoCap is the bandwidth of a channel or line that nothing limits.
const NoCap Bandwidth = math.MaxInt64

// Transport is what a channel runs over.
type Transport string

// The transports.
const (
	Auto Transport = "auto"
	QUIC Transport = "quic"
	TCP  Transport = "tcp"
)

// Channel joins two neighbours. Messages go both ways, whoever dials.
type Channel struct {
	From, To string
	// Lines are the addresses of To that From dials, best first; never empty.
	Lines []Line
	// BackLines let To dial From. They exist when From listens and the channel
	// is on demand or was made by a mesh.
	BackLines []Line

	OnDemand bool
	Idle     time.Duration
	Poll     time.Duration // For an end that cannot be dialled.

	Metered   bool          `json:",omitzero"`
	Heartbeat time.Duration `json:",omitzero"` // 0 for the default; see IdleHeartbeat.

	Transport   Transport
	MaxStripes  StripeLimit
	ChunkSize   int
	Compression string // auto, zstd, s2, none or a plug-in's name.
	ExtraCipher string // A plug-in's name, or empty.

	Bandwidth Bandwidth // Outside the schedule's windows; see BandwidthAt.
	Schedule  []Window
	Timezone  string
	Location  *time.Location `json:"-"` // Timezone, loaded.
	Cost      int            // At least 1.
}

// A StripeLimit is the most stripes of a link, or 0 for the link's default.
type StripeLimit int

// MarshalJSON writes the default as the first release had it, so that a file keeps its digest.
func (l StripeLimit) MarshalJSON() ([]byte, error) { return json.Marshal(cmp.Or(int(l), 64)) }

// Line is one way to reach a node.
type Line struct {
	Address   string
	Bandwidth Bandwidth // Applies on top of the channel's.
}

// Window is a daily period with its own bandwidth. Start and End are clock
// times since midnight; an End at or before Start lies in the next day.
type Window struct {
	Start, End time.Duration
	Bandwidth  Bandwidth
}

// NewChannel returns a channel with every default, and as yet no lines.
func NewChannel(from, to string) *Channel {
	return &Channel{
		From: from, To: to,
		Idle: 30 * time.Second, Poll: 5 * time.Minute,
		Transport: Auto, ChunkSize: 64 << 10, Compression: "auto",
		Bandwidth: NoCap, Timezone: "Local", Location: time.Local, Cost: 1,
	}
}

// The range of a channel's heartbeat, and its default on a metered one. That lies under the 30 s for which many NATs
// remember a UDP flow.
const (
	MinHeartbeat     = time.Second
	MaxHeartbeat     = 10 * time.Minute
	meteredHeartbeat = 25 * time.Second
)

// IdleHeartbeat returns how often the channel beats while nothing is unacknowledged.
func (c *Channel) IdleHeartbeat() time.Duration {
	if c.Metered {
		return cmp.Or(c.Heartbeat, meteredHeartbeat)
	}
	return cmp.Or(c.Heartbeat, MinHeartbeat)
}

// Peer returns the end that is not node.
func (c *Channel) Peer(node string) string {
	if node == c.From {
		return c.To
	}
	return c.From
}

// LinesFrom returns what node may dial to reach its peer, best first. It is
// empty if node has to wait for a call.
func (c *Channel) LinesFrom(node string) []Line {
	if node == c.From {
		return c.Lines
	}
	return c.BackLines
}

// BandwidthAt returns the cap at now, which is that of the first window holding
// it or else the channel's, and when to ask again: the next edge of a window or
// change of the zone's offset. Without a schedule, next is the zero time.
func (c *Channel) BandwidthAt(now time.Time) (limit Bandwidth, next time.Time) {
	if len(c.Schedule) == 0 {
		return c.Bandwidth, time.Time{}
	}
	const day = 24 * time.Hour
	local := now.In(cmp.Or(c.Location, time.Local))
	hour, minute, second := local.Clock()
	clock := time.Duration(hour*3600+minute*60+second)*time.Second + time.Duration(local.Nanosecond())
	until := func(edge time.Duration) time.Duration { return day - (clock-edge+day)%day }

	limit, wait, found := c.Bandwidth, day, false
	for _, w := range c.Schedule {
		if !found && until(w.End) <= until(w.Start) {
			limit, found = w.Bandwidth, true
		}
		wait = min(wait, until(w.Start), until(w.End))
	}
	if _, shift := local.ZoneBounds(); shift.After(now) {
		wait = min(wait, shift.Sub(now))
	}
	return limit, now.Add(wait)
}
