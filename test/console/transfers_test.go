package console

import (
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

const slowLine = `network: acme
topology: tree
nodes:
  hq: {listen: $HQ, client: $hq, http: $WEB}
  shop: {parent: hq, client: $shop, queues: {files: {}}, uplink: {bandwidth: 1Mbit, chunk_size: 64KiB}}
`

func TestTransfersSayWhyTheyWait(t *testing.T) {
	network, nodes := rig.StartAll(t, slowLine, "hq", "shop")
	hq, shop, p := nodes[0], nodes[1], openConsole(t, network)
	rig.RandomFile(t, network.Path("stock.bin"), 16<<20)
	hq.Run("put", "files@shop", "--file", "stock.bin")
	p.visit("#/transfers")
	p.See("td", "KiB/s")
	p.See("td", " of 16 MiB")
	rig.RandomFile(t, network.Path("next.bin"), 2<<20)
	hq.Run("put", "files@shop", "--file", "next.bin", "--id", "next")
	p.See(`tr[data-key^="next "]`, "It is queued behind")
	hq.Run("transfer", "cancel", "next")

	network.Write(strings.Replace(slowLine, "1Mbit", "0", 1))
	hq.Run("reload")
	p.See("td", "The bandwidth of the channel to shop is 0")
	network.Write(slowLine)
	shop.Stop()
	hq.Run("reload")
	p.See("td", "The channel to shop is down")
	p.See("td", " of 16 MiB")
	p.inspect("transfers")
	p.Use("button", "Cancel transfer")
	p.Use("dialog[open] button", "Cancel transfer")
	p.See(".empty", "Nothing is on its way")

	// After a restart, the node blames itself and not the shop that has yet to call.
	p.Press("1")
	p.See("h1", "shop is unreachable")
	rig.Restart(hq)
	p.See(".banner", "hq has restarted")
	p.Holds(`document.title.startsWith("hq has restarted")`)
	p.See("h1", "hq has just started, and waits for 1 node")
}
