package node

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/cluster"
	"github.com/postroad-mq/postroad/node/internal/custodian"
	"github.com/postroad-mq/postroad/node/internal/events"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
	"github.com/postroad-mq/postroad/node/internal/logs"
	"github.com/postroad-mq/postroad/node/internal/operate"
	"github.com/postroad-mq/postroad/node/internal/remote"
	"github.com/postroad-mq/postroad/node/internal/resets"
	"github.com/postroad-mq/postroad/node/internal/rollout"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/session"
	"github.com/postroad-mq/postroad/node/internal/trail"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// An instance is the parts of a node, from one start to its stop. It only builds, connects and stops them.
type instance struct {
	name      string
	log       *slog.Logger
	recentLog *logs.Buffer
	dir       *datadir.Dir
	lead      *leadership   // nil on a node without replicas
	identity  *pki.Identity // nil on a node with no channels and no TLS

	events       *events.Recorder
	units        *units.Set
	channels     *channel.Manager
	links        *linkstate.State
	calls        *call.Exchange
	spreader     *linkstate.Spreader
	clusters     *cluster.Balancer
	router       *router.Router
	arrivals     *router.Arrivals
	rerouter     *router.Rerouter
	destinations *custodian.Destinations
	custodian    *custodian.Custodian
	resets       resets.Watch
	audit        *auditing
	broker       *psbroker.Broker
	sessions     *session.Service
	folders      *folders
	rollout      *rollout.Rollout
	ops          admin.Mux
	gate         *admin.Gate
	listeners    *listeners

	refusedReload atomic.Pointer[error] // of the latest reload, unless that was applied

	mu      sync.Mutex // allows one reload or close at a time; guards the fields below once the node has started
	closers []func() error
	closed  bool
}

// startInstance starts a node from its own network file, or from the revision that has replaced that.
func startInstance(own *plan.Network, name string, opts Options, lead *leadership) (*instance, error) {
	if _, err := own.FindNode(name); err != nil {
		return nil, err
	}
	recentLog := logs.NewBuffer()
	n := &instance{name: name, lead: lead, recentLog: recentLog, log: recentLog.Tee(cmp.Or(opts.Logger, slog.Default()).With("node", name)), ops: admin.Mux{}}
	if err := n.start(own, opts); err != nil {
		return nil, errors.Join(err, n.close())
	}
	return n, nil
}

// start builds the node from the disk outwards. close takes it down in reverse.
func (n *instance) start(own *plan.Network, opts Options) (err error) {
	if err := n.loadIdentity(own); err != nil { // first, so that a node without a certificate leaves no data folder
		return err
	}
	var closeDir func() error
	n.dir, closeDir, err = n.lead.openDir(own.Node(n.name))
	if err != nil {
		return err
	}
	n.onClose(closeDir)
	resumed, damage, err := n.resume(own, opts)
	if err != nil {
		return err
	}
	network, err := n.lead.localize(resumed.Network())
	if err != nil {
		return err
	}
	self := network.Node(n.name)
	if err := n.loadIdentity(network); err != nil {
		return err
	}
	if err := n.buildCore(network); err != nil {
		return err
	}
	for _, e := range damage {
		n.events.Record(e)
	}
	n.rollout = n.newRollout(resumed)
	restored := n.dir.Restored()
	if err := n.openUnits(); err != nil {
		return err
	}
	if err := n.adoptFormerNames(); err != nil {
		return err
	}
	for _, p := range abandonedFolders(n.dir, network) {
		n.log.Warn(p.What + " " + p.Remedy)
	}
	n.gate = admin.NewGate(n.ops, n.recordOperation)
	n.sessions = session.NewService(session.Parts{
		Router: n.router, Clusters: n.clusters, Units: n.units, Broker: n.broker, Dir: n.dir, Gate: n.gate, Log: n.log,
	})
	n.onStop(n.sessions.Close)
	n.registerOperations()

	// Every port is bound before anything moves, so a node that cannot start has sent nothing.
	n.listeners = newListeners(listenerParts{
		sessions: n.sessions, ops: n.ops, view: n.router.View, identity: n.identity, log: n.log, defaultClient: opts.ClientAddress,
		behindFront: n.lead != nil,
	})
	n.onStop(n.listeners.close)
	if err := n.listeners.bind(self); err != nil {
		return err
	}
	n.startAudit(restored)
	n.run(n.spreader.Run)
	n.run(n.clusters.Run)
	n.run(n.destinations.Run)
	n.run(n.custodian.Run)
	n.run(func(ctx context.Context) { n.rerouter.Run(ctx, n.spreader.NewRoutes()) })
	n.onStop(n.broker.Close)
	if err := n.broker.Start(); err != nil {
		return err
	}
	n.folders = &folders{session: n.sessions.Trusted(), units: n.units, stateDir: n.dir.StateDir("inboxes"), turn: n.lead.turn(), log: n.log}
	n.folders.apply(self)
	n.onStop(n.folders.close)
	n.onStop(remote.NewAgent(n.remoteParts()).Close)
	n.channels.Start() // from here on, peers can call
	n.run(n.watchCertificate)
	n.listeners.serve()
	n.onStop(n.listeners.close) // again, so that they are the first to stop
	n.run(n.rollout.Run)        // last, as it may reload the node at once
	if n.lead == nil {          // a replica has been ready since before it led
		n.log.Info("ready", "client", n.listeners.clientAddress(), "data", self.DataDir)
	}
	return nil
}

