package channel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postroad-mq/postroad/channel/internal/flow"
	"github.com/postroad-mq/postroad/channel/internal/link"
	"github.com/postroad-mq/postroad/channel/internal/versions"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/plugins"
	"github.com/postroad-mq/postroad/queue"
)

// budgetBytes is the memory that all incoming flows of a node share.
const budgetBytes = 48 << 20

// Manager runs all channels of one node. It is safe for concurrent use.
type Manager struct {
	opts     Options
	process  uint64 // tells this run of the node from any other
	codecs   map[string]plugins.Codec
	ciphers  map[string]plugins.Cipher
	endpoint atomic.Pointer[link.Endpoint] // nil without an identity
	budget   *flow.Budget
	local    local
	versions *versions.Cache
	relays   relays
	refusals refusals
	spools   sync.Map // the *spool.Spool of each unit that has taken a flow

	network    atomic.Pointer[plan.Network]
	anyMetered atomic.Bool                      // a neighbour may dial this node over a metered channel
	peers      atomic.Pointer[map[string]*peer] // replaced, never changed; former neighbours stay

	ctx     context.Context
	stop    context.CancelFunc
	started chan struct{}
	running sync.WaitGroup

	mu        sync.Mutex // guards listening, and keeps Reload from starting peers during Close or another Reload
	listening string
}

// Open listens on the node's address. No Host method is called until Start.
func Open(opts Options) (*Manager, error) {
	node, err := opts.Network.FindNode(opts.Self)
	if err != nil {
		return nil, err
	}
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	m := &Manager{
		opts: opts, process: rand.Uint64(), codecs: plugins.Codecs(), ciphers: plugins.Ciphers(),
		relays: relays{added: map[relayKey][]*hop{}},
		budget: flow.NewBudget(budgetBytes), local: local{needed: wake.New()}, started: make(chan struct{}),
	}
	m.versions = versions.New(opts.VersionsDir, m.freeForMessages, opts.Log)
	m.network.Store(opts.Network)
	m.peers.Store(&map[string]*peer{})
	if err := m.Check(opts.Network); err != nil {
		return nil, err
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	if opts.Identity != nil {
		if err := m.openEndpoint(node.Listen); err != nil {
			m.stop()
			return nil, err
		}
	}
	m.spawn(m.runLocal)
	m.spawn(m.trimVersions)
	m.Reload(opts.Network)
	return m, nil
}

// spawn runs f once the manager has started, unless it is closed first.
func (m *Manager) spawn(f func()) {
	m.running.Go(func() {
		select {
		case <-m.started:
			f()
		case <-m.ctx.Done():
		}
	})
}

// Start begins to dial and to admit neighbours. Call it once.
func (m *Manager) Start() { close(m.started) }

// Close ends every session, and returns when no unit and no Host method is in use. Calling it twice is safe.
func (m *Manager) Close() error {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.running.Wait()
	if endpoint := m.endpoint.Load(); endpoint != nil {
		endpoint.Close()
	}
	return nil
}

// Check returns why Reload could not apply a network. A plug-in that is missing already is no obstacle: that channel
// says so itself, and must not keep the node from starting or from taking other changes.
func (m *Manager) Check(network *plan.Network) error {
	self, present := m.opts.Self, m.network.Load()
	if _, err := network.FindNode(self); err != nil {
		return err
	}
	var errs []error
	for _, c := range network.ChannelsOf(self) {
		if m.opts.Identity == nil {
			return fmt.Errorf("%s was started without a certificate, and needs one for its channel to %s; "+
				"run `postroad cert init` and restart it", self, c.Peer(self))
		}
		was := cmp.Or(present.Channel(c.From, c.To), &plan.Channel{})
		if c.Compression != was.Compression && !builtInCodec(c.Compression) && m.codecs[c.Compression] == nil {
			errs = append(errs, errNoPlugin("codec", c.Compression, self))
		}
		if c.ExtraCipher != was.ExtraCipher && c.ExtraCipher != "" && m.ciphers[c.ExtraCipher] == nil {
			errs = append(errs, errNoPlugin("cipher", c.ExtraCipher, self))
		}
	}
	return errors.Join(errs...)
}

// Reload applies a network that Check has accepted, and whatever the identity has adopted. It ends only the sessions
// that cannot go on under the new settings or certificates, and does not wait for that.
func (m *Manager) Reload(network *plan.Network) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return
	}
	m.network.Store(network)
	m.anyMetered.Store(slices.ContainsFunc(network.ChannelsOf(m.opts.Self), func(c *plan.Channel) bool {
		return c.Metered && len(c.LinesFrom(c.Peer(m.opts.Self))) > 0
	}))
	peers := maps.Clone(*m.peers.Load())
	var added []*peer
	for _, c := range network.ChannelsOf(m.opts.Self) {
		if name := c.Peer(m.opts.Self); peers[name] == nil {
			peers[name] = m.newPeer(name, c)
			added = append(added, peers[name])
		} else {
			peers[name].channel.Store(c)
			peers[name].Post(peers[name].reload)
		}
	}
	for name, p := range peers {
		if network.Channel(m.opts.Self, name) == nil && p.channel.Swap(nil) != nil {
			p.Post(p.reload)
		}
	}
	m.peers.Store(&peers)
	for _, p := range added {
		m.spawn(p.run)
	}
}

