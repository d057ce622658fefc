package config

import (
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

var channelKeys = []field[plan.Channel]{
	key("mode", "Stay connected, or dial when there is something to send.",
		toggle("persistent", "on_demand"), func(c *plan.Channel) *bool { return &c.OnDemand }),
	key("idle", "On demand: hang up after this long.",
		period, func(c *plan.Channel) *time.Duration { return &c.Idle }),
	key("poll", "On demand: a node that cannot be dialled calls this often.",
		period, func(c *plan.Channel) *time.Duration { return &c.Poll }),
	key("metered", "Bytes on this channel are paid for, so save them at some cost in speed.",
		boolean, func(c *plan.Channel) *bool { return &c.Metered }),
	key("heartbeat", "How often an idle channel checks its peer: 1s, or 25s if it is metered.",
		scalar(duration.schema, parseHeartbeat), func(c *plan.Channel) *time.Duration { return &c.Heartbeat }),
	key("lines", "Addresses of the dialled node, best first.",
		listOf(lineShape), func(c *plan.Channel) *[]plan.Line { return &c.Lines }),
	key("transport", "auto is QUIC, or TCP where UDP is blocked.",
		choice(plan.Auto, plan.QUIC, plan.TCP), func(c *plan.Channel) *plan.Transport { return &c.Transport }),
	key("max_stripes", "The most parallel connections on a lossy link.",
		integer[plan.StripeLimit](1, 256), func(c *plan.Channel) *plan.StripeLimit { return &c.MaxStripes }),
	key("chunk_size", "The most sent of one message before another may go.",
		sizeIn(512, 4<<20), func(c *plan.Channel) *int { return &c.ChunkSize }),
	key("compression", "A built-in codec, or a plug-in's name.",
		scalar(textual("auto", "zstd", "s2", "none"), parseCompression), func(c *plan.Channel) *string { return &c.Compression }),
	key("extra_cipher", "A plug-in cipher, applied inside TLS.",
		scalar(textual(), parseCipher), func(c *plan.Channel) *string { return &c.ExtraCipher }),
	key("bandwidth", "The cap in each direction. 0 holds everything below priority 9.",
		bandwidth, func(c *plan.Channel) *plan.Bandwidth { return &c.Bandwidth }),
	key("schedule", "Daily windows with a bandwidth of their own.",
		listOf(windowShape), func(c *plan.Channel) *[]plan.Window { return &c.Schedule }),
	key("timezone", "The time zone of the schedule.",
		scalar(textual("Local", "UTC", "Asia/Shanghai"), parseZone), func(c *plan.Channel) **time.Location { return &c.Location }),
	key("cost", "Messages take the path with the lowest sum of costs.",
		integer(1, 1_000_000), func(c *plan.Channel) *int { return &c.Cost }),
}

var channelSettingsShape = object("a channel's settings", channelKeys...)

var channelShape = object("a channel", append([]field[plan.Channel]{
	required(key("from", "The node that dials. Messages go both ways.",
		nodeName, func(c *plan.Channel) *string { return &c.From })),
	required(key("to", "The node that is dialled.",
		nodeName, func(c *plan.Channel) *string { return &c.To })),
}, channelKeys...)...)

var lineShape = startingFrom(func(l *plan.Line) { l.Bandwidth = plan.NoCap }, either(
	shortFor(dialAddress, func(l *plan.Line) *string { return &l.Address }),
	object("a line",
		required(key("address", "HOST:PORT.",
			dialAddress, func(l *plan.Line) *string { return &l.Address })),
		key("bandwidth", "The cap while this line is in use.",
			bandwidth, func(l *plan.Line) *plan.Bandwidth { return &l.Bandwidth }),
	)))

var windowShape = object("a schedule window",
	required(key("start", "When it begins each day.",
		scalar(textual("08:00"), parseClock), func(w *plan.Window) *time.Duration { return &w.Start })),
	required(key("end", "When it ends, which may be after midnight.",
		scalar(textual("18:00"), parseClock), func(w *plan.Window) *time.Duration { return &w.End })),
	required(key("bandwidth", "The cap meanwhile. 0 holds everything below priority 9.",
		bandwidth, func(w *plan.Window) *plan.Bandwidth { return &w.Bandwidth })),
)

func parseHeartbeat(text string) (time.Duration, error) {
	d, err := names.ParseDuration(text)
	if err == nil && (d < plan.MinHeartbeat || d > plan.MaxHeartbeat) {
		err = fmt.Errorf("%q is out of range; use 1s to 10m", text)
	}
	return d, err
}