func (n *instance) loadIdentity(network *plan.Network) (err error) {
	if needsIdentity(network, network.Node(n.name)) {
		n.identity, err = pki.Load(network, n.name)
	}
	return err
}

func needsIdentity(network *plan.Network, self *plan.Node) bool {
	return self.Listen != "" || self.TLS != nil || len(network.Neighbours(self.Name)) > 0
}

// buildCore makes the parts that store and move messages. It opens no unit and starts no channel, so nothing calls
// the hosts of hosts.go before the last part exists.
func (n *instance) buildCore(network *plan.Network) (err error) {
	n.events = events.New(n.name, n.log)
	custodyWork, auditWork := wake.New(), wake.New()
	n.units = units.New(queue.Options{
		Node: n.name, Host: unitHost{n}, CustodyWork: custodyWork, AuditWork: auditWork, AuditsBytes: unitHost{n}.auditsBytes, Log: n.log,
		Replicas: n.lead.stores(),
	}, n.dir.UnitDir)
	n.onClose(n.units.Close)
	n.channels, err = channel.Open(channel.Options{
		Network: network, Self: n.name, Identity: n.identity, ResetKey: n.dir.ResetKey, Host: channelHost{n}, Log: n.log,
		Hello:       channel.Hello{Store: n.dir.Store, Starts: n.dir.Starts},
		VersionsDir: filepath.Join(n.dir.Path, "versions"),
		AnswerVisitor: func(cert *x509.Certificate, request []byte) ([]byte, error) {
			return n.rollout.AnswerVisitor(cert, request)
		},
		Expect: func(to string, e transfer.Expected) { n.folders.expect(to, e) },
	})
	if err != nil {
		return err
	}
	n.links = linkstate.New(network, n.name, n.dir.Starts)
	n.calls = call.NewExchange(n.name, callChannels{n.channels}, n.links)
	n.spreader = linkstate.NewSpreader(n.links, n.channels.State, n.calls)
	n.clusters = cluster.NewBalancer(n.links, n.units, n.calls)
	n.router = router.New(n.links, n.clusters)
	n.arrivals = router.NewArrivals(n.router, n.units, n.channels.Reconnect)
	n.rerouter = router.NewRerouter(n.router, n.units, n.log)
	n.broker = psbroker.New(psbroker.Options{
		Network: network, Self: n.name, Units: n.units, Channels: n.channels, Calls: n.calls, Router: feedRouter{n.router},
		CheckArrival: func(m *queue.Incoming) error { return n.router.View().CheckArrival(m) }, Record: n.events.Record,
	})
	n.destinations = custodian.NewDestinations(n.links, n.units, n.calls)
	n.custodian = custodian.New(custodian.Parts{
		Router: n.router, Links: n.links, Units: n.units, Destinations: n.destinations, Events: n.events, Log: n.log, Work: custodyWork,
	})
	n.resets = resets.Watch{Router: n.router, Units: n.units, Events: n.events}
	n.audit = n.buildAudit(auditWork)
	n.run(func(ctx context.Context) { n.events.Run(ctx, n.units) })
	n.onClose(n.channels.Close) // before the events stop, so that its last ones are stored
	return nil
}

