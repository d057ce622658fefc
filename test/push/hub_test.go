package push

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/internal/wire"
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

func TestTheManagingNodeWaitsOnlyForPendingNodes(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a")
	d.push()
	await := func(seconds float64, nodes ...string) []revision.Report {
		return rig.Ask(d.Node("hq"), admin.AwaitConfig, admin.AwaitedNodes{Revision: 1, Nodes: nodes, WaitSeconds: seconds})
	}
	if behind := await(1e18, "hq", "a"); len(behind) > 0 {
		t.Errorf("behind: %+v", behind)
	}
	for _, seconds := range []float64{0, 0.1} {
		if behind := await(seconds, "hq", "b", "a"); len(behind) != 1 || behind[0].Node != "b" || behind[0].State != revision.Pending {
			t.Errorf("behind after %g s: %+v", seconds, behind)
		}
	}
	operator, err := wire.DialOperator(t.Context(), wire.Target{Addresses: d.Node("hq").Client})
	rig.Must(t, err)
	defer operator.Close()
	for cause, args := range map[string]admin.AwaitedNodes{
		"some `nodes`":       {Revision: 1},
		"needs a `revision`": {Nodes: []string{"a"}},
		"negative":           {Revision: 1, Nodes: []string{"a"}, WaitSeconds: -1},
		"no revision 2":      {Revision: 2, Nodes: []string{"a"}},
		`no node "a*"`:       {Revision: 1, Nodes: []string{"a*"}},
	} {
		_, err := admin.AwaitConfig.Call(t.Context(), operator.Call, args)
		rig.Mentions(t, fmt.Sprint(err), cause)
	}
}

func TestAWaitFailsWhenALaterPushReplacesItsRevision(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a")
	first := make(chan rig.Result, 1)
	go func() { first <- d.try("config", "push", "--yes", "--wait", "40s") }()
	d.await(1, revision.Current, "hq", "a")
	d.edit("  b: {role: shop, client: $b}\n", "")
	d.push("--after", "1")
	rig.Refused(t, <-first, 4, "has replaced revision 1")
}

func TestASurveySeesThatAPushHasReachedAMeteredShop(t *testing.T) {
	d := newDesk(t, strings.Replace(twoShops, "a: {role: shop,", "a: {role: shop, uplink: {metered: true},", 1), "hq", "a", "b")
	d.push("--wait", "40s")
	agree := func() {
		for _, node := range []string{"hq", "a"} {
			now := d.Node(node).Status().UptimeSeconds
			rig.Until(t, func() error {
				survey := rig.Ask(d.Node(node), admin.GetSurvey, admin.None{})
				isNew := slices.ContainsFunc(survey.Nodes, func(n admin.Node) bool { return n.Name == node && n.UptimeSeconds > now })
				if !isNew || len(survey.Problems) > 0 {
					return fmt.Errorf("the survey of %s is new: %t, and has %+v", node, isNew, survey.Problems)
				}
				return nil
			})
		}
	}
	agree()
	d.edit("      sales: {remote", "      extra: {}\n      sales: {remote")
	d.push("--wait", "40s")
	agree()
}
