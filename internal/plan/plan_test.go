package plan

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/postroad-mq/postroad/internal/names"
)

func testNetwork() *Network {
	remote := func(name, queue, node string) *Queue { return &Queue{Name: name, Remote: Address{queue, node}} }
	hq, shop, depot := NewNode("hq"), NewNode("shop"), NewNode("depot")
	hq.Queues = []*Queue{{Name: "orders", Unit: "billing"}, NewQueue("archive")}
	shop.Role, shop.Queues = "branch", []*Queue{remote("orders", "in", "depot"), remote("jobs", "work", ""), remote("loop", "loop", "shop")}
	shop.SendQueues = []SendQueue{{To: "orders@*", MaxBytes: 1}, {To: "*", MaxBytes: 2}}
	depot.Queues = []*Queue{remote("in", "orders", "hq")}
	return New(&Network{
		Units:    []*Unit{{Name: "billing"}},
		Nodes:    []*Node{hq, shop, depot},
		Channels: []*Channel{NewChannel("shop", "hq"), NewChannel("hq", "depot")},
		Clusters: []*Cluster{{Name: "work", Members: []Member{{Queue: Address{"in", "depot"}}}}},
		Topics:   []*Topic{NewTopic("prices.eur"), NewTopic("prices.*")},
	})
}

func TestResolve(t *testing.T) {
	n := testNetwork()
	for address, want := range map[string]string{
		"orders": "orders@hq billing", "archive@hq": "archive@hq default", "work": "work billing", "jobs": "work billing", "work@hq": "work billing",
		"sys.dead": "sys.dead@shop default", "sys.dead.billing@hq": "sys.dead.billing@hq billing", "sys.events": "sys.events@shop default",
	} {
		d, err := n.Resolve("shop", address)
		if got := d.Address.String() + " " + d.Unit; got != want || err != nil || (d.Cluster == nil) == (d.Queue == nil) {
			t.Errorf("%s = %+v, %v; want %s", address, d, err, want)
		}
	}
	for address, want := range map[string]struct {
		err  error
		hint string
	}{
		"ordres": {ErrUnknownQueue, `"orders"?`}, "archive": {ErrUnknownQueue, `"archive@hq"?`}, "sys.dead.other": {ErrUnknownQueue, "shop"},
		"orders@hg": {ErrUnknownNode, `"hq"?`}, "work@moon": {ErrUnknownNode, "depot, hq, shop"},
		"loop": {ErrCircle, "loop@shop"}, "orders@": {names.ErrInvalid, "empty"}, "a@b@c": {names.ErrInvalid, "'@'"},
	} {
		if _, err := n.Resolve("shop", address); !errors.Is(err, want.err) || !strings.Contains(err.Error(), want.hint) {
			t.Errorf("%s: got %v, want %v", address, err, want)
		}
	}
	if got := n.Cluster("work").Members[0].Queue; got != (Address{"orders", "hq"}) {
		t.Errorf("the member is %s", got)
	}
}

func TestLookups(t *testing.T) {
	n := testNetwork()
	orders := Address{"orders", "shop"}
	for claim, holds := range map[string]bool{
		"neighbours are sorted":     slices.Equal(n.Neighbours("hq"), []string{"depot", "shop"}),
		"a channel has no order":    n.Channel("hq", "shop") != nil && n.Channel("hq", "shop") == n.Channel("shop", "hq"),
		"others have no channel":    n.Channel("shop", "depot") == nil && n.Channel("moon", "hq") == nil && n.Channel("hq", "hq") == nil,
		"nodes match by role":       n.MatchNode([]string{"x", "role:branch"}, "shop") && !n.MatchNode([]string{"role:branch"}, "moon"),
		"nodes match by glob":       n.MatchNode([]string{"s*"}, "shop") && !n.MatchNode(nil, "shop"),
		"queues match":              n.MatchQueue("o*@role:branch", orders) && n.MatchQueue("orders", orders) && !n.MatchQueue("orders@hq", orders),
		"clusters match":            n.MatchQueue("work", Address{Queue: "work"}) && !n.MatchQueue("*@hq", Address{Queue: "work"}),
		"the first send queue wins": n.SendQueue("shop", orders).MaxBytes == 1 && n.SendQueue("hq", orders).MaxBytes == 0,
		"the first topic wins":      n.Topic("prices.eur") == n.Topics[0] && n.Topic("prices.usd") == n.Topics[1] && n.Topic("news").Match == "**",
		"only Seal seals":           Open(Seal(n)) == n && Open(nil) == nil && Open(&Sealed{}) == nil,
	} {
		if !holds {
			t.Errorf("not so: %s", claim)
		}
	}
}

func TestBandwidthAt(t *testing.T) {
	c := NewChannel("a", "b")
	if limit, next := c.BandwidthAt(time.Now()); limit != NoCap || !next.IsZero() {
		t.Errorf("without a schedule: %d until %v", limit, next)
	}
	var err error
	c.Location, err = time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	c.Schedule = []Window{{8 * time.Hour, 18 * time.Hour, 100}, {22 * time.Hour, 6 * time.Hour, 0}, {17 * time.Hour, 19 * time.Hour, 200}}
	at := func(text string) time.Time {
		when, err := time.ParseInLocation("2006-01-02 15:04", text, c.Location)
		if err != nil {
			t.Fatal(err)
		}
		return when.UTC()
	}
	for _, want := range []struct {
		now   string
		limit Bandwidth
		next  string
	}{
		{"2026-01-05 07:59", NoCap, "2026-01-05 08:00"},
		{"2026-01-05 08:00", 100, "2026-01-05 17:00"},
		{"2026-01-05 17:30", 100, "2026-01-05 18:00"},
		{"2026-01-05 18:00", 200, "2026-01-05 19:00"},
		{"2026-01-05 23:00", 0, "2026-01-06 06:00"},
		{"2026-01-06 06:00", NoCap, "2026-01-06 08:00"},
		{"2026-03-29 01:00", 0, "2026-03-29 03:00"}, // Clocks go forward.
		{"2026-03-29 03:00", 0, "2026-03-29 06:00"},
	} {
		if limit, next := c.BandwidthAt(at(want.now)); limit != want.limit || !next.Equal(at(want.next)) {
			t.Errorf("got %d until %v, want %v", limit, next.In(c.Location), want)
		}
	}
	c.Schedule = []Window{{0, 0, 7}}
	if limit, _ := c.BandwidthAt(at("2026-01-05 12:00")); limit != 7 {
		t.Errorf("a window of a whole day gave %d", limit)
	}
}
