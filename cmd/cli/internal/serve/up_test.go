package serve

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestUpReplacesOnlyAPortThatItChose(t *testing.T) {
	t.Chdir(t.TempDir())
	other, err := net.Listen("tcp", rig.Address())
	rig.Must(t, err)
	defer other.Close()
	taken, spare := other.Addr().String(), rig.Address()
	text := fmt.Sprintf("network: n\ntopology: tree\nnodes:\n  a: {listen: %q}\n  b: {parent: a, client: %q}\n", rig.Address(), taken)
	rig.Must(t, os.WriteFile("network.yaml", []byte(text), 0o600))
	network, err := config.Load("network.yaml")
	rig.Must(t, err)

	f := newFleet(slog.New(slog.DiscardHandler))
	f.clients[daemon{node: "a"}], f.nextPort = taken, int(netip.MustParseAddrPort(spare).Port())
	err = f.apply(network)
	defer func() { rig.Must(t, f.close()) }()
	if f.nodes[daemon{node: "a"}] == nil || f.nodes[daemon{node: "a"}].ClientAddress() != spare {
		t.Errorf("a did not start at %s: %v", spare, err)
	}
	if err == nil || !strings.Contains(err.Error(), "`client` of node b") {
		t.Errorf("b started with %v", err)
	}
}
