package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/replica"
	"github.com/postroad-mq/postroad/internal/replica/peers"
	"github.com/postroad-mq/postroad/node/internal/front"
)

// A replicaHost runs one replica of a node, and an instance for each term in which that leads.
type replicaHost struct {
	name     string // of the node
	opts     Options
	log      *slog.Logger
	dir      *datadir.Dir
	replica  *replica.Replica
	front    *front.Front
	settings *replicaSettings

	leading atomic.Pointer[instance] // nil while it follows
	stop    context.CancelFunc
	running sync.WaitGroup
}

func startReplica(own *plan.Network, name string, opts Options) (*replicaHost, error) {
	local, err := own.AtReplica(name, opts.Replica)
	if err != nil {
		return nil, err
	}
	identity, err := pki.Load(own, name)
	if err != nil {
		return nil, err
	}
	self := local.Node(name)
	opts.Logger = cmp.Or(opts.Logger, slog.Default()).With("replica", opts.Replica)
	h := &replicaHost{name: name, opts: opts, log: opts.Logger.With("node", name)}
	h.dir, err = datadir.OpenReplica(self.DataDir, name, opts.Replica)
	if err != nil {
		return nil, err
	}
	// The front asks the replica only about connections, and has none before its ports are bound.
	h.front = front.New(front.Options{
		Node: name, Replica: opts.Replica, Health: h.health, Log: h.log,
		DialLeader: func(ctx context.Context) (net.Conn, error) { return h.replica.DialLeader(ctx) },
	})
	h.replica, err = replica.Start(replica.Options{
		Dir: h.dir, Identity: identity, Settings: replica.Settings{Addresses: self.ReplicaAddresses(), Digest: own.Digest},
		Relayed: h.front.ServeRelayed, Log: h.log,
	})
	if err != nil {
		return nil, errors.Join(err, h.dir.Close())
	}
	h.settings = &replicaSettings{node: name, opts: opts, log: h.log, identity: identity, replica: h.replica, front: h.front, own: own}
	var ctx context.Context
	ctx, h.stop = context.WithCancel(context.Background())
	if err := h.settings.apply(own); err != nil {
		return nil, errors.Join(err, h.close())
	}
	h.running.Go(func() { h.settings.follow(ctx) })
	h.running.Go(func() { h.leadEachTerm(ctx) })
	h.log.Info("ready", "client", h.clientAddress(), "data", h.dir.Path)
	return h, nil
}

func (h *replicaHost) health() front.Health {
	leader, _ := h.replica.Leader()
	report := h.replica.Report()
	return front.Health{Stores: report.Phase == peers.Ready && report.Trouble == "", HasLeader: leader != ""}
}

func (h *replicaHost) leadEachTerm(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case term := <-h.replica.Terms():
			failure := h.lead(ctx, term)
			if failure != nil {
				h.log.Error("this replica cannot run the node, and gives way to another", "error", failure)
			}
			term.Close(failure)
		}
	}
}

// lead runs the node for one term. It returns an error if this replica is at fault.
func (h *replicaHost) lead(ctx context.Context, term *replica.Term) error {
	h.dir.Store, h.dir.Starts = term.Identity, term.Starts
	n, err := startInstance(h.settings.ownFile(), h.name, h.opts, &leadership{term, h.dir, h.settings})
	if err != nil && term.Err() != nil {
		h.log.Warn("no longer leading", "cause", term.Err())
		return nil
	} else if err != nil {
		return err
	}
	door := front.NewDoor(n.listeners.admit)
	term.BeforeDone(door.Shut)
	h.front.Open(door)
	h.leading.Store(n)
	term.Serve()
	h.log.Info("leading")

	var failure error
	select {
	case <-ctx.Done():
	case <-term.Resigning():
	case failure = <-n.units.Recovered():
	case <-term.Done():
		h.log.Warn("no longer leading", "cause", term.Err())
		failure = n.channels.Close() // first, or a neighbour would take the next leader for a clone
	}
	h.leading.Store(nil)
	h.front.Open(nil)
	if err := n.close(); err != nil && term.Err() == nil {
		failure = cmp.Or(failure, fmt.Errorf("stop the node: %w", err))
	}
	return failure
}

func (h *replicaHost) reload() error {
	if n := h.leading.Load(); n != nil {
		return n.reload()
	}
	return h.settings.reload()
}

func (h *replicaHost) clientAddress() string { return h.front.Address(clientKey) }

// close hands over first, if the replica leads.
func (h *replicaHost) close() error {
	h.stop()
	h.running.Wait()
	h.front.Close()
	h.replica.Close()
	return h.dir.Close()
}
