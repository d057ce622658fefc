package channel

import (
	"context"
	"crypto/cipher"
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

// A greeting is the first frame of each side. It is JSON, so that every release can read every other's.
type greeting struct {
	Oldest   int      `json:"oldest"`
	Newest   int      `json:"newest"`
	Features []string `json:"features,omitempty"` // optional parts of the protocol; version 1 has none
	Release  string   `json:"release"`

	From    string `json:"from"`
	To      string `json:"to"`
	Process uint64 `json:"process"`
	Store   uint64 `json:"store"`
	Starts  uint64 `json:"starts"`
	Digest  string `json:"digest"`
	Clock   int64  `json:"clock"` // Unix milliseconds
	Line    string `json:"line"`  // the address that was dialled

	Compression string   `json:"compression"`      // what this side would like to send
	Codecs      []string `json:"codecs,omitempty"` // the plug-ins that it has
	Cipher      string   `json:"cipher,omitempty"` // what its network file requires
	Ciphers     []string `json:"ciphers,omitempty"`
}

func (g *greeting) send(l *link.Link) {
	body, _ := json.Marshal(g) // plain fields
	l.SendControl([]byte{byte(frame.Hello)}, body)
}

func decodeGreeting(b []byte) (g greeting, err error) {
	f, err := frame.Decode(b)
	if err != nil || f.Kind != frame.Hello || json.Unmarshal(f.Data, &g) != nil {
		return g, frame.Violation("its first frame is not a hello")
	}
	for _, text := range []*string{&g.Release, &g.Digest, &g.Line} {
		*text = frame.Line(*text)
	}
	return g, nil
}

// A candidate is a link on its way to being a session.
type candidate struct {
	link    *link.Link
	dialled bool          // by this node
	channel *plan.Channel // the settings under which it was made
	ours    greeting
	theirs  greeting
	skew    time.Duration // the peer's clock, less ours
	out, in *pack.Packer
}

func (m *Manager) greeting(channel *plan.Channel, line string) greeting {
	return greeting{
		Oldest: oldestVersion, Newest: newestVersion, Release: version.String(),
		From: m.opts.Self, To: channel.Peer(m.opts.Self), Process: m.process,
		Store: m.opts.Hello.Store, Starts: m.opts.Hello.Starts, Digest: m.network.Load().Digest,
		Clock: time.Now().UnixMilli(), Line: line,
		Compression: channel.Compression, Codecs: slices.Sorted(maps.Keys(m.codecs)),
		Cipher: channel.ExtraCipher, Ciphers: slices.Sorted(maps.Keys(m.ciphers)),
	}
}

// listen waits for the peer's greeting.
func (c *candidate) listen(ctx context.Context) (err error) {
	timeout := time.NewTimer(helloTimeout)
	defer timeout.Stop()
	var f link.Frame
	select {
	case f = <-c.link.Control():
	case <-c.link.Done():
		return c.link.Err()
	case <-timeout.C:
		return fmt.Errorf("no hello came within %s", helloTimeout)
	case <-ctx.Done():
		return errors.New(reasonStopping)
	}
	c.theirs, err = decodeGreeting(f.Data)
	c.skew = time.Until(time.UnixMilli(c.theirs.Clock).Add(c.link.Stats().RTT / 2))
	return err
}

// agree checks the two greetings against each other, and sets up compression and the cipher. Its errors are read at
// both ends, so they name the nodes.
func (m *Manager) agree(c *candidate) (err error) {
	ours, theirs := &c.ours, &c.theirs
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
	out := pack.Config{Compression: ours.Compression, Now: time.Now}
	in := pack.Config{Plugin: m.codecs[theirs.Compression]}
	if slices.Contains(theirs.Codecs, ours.Compression) {
		out.Plugin = m.codecs[ours.Compression]
	}
	if out.Plugin == nil && !builtInCodec(ours.Compression) {
		m.opts.Log.Warn("one end of the channel lacks the codec, so it uses auto", "peer", ours.To, "codec", ours.Compression)
	}
	if ours.Cipher != "" {
		plugin := m.ciphers[ours.Cipher]
		if plugin == nil {
			return errNoPlugin("cipher", ours.Cipher, ours.From)
		} else if !slices.Contains(theirs.Ciphers, ours.Cipher) {
			return errNoPlugin("cipher", ours.Cipher, ours.To)
		}
		var errOut, errIn error
		out.Cipher, errOut = keyed(plugin, c.link, ours.From)
		in.Cipher, errIn = keyed(plugin, c.link, ours.To)
		err = errors.Join(errOut, errIn)
	}
	if err == nil {
		c.out, err = pack.New(out)
	}
	if err == nil {
		c.in, err = pack.New(in)
	}
	if err != nil {
		return fmt.Errorf("the cipher %q does not work at %s: %w", ours.Cipher, ours.From, err)
	}
	return nil
}

// keyed returns the cipher for what the node named from sends on l.
func keyed(plugin plugins.Cipher, l *link.Link, from string) (cipher.AEAD, error) {
	key, err := l.ExportKey(keyLabel, []byte(from), plugin.KeySize())
	if err != nil {
		return nil, err
	}
	return plugin.New(key)
}

func builtInCodec(name string) bool {
	return slices.Contains([]string{"auto", "zstd", "s2", "none"}, name)
}

func errNoPlugin(kind, name, node string) error {
	return fmt.Errorf("the program that runs %s has no %s plug-in %q; run one that was built with it, or change the channel",
		node, kind, name)
}
