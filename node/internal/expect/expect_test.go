package expect

import (
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/trail"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/test/rig"
)

type host struct{ queue.Host }

func (host) Limits(string) queue.Limits { return queue.Limits{} }
func (host) Event(event.Event)          {}

func TestAnOldFileThatIsRedrivenIsNotTodays(t *testing.T) {
	now, dir, log := time.Now().UTC(), t.TempDir(), slog.New(slog.DiscardHandler)
	file, err := config.Parse(filepath.Join(dir, "network.yaml"),
		[]byte(`{network: acme, nodes: {hq: {queues: {sales: {expect: [{from: hq, by: "00:00", timezone: UTC}]}}}}}`))
	rig.Must(t, err)
	network := plan.Open(file)
	set := units.New(queue.Options{Node: "hq", Host: host{}, Log: log}, func(unit string) string { return filepath.Join(dir, unit) })
	t.Cleanup(func() { rig.Must(t, set.Close()) })
	parts := trail.Parts{Self: "hq", Network: func() *plan.Network { return network }, Units: set, Archive: trail.NewArchive(set), Log: log}
	keeper, watch := trail.NewKeeper(parts, wake.New()), NewWatch("hq", parts.Network, parts.Archive)
	received := func(put time.Time, events ...audit.Event) bool {
		for _, e := range events {
			keeper.Record(audit.Record{Event: e, ID: put.String(), PutAt: put.UnixMilli(), Origin: "hq", Queue: "sales@hq"})
		}
		rig.Must(t, keeper.Collect(t.Context()))
		page, err := watch.List(t.Context(), admin.ExpectSearch{})
		rig.Must(t, err)
		return page.Senders[0].State == admin.ExpectReceived
	}
	if received(now.Add(-72*time.Hour), audit.Redriven, audit.Arrived) {
		t.Error("a file of three days ago counts after its redrive")
	}
	if !received(now, audit.Redriven, audit.Arrived) {
		t.Error("a new file does not count after its redrive")
	}
}
