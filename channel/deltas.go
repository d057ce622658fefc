package channel

import (
	"context"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/versions"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/transfer"
)

// trimEvery is how often the cache of versions looks whether messages need its room.
const trimEvery = 2 * time.Second

// freeForMessages returns how much more messages may put on the disk of the cache of versions.
func (m *Manager) freeForMessages() int64 {
	free, err := durable.FreeDisk(filepath.Dir(m.opts.VersionsDir))
	if err != nil {
		return 0
	}
	return free - m.network.Load().Node(m.opts.Self).MinFreeDisk
}

func (m *Manager) trimVersions() {
	ticker := time.NewTicker(trimEvery)
	defer ticker.Stop()
	for {
		select {
		case now := <-ticker.C:
			m.versions.Trim(now)
		case <-m.ctx.Done():
			return
		}
	}
}

// sessionDeltas is what the flows of one session share to send and receive deltas.
type sessionDeltas struct {
	ctx        context.Context // ends with the link
	manager    *Manager
	peer       string
	savedBytes *atomic.Int64 // the peer's count
}

// series returns the series of a message for an address, and whether the network file asks for deltas of it.
func (d *sessionDeltas) series(to string, h *message.Header) (versions.Series, bool) {
	if h.Kind == message.Group || !d.manager.network.Load().WantsDeltas(to, h.Topic) {
		return versions.Series{}, false
	}
	return versions.SeriesOf(to, h), true
}

// deltaSource is a source as a flow.DeltaSource.
type deltaSource struct {
	source
	*sessionDeltas
}

func (s deltaSource) MakeDelta(h *message.Header, bases []message.Hash) versions.Delta {
	if _, ok := s.series(s.ID().To, h); !ok {
		return versions.Delta{}
	}
	return s.manager.versions.Make(s.ctx, s.Unit().Spool(), h.Hash, bases)
}

func (s deltaSource) OpenDelta(d versions.Delta, target message.Hash) (transfer.Body, error) {
	return asBody(s.manager.versions.OpenDelta(d, target))
}

func (s deltaSource) Delivered(h *message.Header, savedBytes int64) {
	s.savedBytes.Add(savedBytes)
	if series, ok := s.series(s.ID().To, h); ok {
		s.manager.versions.Keep(series, h.Hash, h.Size, s.Unit().Spool().Path(h.Hash))
	}
}

// deltaIntake is an intake as a flow.DeltaIntake.
type deltaIntake struct {
	intake
	*sessionDeltas
}

func (in deltaIntake) Series(h *message.Header) (versions.Series, bool) { return in.series(in.to, h) }

// Bases returns none if the spool has the body, or most of it from an earlier attempt.
func (in deltaIntake) Bases(series versions.Series, h *message.Header) []message.Hash {
	if pin := in.Spool().Pin(h.Hash); pin != nil {
		pin.Release()
		return nil
	}
	if in.Spool().PartBytes(h.Hash) > h.Size/10*9 {
		return nil
	}
	return in.manager.versions.Bases(series)
}

func (in deltaIntake) Rebuild(h *message.Header, d versions.Delta) *transfer.Pin {
	pin, built, err := in.manager.versions.Apply(in.ctx, in.Unit().Spool(), in.peer, d, h)
	if err != nil {
		if in.ctx.Err() == nil {
			in.manager.opts.Log.Warn("a delta did not give its file, which now travels whole", "peer", in.peer, "id", h.ID, "error", err)
		}
		return nil
	}
	if built {
		in.savedBytes.Add(h.Size - d.Size)
	}
	return &transfer.Pin{Size: pin.Size, Release: pin.Release}
}

func (in deltaIntake) Keep(series versions.Series, h *message.Header) {
	in.manager.versions.Keep(series, h.Hash, h.Size, in.Unit().Spool().Path(h.Hash))
}
