package channel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/link"
	"github.com/postroad-mq/postroad/channel/internal/pack"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/version"
	"github.com/postroad-mq/postroad/plugins"
)

// The protocol versions that this release speaks.
const oldestVersion, newestVersion = 1, 1

const (
	helloTimeout = 10 * time.Second
	keyLabel     = "EXPORTER-postroad-extra-cipher"
)

// A helloFrame is the first frame of each side. It is JSON, so that every release can read every other's.
type helloFrame struct {
	Oldest   int       `json:"oldest"`
	Newest   int       `json:"newest"`
	Features []Feature `json:"features,omitempty"`
	Release  string    `json:"release"`

	From    string `json:"from"`
	To      string `json:"to"`
	Process uint64 `json:"process"`
	Store   uint64 `json:"store"`
	Starts  uint64 `json:"starts"`
	Digest  string `json:"digest"`
	Clock   int64  `json:"clock"` // Unix milliseconds
	Line    string `json:"line"`  // the address that was dialled

	Metered   bool  `json:"metered,omitempty"`
	Heartbeat int64 `json:"heartbeat,omitempty"` // milliseconds

	Compression string   `json:"compression"`      // what this side would like to send
	Codecs      []string `json:"codecs,omitempty"` // the plug-ins that it has
	Cipher      string   `json:"cipher,omitempty"` // what its network file requires
	Ciphers     []string `json:"ciphers,omitempty"`
}

func (g *helloFrame) send(l *link.Link) {
	body, _ := json.Marshal(g) // plain fields
	l.SendControl([]byte{byte(frame.Hello)}, body)
}

func decodeHello(b []byte) (g helloFrame, err error) {
	f, err := frame.Decode(b)
	if err != nil || f.Kind != frame.Hello || json.Unmarshal(f.Data, &g) != nil {
		return g, frame.Violation("its first frame is not a hello")
	}
	for _, text := range []*string{&g.Release, &g.Digest, &g.Line} {
		*text = frame.Line(*text)
	}
	return g, nil
}

// A peerHello is the peer's hello, as it arrived.
type peerHello struct {
	helloFrame
	skew time.Duration // the peer's clock, less ours
}

// An exchange is a link with the hellos of its two ends.
type exchange struct {
	link    *link.Link
	dialled bool          // by this node
	channel *plan.Channel // the settings under which it was made
	ours    helloFrame
	theirs  peerHello
}

func (x *exchange) peerHas(feature Feature) bool { return slices.Contains(x.theirs.Features, feature) }

// heartbeat is that of the idle link. If the two network files differ, the slower one applies at both ends.
func (x *exchange) heartbeat() time.Duration {
	if !x.peerHas(featureHeartbeat) {
		return plan.MinHeartbeat
	}
	return time.Duration(min(max(x.ours.Heartbeat, x.theirs.Heartbeat), plan.MaxHeartbeat.Milliseconds())) * time.Millisecond
}

// A handshake is an exchange in which the two ends agree, so that it can become a session.
type handshake struct {
	exchange
	out, in *pack.Packer
}

func (m *Manager) newHello(channel *plan.Channel, line string) helloFrame {
	return helloFrame{
		Oldest: oldestVersion, Newest: newestVersion, Features: features, Release: version.String(),
		From: m.opts.Self, To: channel.Peer(m.opts.Self), Process: m.process,
		Store: m.opts.Hello.Store, Starts: m.opts.Hello.Starts, Digest: m.network.Load().Digest,
		Clock: time.Now().UnixMilli(), Line: line, Metered: channel.Metered, Heartbeat: channel.IdleHeartbeat().Milliseconds(),
		Compression: channel.Compression, Codecs: slices.Sorted(maps.Keys(m.codecs)),
		Cipher: channel.ExtraCipher, Ciphers: slices.Sorted(maps.Keys(m.ciphers)),
	}
}

