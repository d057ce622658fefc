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
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/plan"
)

// Options are the settings of a node that are not in the network file.
type Options struct {
	// Logger takes the node's log. The default is slog.Default.
	Logger *slog.Logger
	// ClientAddress is where the node serves clients if the file names no address for that. It must be on loopback,
	// and port 0 picks a free one. The default is 127.0.0.1:7401.
	ClientAddress string
	// AllowDirs and AllowExec are the folders below which a pushed network file may name folders and programs, beyond
	// what the node's own file names. Folders beside that file and beside the data need no mention.
	AllowDirs, AllowExec []string
	// Replica says which of the node's `replicas` this is. It is empty for a node that has none.
	Replica string
}

// Node is a running node. It is safe for concurrent use.
type Node struct {
	name         string
	stop         context.CancelFunc
	watching     sync.WaitGroup
	replica      *replicaHost // if set, it runs the instances, and the other fields are unused
	closeReplica func() error

	mu      sync.Mutex // guards running
	running *instance  // the latest, which may be closed
}

// Start opens the node's data folder and listeners, and returns when it is ready for clients.
func Start(network *config.Network, name string, opts Options) (*Node, error) {
	net := plan.Open(network)
	if net == nil {
		return nil, errors.New("the network was not loaded; get it from config.Load")
	}
	if self := net.Node(name); opts.Replica != "" || self != nil && len(self.Replicas) > 0 {
		host, err := startReplica(net, name, opts)
		if err != nil {
			return nil, err
		}
		return &Node{replica: host, closeReplica: sync.OnceValue(host.close)}, nil
	}
	running, err := startInstance(net, name, opts, nil)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	n := &Node{name: name, stop: stop, running: running}
	n.watching.Go(func() { n.reopenAfterFailures(ctx, opts) })
	return n, nil
}

func (n *Node) current() *instance {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.running
}

// Reload reads the network file and the certificates again, and applies them without disturbing what has not
// changed. If it returns an error, nothing has changed.
func (n *Node) Reload() error {
	if n.replica != nil {
		return n.replica.reload()
	}
	return n.current().reload()
}

// ClientAddress returns the address at which the node serves clients.
func (n *Node) ClientAddress() string {
	if n.replica != nil {
		return n.replica.clientAddress()
	}
	return n.current().listeners.clientAddress()
}

// Close stops the node: first its listeners, then its channels, and last its stores. Calling it again does nothing.
func (n *Node) Close() error {
	if n.replica != nil {
		return n.closeReplica()
	}
	n.stop()
	n.watching.Wait()
	return n.current().close()
}
