package rig

import (
	"strings"
	"testing"
	"time"
)

// TwoSites is the network file of a head office and one shop.
const TwoSites = `network: acme
topology: tree
nodes:
  hq:
    listen: $LISTEN
    client: $hq
    max_message_size: 1MiB
    queues:
      orders:
      capped: {max_messages: 100}
      files: {inbox: in}
  shop:
    parent: hq
    client: $shop
    queues:
      orders: {remote: orders@hq}
      prices:
`

// BehindProxy is TwoSites with shop dialling $PROXY.
var BehindProxy = strings.Replace(TwoSites, "    client: $hq\n", "    client: $hq\n    advertise: $PROXY\n", 1)

// TwoNodes makes the test parallel, and returns the hq and shop of a network file, not yet started.
func TwoNodes(t *testing.T, file string) (network *Network, hq, shop *Node) {
	t.Parallel()
	network = New(t, file)
	return network, network.Node("hq"), network.Node("shop")
}

// ProxyToHub stands between shop and hq in BehindProxy.
func ProxyToHub(network *Network) *Proxy {
	return NewProxy(network.T, network.Address("PROXY"), network.Address("LISTEN"))
}

// DistantProxyToHub has a long round trip. Nodes allow a peer some multiples of that before they give it up, which gives a
// test on a busy machine the time for a step that must come first.
func DistantProxyToHub(network *Network) *Proxy {
	link := ProxyToHub(network)
	link.Delay.Store(int64(300 * time.Millisecond))
	return link
}

// StartAll makes the test parallel, and starts the named nodes of a network file.
func StartAll(t *testing.T, file string, names ...string) (*Network, []*Node) {
	t.Parallel()
	network := New(t, file)
	network.Start(names...)
	nodes := make([]*Node, len(names))
	for i, name := range names {
		nodes[i] = network.Node(name)
	}
	return network, nodes
}
