package serve

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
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
				return []string{n.Node, n.Client, n.Listen, n.HTTP}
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
	nodes    map[string]*node.Node
	clients  map[string]string // the addresses given to nodes that name none
	nextPort int
}

func newFleet(logger *slog.Logger) *fleet {
	return &fleet{logger: logger, nodes: map[string]*node.Node{}, clients: map[string]string{}, nextPort: firstClientPort}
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
	for name, n := range f.nodes {
		if p.Node(name) == nil {
			err = errors.Join(err, f.stop(name))
		} else {
			err = errors.Join(err, n.Reload())
		}
	}
	for _, n := range p.Nodes {
		if f.nodes[n.Name] == nil && err == nil {
			err = f.start(n.Name)
		}
	}
	return err
}

func (f *fleet) start(name string) error {
	p := plan.Open(f.network)
	if p.Node(name).Client == "" && f.clients[name] == "" {
		f.clients[name] = f.freeClient(p)
	}
	n, err := node.Start(f.network, name, node.Options{Logger: f.logger, ClientAddress: f.clients[name]})
	if isTaken(err, f.clients[name]) {
		delete(f.clients, name) // another program has taken it since
		return f.start(name)
	} else if err != nil {
		return startError(fmt.Errorf("node %s: %w", name, err))
	}
	f.nodes[name] = n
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
	for _, n := range p.Nodes {
		for _, address := range []string{n.Listen, n.Client, n.HTTP, n.STOMP, n.AMQP, n.ZeroMQ.XSub, n.ZeroMQ.XPub, n.TextHub} {
			if _, port, err := net.SplitHostPort(address); err == nil {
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

func (f *fleet) stop(name string) error {
	n := f.nodes[name]
	delete(f.nodes, name)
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
	Node   string `json:"node"`
	Client string `json:"client"`
	Listen string `json:"listen,omitempty"`
	HTTP   string `json:"http,omitempty"`
}

func (f *fleet) addresses() (rows []nodeAddresses) {
	for _, n := range plan.Open(f.network).Nodes {
		rows = append(rows, nodeAddresses{n.Name, cmp.Or(n.Client, f.clients[n.Name]), n.Listen, n.HTTP})
	}
	return rows
}