// awaitHello returns the first frame of the peer.
func awaitHello(ctx context.Context, l *link.Link) (peerHello, error) {
	timeout := time.NewTimer(helloTimeout)
	defer timeout.Stop()
	select {
	case f := <-l.Control():
		hello, err := decodeHello(f.Data)
		return peerHello{hello, time.Until(time.UnixMilli(hello.Clock).Add(l.Stats().RTT / 2))}, err
	case <-l.Done():
		return peerHello{}, l.Err()
	case <-timeout.C:
		return peerHello{}, fmt.Errorf("no hello came within %s", helloTimeout)
	case <-ctx.Done():
		return peerHello{}, errors.New(reasonStopping)
	}
}

// check returns why the two ends cannot have a session. Its errors are read at both ends, so they name the nodes.
func (x *exchange) check() error {
	ours, theirs := &x.ours, &x.theirs
	switch {
	case theirs.Oldest > ours.Newest || theirs.Newest < ours.Oldest:
		return fmt.Errorf("%s (release %s) speaks protocol versions %d to %d and %s (release %.40s) speaks %d to %d; upgrade the older one",
			ours.From, ours.Release, ours.Oldest, ours.Newest, ours.To, theirs.Release, theirs.Oldest, theirs.Newest)
	case theirs.From != ours.To || theirs.To != ours.From:
		return fmt.Errorf("the hello is from %.128q to %.128q, but the certificates are those of %s and %s; give each node its own",
			theirs.From, theirs.To, ours.To, ours.From)
	case theirs.Cipher != ours.Cipher:
		return fmt.Errorf("extra_cipher is %q at %s and %.64q at %s; give both the same network file",
			ours.Cipher, ours.From, theirs.Cipher, ours.To)
	}
	return nil
}

// negotiate checks the two hellos against each other, and sets up compression and the cipher.
func (m *Manager) negotiate(x exchange) (*handshake, error) {
	if err := x.check(); err != nil {
		return nil, err
	}
	ours, theirs := &x.ours, &x.theirs
	out := pack.Config{Compression: ours.Compression, Metered: ours.Metered || theirs.Metered, Now: time.Now}
	in := pack.Config{Plugin: m.codecs[theirs.Compression]}
	if slices.Contains(theirs.Codecs, ours.Compression) {
		out.Plugin = m.codecs[ours.Compression]
	}
	if out.Plugin == nil && !builtInCodec(ours.Compression) {
		m.opts.Log.Warn("one end of the channel lacks the codec, so it uses auto", "peer", ours.To, "codec", ours.Compression)
	}
	plugin := m.ciphers[ours.Cipher]
	switch {
	case ours.Cipher == "":
	case plugin == nil:
		return nil, errNoPlugin("cipher", ours.Cipher, ours.From)
	case !slices.Contains(theirs.Ciphers, ours.Cipher):
		return nil, errNoPlugin("cipher", ours.Cipher, ours.To)
	}
	packOut, errOut := newPacker(out, plugin, x.link, ours.From)
	packIn, errIn := newPacker(in, plugin, x.link, ours.To)
	if err := cmp.Or(errOut, errIn); err != nil {
		return nil, fmt.Errorf("the cipher %q does not work at %s: %w", ours.Cipher, ours.From, err)
	}
	return &handshake{exchange: x, out: packOut, in: packIn}, nil
}

// newPacker returns the packer for what the node named from sends on l. cipher may be nil.
func newPacker(config pack.Config, cipher plugins.Cipher, l *link.Link, from string) (*pack.Packer, error) {
	if cipher == nil {
		return pack.New(config)
	}
	key, err := l.ExportKey(keyLabel, []byte(from), cipher.KeySize())
	if err == nil {
		config.Cipher, err = cipher.New(key)
	}
	if err != nil {
		return nil, err
	}
	return pack.New(config)
}

func builtInCodec(name string) bool {
	return slices.Contains([]string{"auto", "zstd", "s2", "none"}, name)
}

func errNoPlugin(kind, name, node string) error {
	return fmt.Errorf("the program that runs %s has no %s plug-in %q; run one that was built with it, or change the channel",
		node, kind, name)
}
