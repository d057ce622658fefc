package push

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/test/rig"
)

// A hub of this size sends the news of its reload with other frames, or with a heartbeat.
func TestTheShopsOfALargeHubLearnWhichFileItRuns(t *testing.T) {
	var text strings.Builder
	text.WriteString(twoShops)
	for i := range 30 {
		fmt.Fprintf(&text, "  away%d: {role: shop}\n", i)
	}
	d := newDesk(t, text.String(), "hq", "a")
	d.await(0, revision.Current, "a")
	d.edit("      sales: {remote", "      extra: {}\n      sales: {remote")
	rig.Refused(t, d.try("config", "push", "--yes", "--wait", "100ms"), 4, "away0 (pending)")
	d.await(1, revision.Current, "hq", "a")
	before := d.Node("hq").Status().ConfigDigest
	d.WriteAs(d.Node("hq").File, d.text+"  late: {role: shop}\n")
	d.run("reload")
	rig.Until(t, func() error {
		want, got := d.Node("hq").Status().ConfigDigest, rig.Ask(d.Node("a"), admin.ListChannels, admin.None{})[0].ConfigDigest
		if want == before || got != want {
			return fmt.Errorf("hq ran %s and runs %s, and the shop says %s", before, want, got)
		}
		return nil
	})
}

func TestTheManagingNodeWaitsOnlyForItsOwnPendingNodes(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a")
	d.push()
	await := func(seconds float64, nodes ...string) []revision.Report {
		return rig.Ask(d.Node("hq"), admin.AwaitConfig, admin.AwaitedNodes{Nodes: nodes, WaitSeconds: seconds})
	}
	if behind := await(1e18, "hq", "a", "removed"); len(behind) > 0 {
		t.Errorf("behind: %+v", behind)
	}
	for _, seconds := range []float64{-1e18, 0, 0.1} {
		if behind := await(seconds, "hq", "b", "a"); len(behind) != 1 || behind[0].Node != "b" || behind[0].State != revision.Pending {
			t.Errorf("behind after %g s: %+v", seconds, behind)
		}
	}
}
