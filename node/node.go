// Package node runs one Postroad node inside the calling process. It is what `postroad run` does.
//
//	network, err := config.Load("network.yaml")
//	...
//	n, err := node.Start(network, "hq", node.Options{})
//	...
//	defer n.Close()
//
// Applications reach an embedded node as they reach any other, with package client.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/events"
	"github.com/postroad-mq/postroad/node/internal/operate"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/session"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// Options are the settings of a node that are not in the network file.
type Options struct {
	// Logger takes the node's log. The default is slog.Default.
	Logger *slog.Logger
	// ClientAddress is where the node serves clients if the file names no address for that. It must be on loopback,
	// and port 0 picks a free one. The default is 127.0.0.1:7401.
	ClientAddress string
}

// Node is a running node. It is safe for concurrent use.
type Node struct {
	log       *slog.Logger
	dir       *datadir.Dir
	identity  *pki.Identity // nil on a node with no channels and no TLS
	router    *router.Router
	sessions  *session.Service
	operator  *operate.Operator
	folders   *folders
	ops       admin.Mux
	listeners *listeners

	mu      sync.Mutex // one reload or close at a time
	closers []func() error
	closed  bool
}

// Start opens the node's data folder and listeners, and returns when it is ready for clients.
func Start(network *config.Network, name string, opts Options) (*Node, error) {
	net := plan.Open(network)
	if net == nil {
		return nil, errors.New("the network was not loaded; get it from config.Load")
	}
	if _, err := net.FindNode(name); err != nil {
		return nil, err
	}
	n := &Node{log: cmp.Or(opts.Logger, slog.Default()).With("node", name), ops: admin.Mux{}}
	if err := n.start(net, net.Node(name), opts); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// start builds the node from the disk outwards. Close takes it down in reverse.
func (n *Node) start(network *plan.Network, self *plan.Node, opts Options) (err error) {
	if needsIdentity(network, self) {
		n.identity, err = pki.Load(network, self.Name)
		if err != nil {
			return err
		}
	}
	n.dir, err = datadir.Open(self.DataDir, self.Name)
	if err != nil {
		return err
	}
	n.onClose(n.dir.Close)
	if err := n.openUnits(network, self); err != nil {
		return err
	}

	r := n.router
	r.Channels, err = channel.Open(channel.Options{
		Network: network, Self: self.Name, Identity: n.identity, ResetKey: n.dir.ResetKey, Host: r, Log: n.log,
		Hello: channel.Hello{Store: n.dir.Store, Starts: n.dir.Starts}, Paused: operate.PausedChannels(r.Units),
		Expect: func(to string, e transfer.Expected) { n.folders.expect(to, e) },
	})
	if err != nil {
		return err
	}
	n.onClose(r.Channels.Close)
	n.sessions = session.NewService(r, n.dir, n.ops, n.log)
	n.onStop(n.sessions.Close)
	n.operator = &operate.Operator{Router: r, Sessions: n.sessions, Identity: n.identity, Started: time.Now()}
	n.operator.Register(n.ops)
	r.Broker.RegisterOperations(n.ops)
	admin.Reload.Handle(n.ops, func(context.Context, admin.None) (admin.None, error) { return admin.None{}, n.reloadForClient() })

	// Every port is bound before anything moves, so a node that cannot start has sent nothing.
	n.listeners = newListeners(listenerParts{
		sessions: n.sessions, ops: n.ops, view: r.View, identity: n.identity, log: n.log, defaultClient: opts.ClientAddress,
	})
	n.onStop(n.listeners.close)
	if err := n.listeners.bind(self); err != nil {
		return err
	}
	r.Start(n.dir.Starts)
	n.onStop(r.Close)
	n.onStop(r.Broker.Close)
	if err := r.Broker.Start(); err != nil {
		return err
	}
	n.folders = &folders{session: n.sessions.Trusted(), stateDir: n.dir.StateDir("inboxes"), log: n.log}
	n.folders.apply(self)
	n.onStop(n.folders.close)
	n.operator.Problems = append(n.operator.Problems, n.folders.problems, r.Broker.Problems)
	r.Channels.Start() // from here on, peers can ask for the status
	n.run(n.watchCertificate)
	n.listeners.serve()
	n.onStop(n.listeners.close) // again, so that they are the first to stop
	n.log.Info("ready", "client", n.ClientAddress(), "data", self.DataDir)
	return nil
}

func needsIdentity(network *plan.Network, self *plan.Node) bool {
	return self.Listen != "" || self.TLS != nil || len(network.Neighbours(self.Name)) > 0
}

// openUnits opens every unit that has data. One that fails is reported, and the node goes on with the others.
func (n *Node) openUnits(network *plan.Network, self *plan.Node) error {
	recorder := events.New(self.Name, n.log)
	n.router = router.New(network, self.Name, recorder)
	set := units.New(queue.Options{Node: self.Name, Host: n.router, Log: n.log}, n.dir.UnitDir)
	n.router.Units = set
	n.onClose(set.Close)
	n.run(func(ctx context.Context) { recorder.Run(ctx, set) })
	stored, err := n.dir.Units()
	if err != nil {
		return err
	}
	var failures []error
	for _, name := range append(stored, plan.DefaultUnit) {
		_, err := set.Get(name)
		failures = append(failures, err)
	}
	if len(set.All()) == 0 {
		return cmp.Or(failures...)
	}
	if !n.dir.Restored() {
		return nil
	}
	// A backup may hold messages that were consumed after it was made. Send queues have their marks for that.
	var queues []*queue.Queue
	set.EachQueue(func(tx *queue.ReadTx, q *queue.Queue) {
		if name := q.Name(); (name.Kind == queue.Local || name.Kind == queue.Group) && name.Queue != plan.SysEvents &&
			name.Queue != plan.SysReplies {
			queues = append(queues, q)
		}
	})
	if err := operate.SetPaused(context.Background(), queues, true); err != nil {
		return fmt.Errorf("pause the restored queues: %w", err)
	}
	n.log.Warn("restored from a backup: the queues are paused until `postroad queue resume`")
	return n.dir.ClearRestored()
}

func (n *Node) onClose(closer func() error) { n.closers = append(n.closers, closer) }

func (n *Node) onStop(stop func()) { n.onClose(func() error { stop(); return nil }) }

// run runs work until Close comes to it, and has Close wait for it.
func (n *Node) run(work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { work(ctx) })
	n.onStop(func() { cancel(); wg.Wait() })
}

// ClientAddress returns the address at which the node serves clients.
func (n *Node) ClientAddress() string { return n.listeners.clientAddress() }

// Close stops the node: first its listeners, then its channels, and last its stores. Calling it again does nothing.
func (n *Node) Close() (err error) {
	n.mu.Lock()
	closers := n.closers
	n.closers, n.closed = nil, true
	n.mu.Unlock()
	for _, closer := range slices.Backward(closers) {
		err = errors.Join(err, closer())
	}
	return err
}