// neighbour returns the named peer, or nil if the network has no such channel.
func (m *Manager) neighbour(name string) *peer {
	if p := (*m.peers.Load())[name]; p != nil && p.channel.Load() != nil {
		return p
	}
	return nil
}

func (m *Manager) neighbours() (peers []*peer) {
	for _, name := range slices.Sorted(maps.Keys(*m.peers.Load())) {
		if p := m.neighbour(name); p != nil {
			peers = append(peers, p)
		}
	}
	return peers
}

// Sendable says that a flow has more to read. It never blocks and does not call the flow's unit.
func (m *Manager) Sendable(f *queue.Flow) {
	if f.Via() == m.opts.Self {
		m.local.sendable(f)
	} else if p := m.neighbour(f.Via()); p != nil {
		if s := p.session.Load(); s != nil {
			s.sendable(s.store.source(f))
		} else {
			p.wakeUp()
		}
	}
}

// State returns a channel's state without taking a lock. It is Down for a node that is no neighbour, and Up for this one.
func (m *Manager) State(peer string) State {
	if peer == m.opts.Self {
		return Up
	}
	if p := m.neighbour(peer); p != nil {
		return p.snapshot.Load().state
	}
	return Down
}

// Status describes each channel, sorted by peer.
func (m *Manager) Status() []admin.Channel {
	rows := []admin.Channel{}
	for _, p := range m.neighbours() {
		rows = append(rows, p.status())
	}
	return rows
}

// SetPaused ends a channel's session and refuses new ones, or allows them again. It does not wait.
func (m *Manager) SetPaused(peer string, paused bool) {
	if p := m.neighbour(peer); p != nil && p.paused.Swap(paused) != paused {
		if s := p.session.Load(); s != nil && paused {
			s.link.Close(reasonPaused(m.opts.Self))
		}
		p.Post(p.reload)
	}
}

// Reconnect ends the session with peer and makes a new one, or dials now if the channel is down. It does not wait.
func (m *Manager) Reconnect(peer string) {
	if p := m.neighbour(peer); p != nil {
		p.Post(p.reconnect)
	} else if s := m.local.session.Load(); s != nil && peer == m.opts.Self {
		s.link.Close(reasonReconnect)
	}
}

// CanDial reports whether this end has a line to peer.
func (m *Manager) CanDial(peer string) bool {
	p := m.neighbour(peer)
	return p != nil && len(p.lines()) > 0
}

// Wake dials an idle on-demand channel, if this end can. State is then no longer Idle once Host.Changed is called.
func (m *Manager) Wake(peer string) {
	if p := m.neighbour(peer); p != nil {
		p.wakeUp()
	}
}

// Call has the peer's Host.Answer serve a request, and returns its reply or its error with the same fault code.
// Each may have 1 MiB. It fails at once, with fault.Closed, if the channel is not up.
func (m *Manager) Call(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	if p := m.neighbour(peer); p != nil {
		if s := p.session.Load(); s != nil {
			return s.calls.call(ctx, name, request)
		}
	}
	return nil, errNotUp(peer)
}

// Transfers lists the bodies that are moving to and from neighbours.
func (m *Manager) Transfers() []admin.Transfer {
	rows := []admin.Transfer{}
	for _, p := range m.neighbours() {
		if s := p.session.Load(); s != nil {
			rows = append(rows, s.transfers()...)
		}
	}
	return rows
}

// Interrupted lists the bodies that were partly sent to a peer when a session ended. They may have gone since.
func (m *Manager) Interrupted(peer string) []admin.Transfer {
	if p := m.neighbour(peer); p != nil {
		return p.snapshot.Load().interrupted
	}
	return nil
}
