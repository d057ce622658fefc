package sending

import (
	"fmt"
	"math"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestWireCountsAreWhatTheLineCarried(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.BehindProxy)
	line := rig.ProxyToHub(network)
	network.Start("hq", "shop")
	matches := func() error {
		near, far := shop.Channel("hq"), hq.Channel("shop")
		up, down := line.ForwardIP.Load(), line.BackIP.Load()
		for _, c := range [][2]int64{{near.WireSentBytes, up}, {far.WireReceivedBytes, up}, {far.WireSentBytes, down}, {near.WireReceivedBytes, down}} {
			if c[0] == 0 || math.Abs(float64(c[0]-c[1])) > 0.1*float64(c[1]) {
				return fmt.Errorf("the line carried %d and %d bytes; shop has %+v, and hq %+v", up, down, near, far)
			}
		}
		return nil
	}
	shop.AwaitChannel("hq", "up")
	rig.Until(t, matches) // little but the handshake

	hash := rig.RandomFile(t, network.Path("big.bin"), 1<<20)
	shop.Run("put", "files@hq", "--file", network.Path("big.bin"))
	rig.AwaitFile(t, network.Path("in", "big.bin"), hash)
	shop.Run("channel", "pause", "hq") // the counts outlast their connections
	hq.AwaitChannel("shop", "down")
	rig.Until(t, matches)
}
