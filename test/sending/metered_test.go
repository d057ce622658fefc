package sending

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

func withUplink(file, keys string) string {
	return strings.Replace(file, "    parent: hq\n", "    parent: hq\n    uplink: {"+keys+"}\n", 1)
}

// nextCall waits for an on-demand channel's next call, and returns what it cost.
func nextCall(t *testing.T, shop *rig.Node) (bytes int64) {
	shop.AwaitChannel("hq", "idle")
	before := shop.Channel("hq")
	rig.Until(t, func() error {
		after := shop.Channel("hq")
		if after.State != "idle" || after.SentBytes == before.SentBytes {
			return fmt.Errorf("no call has ended: %+v", after)
		}
		bytes = after.WireSentBytes + after.WireReceivedBytes - before.WireSentBytes - before.WireReceivedBytes
		return nil
	})
	return bytes
}

func TestMeteredCallsAreCheapAndHonourRevocation(t *testing.T) {
	file := withUplink(rig.TwoSites, "metered: true, mode: on_demand, idle: 100ms, poll: 500ms")
	network, hq, shop := rig.TwoNodes(t, file)
	network.Start("hq", "shop")
	hq.PutLines("prices@shop", rig.Numbered("price ", 100))
	rig.Drain(t, shop, "prices", rig.Numbered("price ", 100))
	rig.Until(t, func() error { // a busy machine makes QUIC send packets again
		if bytes := nextCall(t, shop); bytes > 8000 {
			return fmt.Errorf("an empty call took %d bytes", bytes)
		}
		return nil
	})

	replaced := network.Run("cert", "replace", "shop", "-c", "network.yaml") // the running shop keeps its old certificate
	network.Write(file + regexp.MustCompile(`revoked: \[.*\]`).FindString(replaced.Out+replaced.Err) + "\n")
	hq.Run("reload")
	hq.AwaitLog("revoked.*peer_refused")
	shop.AwaitChannel("hq", "down")
}

func TestSurveysAreAnsweredAtTheNearEndOfAMeteredChannel(t *testing.T) {
	_, nodes := rig.StartAll(t, chain+"channels: [{from: north, to: region, metered: true}]\n", "hq", "region", "north")
	hq, region, north := nodes[0], nodes[1], nodes[2]
	await := func(queued int64, remembered bool) {
		t.Helper()
		rig.Until(t, func() error {
			all := rig.Ask(hq, admin.GetSurvey, admin.None{}).Nodes
			n := all[slices.IndexFunc(all, func(n admin.Node) bool { return n.Name == "north" })]
			if n.State != admin.NodeUp || n.Queued != queued || remembered && n.LastSeenSeconds < 2 {
				return fmt.Errorf("the survey has %+v", n)
			}
			return nil
		})
	}
	await(0, false)
	north.PutLines("notes", []string{"one"})
	await(0, true)
	rig.Restart(north)
	region.AwaitChannel("north", "up")
	await(1, false)
}

func TestAnIdleMeteredChannelIsSilentAndStillNoticesACut(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, withUplink(rig.BehindProxy, "metered: true, heartbeat: 10m"))
	line := rig.ProxyToHub(network)
	network.Start("hq", "shop")
	shop.AwaitChannel("hq", "up")
	last := shop.Channel("hq")
	rig.Until(t, func() error { // for longer than a peer may be silent at the default heartbeat
		now := shop.Channel("hq")
		if now.WireSentBytes != last.WireSentBytes {
			last = now
		}
		if now.State != "up" || now.SinceSeconds-last.SinceSeconds < 5 {
			return fmt.Errorf("the channel is not silent: %+v", now)
		}
		return nil
	})
	rig.ConnectedOnce(t, hq)
	line.Cut(true)
	shop.PutLines("orders", []string{"one"})
	shop.AwaitChannel("hq", "down")
	line.Cut(false)
	rig.Drain(t, hq, "orders", []string{"one"})
}
