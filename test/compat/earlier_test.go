package compat

import (
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

// A network is upgraded one node at a time, in either order, with messages and files waiting on both sides.
func TestRollingUpgrade(t *testing.T) {
	t.Parallel()
	for _, order := range [][2]string{{"hq", "shop"}, {"shop", "hq"}} {
		t.Run(order[0]+" first", func(t *testing.T) {
			network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
			hq.Binary, shop.Binary = rig.EarlierRelease(t), rig.EarlierRelease(t)
			network.Start("hq", "shop")
			var sent []string
			exchange := func(round string) {
				lines := rig.Numbered(round, 100)
				sent = append(sent, lines...)
				shop.PutLines("orders", lines)
				hq.PutLines("prices@shop", lines)
				hash := rig.RandomFile(t, network.Path(round), 1<<20)
				shop.Run("put", "files@hq", "--file", round)
				rig.AwaitFile(t, network.Path("in", round), hash)
			}
			exchange("before")
			for _, name := range order {
				n := network.Node(name)
				n.Kill()
				n.Binary = ""
				n.Start()
				exchange("after-" + name)
			}
			rig.Drain(t, hq, "orders", sent)
			rig.Drain(t, shop, "prices", sent)
		})
	}
}
