package audit

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

func awaitPuts(t *testing.T, hq *rig.Node, ids ...string) {
	t.Helper()
	rig.Until(t, func() error {
		var got []string
		for _, r := range records(t, hq, "--event", "put") {
			got = append(got, r.ID)
		}
		return same(got, ids)
	})
}

func TestAWipedManagingNodeGetsTheRecordsAgain(t *testing.T) {
	_, nodes := rig.StartAll(t, twoSites, "hq", "shop")
	hq, shop := nodes[0], nodes[1]
	shop.Run("put", "orders@hq", "x", "--id", "one")
	awaitPuts(t, hq, "one")
	hq.Kill()
	rig.Must(t, os.RemoveAll(hq.DataDir()))
	hq.Start()
	awaitPuts(t, hq, "one")
	rig.Mentions(t, hq.Run("audit", "verify").Out, "intact")
}

func TestARestoredOrWipedShopBeginsANewChain(t *testing.T) {
	network, nodes := rig.StartAll(t, twoSites, "hq", "shop")
	hq, shop := nodes[0], nodes[1]
	shop.Run("put", "orders@hq", "x", "--id", "before")
	awaitPuts(t, hq, "before")
	shop.Run("backup", "shop.bak")
	shop.Run("put", "orders@hq", "x", "--id", "forgotten")
	awaitPuts(t, hq, "before", "forgotten")

	shop.Kill()
	rig.Must(t, os.RemoveAll(shop.DataDir()))
	network.Run("restore", "shop.bak", "-c", "network.yaml", "--node", "shop")
	shop.Start()
	shop.Run("put", "orders@hq", "x", "--id", "restored")
	awaitPuts(t, hq, "before", "forgotten", "restored")

	shop.Kill()
	rig.Must(t, os.RemoveAll(shop.DataDir()))
	shop.Start()
	shop.Run("put", "orders@hq", "x", "--id", "wiped")
	awaitPuts(t, hq, "before", "forgotten", "restored", "wiped")
	rig.Mentions(t, hq.Run("audit", "verify").Out, "the unit was restored", "the unit was wiped", "intact")
	rig.Mentions(t, hq.Run("audit", "ls", "--event", "start").Out, "restored from a backup")
}

func TestAnOverflowBeforeShippingIsRecordedAndIsAGap(t *testing.T) {
	network, nodes := rig.StartAll(t, twoSites, "hq", "shop")
	hq, shop := nodes[0], nodes[1]
	awaitRecords(t, hq, []string{"--node", "shop"}, "shop start")
	hq.Stop()
	network.WriteAs("small.yaml", "audit_max_bytes: 4KiB\n"+twoSites)
	shop.Stop()
	shop.File = "small.yaml"
	shop.Start()
	shop.PutLines("orders@hq", rig.Numbered("m", 300))
	awaitEvent(t, shop, "audit_overflow", "audit_max_bytes")
	hq.Start()
	rig.Until(t, func() error {
		if r := hq.Try(nil, "audit", "verify"); r.Code != 1 || !strings.Contains(r.Out, "shop, unit default: a gap") {
			return fmt.Errorf("verify gave %+v", r)
		}
		return nil
	})
	if page := rig.Ask(hq, admin.ListAudit, admin.AuditSearch{Event: "overflow", Node: "shop"}); len(page.Records) == 0 {
		t.Error("the overflow has no record")
	}
	rig.Mentions(t, shop.Run("audit", "verify").Out, "intact")
}
