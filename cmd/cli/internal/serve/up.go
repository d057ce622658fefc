package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path"
	"slices"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/replica"
	"github.com/postroad-mq/postroad/node"
)

// Under up, nodes without a client address get the free ports of 7401, 7411, 7421 and so on.
const (
	firstClientPort = 7401
	clientPortStep  = 10
)

// UpCommand returns `postroad up`.
func UpCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run every node of the network file on this machine",
		Long: "Run every node in this process, making missing certificates, and print where each listens. A node\n" +
			"without a client address gets a free one. SIGHUP reloads the file; SIGTERM or Ctrl-C stops cleanly.",
		Args: command.ArgCount(0, 0),
	}
	load, newLogger := command.NetworkFlag(cmd), logFlags(tty, cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		hangups := watchHangups()
		logger, err := newLogger()
		if err != nil {
			return err
		}
		f := newFleet(logger)
		apply := func() error {
			network, err := load()
			if err != nil {
				return err
			}
			if err := f.apply(network); err != nil {
				return err
			}
			return terminal.PrintTable(tty, f.addresses(), "NODE CLIENT LISTEN HTTP", func(n nodeAddresses) []string {
				return []string{path.Join(n.Node, n.Replica), n.Client, n.Listen, n.HTTP}
			})
		}
		err = apply()
		if err == nil {
			serve(cmd.Context(), hangups, logger, apply)
		}
		return cmp.Or(err, f.close())
	}
	return cmd
}

// A fleet is the nodes of a network, running in this process.
type fleet struct {
	logger   *slog.Logger
	network  *config.Network
	nodes    map[daemon]*node.Node
	clients  map[daemon]string // the addresses given to those that name none
	nextPort int
}

// A daemon is a node, or one replica of it.
type daemon struct{ node, replica string }

// daemonsOf returns all that a network runs, and each one's node with the listeners that it has there.
func daemonsOf(p *plan.Network) (all []daemon, nodes map[daemon]*plan.Node) {
	nodes = map[daemon]*plan.Node{}
	add := func(d daemon, n *plan.Node) { all, nodes[d] = append(all, d), n }
	for _, n := range p.Nodes {
		if len(n.Replicas) == 0 {
			add(daemon{node: n.Name}, n)
		}
		for _, r := range n.Replicas {
			add(daemon{n.Name, r.Name}, n.AsReplica(r))
		}
	}
	return all, nodes
}

func newFleet(logger *slog.Logger) *fleet {
	return &fleet{logger: logger, nodes: map[daemon]*node.Node{}, clients: map[daemon]string{}, nextPort: firstClientPort}
}

// apply makes the running nodes those of network: it stops, reloads or starts each.
func (f *fleet) apply(network *config.Network) error {
	f.network = network
	p := plan.Open(network)
	made, err := pki.Init(p, 0)
	if err != nil {
		return exit.With(exit.Usage, err)
	} else if len(made) > 0 {
		f.logger.Info("made certificates", "count", len(made), "dir", p.PKIDir)
	}
	all, nodes := daemonsOf(p)
	for d, n := range f.nodes {
		if nodes[d] == nil {
			err = errors.Join(err, f.stop(d))
		} else {
			err = errors.Join(err, n.Reload())
		}
	}
	for _, n := range p.Nodes {
		joined := func(r *plan.Replica) bool { return replica.HasJoined(n.DataDir, r.Name) }
		if err == nil && len(n.Replicas) > 0 && !slices.ContainsFunc(n.Replicas, joined) {
			err = replica.Found(context.Background(), p, n, n.Replicas[0].Name, f.logger)
		}
	}
	for _, d := range all {
		if f.nodes[d] == nil && err == nil {
			err = f.start(d)
		}
	}
	return err
}

func (f *fleet) start(d daemon) error {
	_, nodes := daemonsOf(plan.Open(f.network))
	self := nodes[d]
	if self.Client == "" && f.clients[d] == "" {
		f.clients[d] = f.freeClient(plan.Open(f.network))
	}
	n, err := node.Start(f.network, d.node, node.Options{Logger: f.logger, ClientAddress: f.clients[d], Replica: d.replica})
	if isTaken(err, f.clients[d]) {
		delete(f.clients, d) // another program has taken it since
		return f.start(d)
	} else if err != nil {
		return startError(fmt.Errorf("node %s: %w", d.node, err))
	}
	f.nodes[d] = n
	return nil
}

// isTaken reports whether err says that something else listens at address.
func isTaken(err error, address string) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && errors.Is(op, syscall.EADDRINUSE) && op.Addr != nil && op.Addr.String() == address
}

// freeClient returns a loopback address whose port is free, and is named by no node. It returns "" if there is none.
func (f *fleet) freeClient(p *plan.Network) string {
	named := map[string]bool{}
	_, nodes := daemonsOf(p)
	for d, n := range nodes {
		for _, address := range append(n.Listeners(), new(n.ReplicaAddresses()[d.replica])) {
			if _, port, err := net.SplitHostPort(*address); err == nil {
				named[port] = true
			}
		}
	}
	for f.nextPort < 1<<16 {
		port := strconv.Itoa(f.nextPort)
		f.nextPort += clientPortStep
		if named[port] {
			continue
		}
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			listener.Close()
			return "127.0.0.1:" + port
		}
	}
	return ""
}

func (f *fleet) stop(d daemon) error {
	n := f.nodes[d]
	delete(f.nodes, d)
	return n.Close()
}

func (f *fleet) close() error {
	var closing errgroup.Group
	for _, n := range f.nodes {
		closing.Go(n.Close)
	}
	clear(f.nodes)
	return closing.Wait()
}

type nodeAddresses struct {
	Node    string `json:"node"`
	Replica string `json:"replica,omitempty"`
	Client  string `json:"client"`
	Listen  string `json:"listen,omitempty"`
	HTTP    string `json:"http,omitempty"`
}

func (f *fleet) addresses() (rows []nodeAddresses) {
	all, nodes := daemonsOf(plan.Open(f.network))
	for _, d := range all {
		n := nodes[d]
		rows = append(rows, nodeAddresses{d.node, d.replica, cmp.Or(n.Client, f.clients[d]), n.Listen, n.HTTP})
	}
	return rows
}