// openUnits opens every unit that has data. One that fails is reported, and the node goes on with the others.
func (n *instance) openUnits() error {
	stored, err := n.dir.Units()
	if err != nil {
		return err
	}
	var failures []error
	for _, name := range append(stored, plan.DefaultUnit) {
		_, err := n.units.Get(name)
		failures = append(failures, err)
	}
	if len(n.units.All()) == 0 {
		return cmp.Or(failures...)
	}
	if n.dir.Restored() {
		return n.pauseRestored()
	}
	return nil
}

// pauseRestored pauses the queues, since a backup may hold messages that were consumed after it was made. Send queues
// have their marks for that.
func (n *instance) pauseRestored() error {
	var queues []*queue.Queue
	n.units.EachQueue(func(_ *queue.ReadTx, q *queue.Queue) {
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

func (n *instance) registerOperations() {
	pauses := operate.RestorePauses(n.units, n.channels, n.log)
	n.run(pauses.Run)
	operate.Register(n.ops, operate.Parts{
		Router: n.router, Rerouter: n.rerouter, Links: n.links, Clusters: n.clusters, Units: n.units, Channels: n.channels,
		Pauses: pauses, Broker: n.broker, Calls: n.calls, Sessions: n.sessions, Events: n.events, Identity: n.identity, Problems: n.problems,
		Replicas: n.lead.replicas,
	})
	n.broker.RegisterOperations(n.ops)
	admin.ReadLog.Handle(n.ops, n.recentLog.Read)
	remote.RegisterManager(n.ops, n.remoteParts())
	admin.DismissReset.Handle(n.ops, n.resets.Dismiss)
	n.rollout.Register(n.ops)
	n.lead.register(n.ops, n.name)
	admin.Reload.Handle(n.ops, func(context.Context, admin.None) (admin.None, error) { return admin.None{}, n.reloadForClient() })
}

func (n *instance) remoteParts() remote.Parts {
	return remote.Parts{
		Self: n.name, Network: func() *plan.Network { return n.router.View().Network },
		Identity: n.identity, Calls: n.calls, Gate: n.gate, Event: n.events.Record,
	}
}

const maxLoggedArguments = 300 // bytes

// recordOperation is told of every operation that changes something, and of every one that is not permitted.
func (n *instance) recordOperation(r admin.Record) {
	outcome, args := "done", string(r.Args)
	if len(args) > maxLoggedArguments {
		args = "(too long to log)"
	}
	if r.Err != nil {
		outcome = r.Err.Error()
	}
	n.log.Info("operation", "operation", r.Operation, "arguments", args,
		"user", r.User, "address", r.Address, "through", r.Node, "at", r.At, "outcome", outcome)
	n.audit.keeper.Record(trail.OperationRecord(r))
	if e, ok := trail.OperationEvent(r); ok {
		n.events.Record(e)
	}
}

// problems returns what needs attention in the parts that package operate does not look at.
func (n *instance) problems() []admin.Problem {
	return slices.Concat(n.folders.problems(), n.broker.Problems(), n.reloadProblems(), n.lead.problems(),
		n.destinations.Problems(), n.resets.Problems(), n.audit.problems(), abandonedFolders(n.dir, n.router.View().Network))
}

func (n *instance) onClose(closer func() error) { n.closers = append(n.closers, closer) }

func (n *instance) onStop(stop func()) { n.onClose(func() error { stop(); return nil }) }

// run runs work until close comes to it, and has close wait for it.
func (n *instance) run(work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { work(ctx) })
	n.onStop(func() { cancel(); wg.Wait() })
}

func (n *instance) close() (err error) {
	n.mu.Lock()
	closers := n.closers
	n.closers, n.closed = nil, true
	n.mu.Unlock()
	for _, closer := range slices.Backward(closers) {
		err = errors.Join(err, closer())
	}
	return err
}
