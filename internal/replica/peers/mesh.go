// Package peers connects the replicas of one node, over TCP and mutual TLS. Both ends must have the node's own
// certificate, so whoever is admitted is trusted as the node is.
//
// Each replica keeps a link to each other one. Everything else, such as fetching a body, has a connection of its own.
package peers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sync/semaphore"

	"github.com/postroad-mq/postroad/internal/pki"
)

// maxHandshakes is how many connections may not have shown their certificate yet. Further ones wait to be accepted.
const maxHandshakes = 256

// Options describe a Mesh.
type Options struct {
	Node, Self string
	Identity   *pki.Identity
	Report     func() Report // must not block
	// Receive takes a message of Raft's. It may take long over one with entries, but must give up when ctx ends.
	Receive func(ctx context.Context, from string, m *pb.Message)
	// Serve answers a connection from Dial, which is closed when it returns or ctx ends.
	Serve func(ctx context.Context, from string, service Service, c *Conn) error
	Log   *slog.Logger
}

// A Mesh is one replica's connections to the others. It is safe for concurrent use.
type Mesh struct {
	opts     Options
	listener net.Listener
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup

	changing sync.Mutex // held to replace links
	links    atomic.Pointer[map[string]*link]
}

// Listen binds the replica's address. Nothing is called before Start.
func Listen(address string, opts Options) (*Mesh, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; check that this is the address of replica %s on this machine, and that nothing else uses it", err, opts.Self)
	}
	m := &Mesh{opts: opts, listener: listener}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.links.Store(&map[string]*link{})
	return m, nil
}

// Start begins to answer the other replicas.
func (m *Mesh) Start() { m.running.Go(m.accept) }

// Close ends every connection, and waits for those who serve them.
func (m *Mesh) Close() {
	m.changing.Lock()
	m.stop()
	m.changing.Unlock()
	m.listener.Close()
	m.running.Wait()
}

// SetAddresses says where each replica is. This one's own entry is passed over.
func (m *Mesh) SetAddresses(addresses map[string]string) {
	m.changing.Lock()
	defer m.changing.Unlock()
	links := maps.Clone(*m.links.Load())
	for name, l := range links {
		if addresses[name] != l.address {
			l.stop()
			delete(links, name)
		}
	}
	for name, address := range addresses {
		if name != m.opts.Self && links[name] == nil && m.ctx.Err() == nil {
			ctx, stop := context.WithCancel(m.ctx)
			l := &link{name: name, address: address, queued: make(chan *pb.Message, maxQueued), stop: stop}
			links[name] = l
			m.running.Go(func() { m.keepLink(ctx, l) })
		}
	}
	m.links.Store(&links)
}

// A Peer is another replica of the network file.
type Peer struct {
	Report  // the latest, if it is up
	Up      bool
	Address string
	Failure error // why it is not up, if that is known
}

// Peers returns the other replicas, by name.
func (m *Mesh) Peers() map[string]Peer {
	all := map[string]Peer{}
	for name, l := range *m.links.Load() {
		p := Peer{Address: l.address}
		if s := l.session.Load(); s != nil {
			p.Report, p.Up = s.report, true
		} else if failure := l.failure.Load(); failure != nil {
			p.Failure = *failure
		}
		all[name] = p
	}
	return all
}

// Leader returns the other replica that serves in the latest term, or "".
func (m *Mesh) Leader() (name string, report Report) {
	for other, l := range *m.links.Load() {
		if s := l.session.Load(); s != nil && s.report.Serving > report.Serving {
			name, report = other, s.report
		}
	}
	return name, report
}

// Send queues a message for the member that it is to, or drops it. It never blocks.
func (m *Mesh) Send(msg *pb.Message) {
	for _, l := range *m.links.Load() {
		if s := l.session.Load(); s != nil && s.report.ID == msg.GetTo() {
			select {
			case l.queued <- msg:
			default:
			}
		}
	}
}

// Dial opens a connection to a service of another replica. It is closed when ctx ends, or the link goes down.
func (m *Mesh) Dial(ctx context.Context, name string, service Service) (*Conn, error) {
	l := (*m.links.Load())[name]
	if l == nil {
		return nil, fmt.Errorf("replica %s is not in the network file", name)
	}
	s := l.session.Load()
	if s == nil {
		return nil, fmt.Errorf("replica %s cannot be reached", name)
	}
	ctx, cancel := context.WithCancel(ctx)
	unwatch := context.AfterFunc(s.ctx, cancel)
	end := func() bool { cancel(); return unwatch() }
	c, err := dial(ctx, m.opts.Identity, m.opts.Node, l.address, hello{From: m.opts.Self, To: name, Service: service})
	if err != nil {
		end()
		return nil, fmt.Errorf("replica %s: %w", name, err)
	}
	c.release = end
	return c, nil
}

// Ask returns the report of the replica at an address, for a command that runs no replica itself.
func Ask(ctx context.Context, identity *pki.Identity, node, name, address string) (Report, error) {
	c, err := dial(ctx, identity, node, address, hello{To: name, Service: linkService})
	if err != nil {
		return Report{}, err
	}
	defer c.Close()
	return Receive[Report](c, maxSilence)
}

func (m *Mesh) report() Report {
	r := m.opts.Report()
	r.Version = version
	return r
}

func (m *Mesh) accept() {
	handshakes := semaphore.NewWeighted(maxHandshakes)
	for handshakes.Acquire(m.ctx, 1) == nil {
		raw, err := m.listener.Accept()
		if err != nil {
			handshakes.Release(1)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			time.Sleep(redialPause) // such as a lack of file descriptors, which passes
			continue
		}
		m.running.Go(func() {
			c := newConn(m.ctx, tls.Server(raw, m.opts.Identity.ServerConfig()))
			defer c.Close()
			h, err := m.admit(c)
			handshakes.Release(1)
			switch {
			case err != nil:
			case h.Service == linkService:
				err = m.serveLink(m.ctx, h.From, c)
			default:
				err = m.opts.Serve(m.ctx, h.From, h.Service, c)
			}
			m.opts.Log.Debug("a connection to the replica's address has ended", "remote", raw.RemoteAddr(), "service", h.Service, "cause", err)
		})
	}
}

func (m *Mesh) admit(c *Conn) (hello, error) {
	if err := c.SetDeadline(time.Now().Add(Timeout)); err != nil {
		return hello{}, err
	}
	if err := c.Handshake(); err != nil {
		return hello{}, err
	}
	if name := pki.PeerName(c.ConnectionState()); name != m.opts.Node {
		return hello{}, fmt.Errorf("it has the certificate of %q, and only replicas of %s may connect", name, m.opts.Node)
	}
	h, err := Receive[hello](c, Timeout)
	switch {
	case err != nil:
		return h, err
	case h.Version != version:
		return h, fmt.Errorf("it speaks version %d, and this replica %d", h.Version, version)
	case h.To != m.opts.Self:
		return h, fmt.Errorf("it is meant for replica %q", h.To)
	}
	return h, nil
}
