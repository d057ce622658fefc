package trail

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/test/rig"
)

// A site is the trail of one node, on a real unit that has no queues.
type site struct {
	*Keeper
	t       *testing.T
	dir     string
	network *plan.Network
}

type host struct{ queue.Host }

func (host) Limits(string) queue.Limits { return queue.Limits{} }
func (host) Event(event.Event)          {}

func newSite(t *testing.T, network *plan.Network, name string, identity *pki.Identity) *site {
	s := &site{t: t, dir: t.TempDir(), network: network}
	s.open(name, identity)
	t.Cleanup(func() { rig.Must(t, s.Units.Close()) })
	return s
}

func loneSite(t *testing.T) *site {
	return newSite(t, &plan.Network{Audit: plan.DefaultAuditLimits}, "hq", nil)
}

func (s *site) open(name string, identity *pki.Identity) {
	log := slog.New(slog.DiscardHandler)
	set := units.New(queue.Options{Node: name, Host: host{}, Log: log}, func(unit string) string { return filepath.Join(s.dir, unit) })
	s.Keeper = NewKeeper(Parts{
		Self: name, Network: func() *plan.Network { return s.network }, Identity: identity, Units: set, Archive: NewArchive(set), Log: log,
	}, wake.New())
}

func (s *site) restart() {
	rig.Must(s.t, s.Units.Close())
	s.open(s.Self, s.Identity)
}

func (s *site) update(change func(*queue.Tx)) {
	u, err := s.Units.Default()
	rig.Must(s.t, err)
	rig.Must(s.t, u.UpdateWait(s.t.Context(), func(tx *queue.Tx) error { change(tx); return nil }))
}

// journal commits the puts of the files with the numbers from first up to end.
func (s *site) journal(first, end int) {
	for part := range slices.Chunk(rig.Numbered("", end)[first:], 5000) {
		s.update(func(tx *queue.Tx) {
			for _, n := range part {
				tx.Audit(audit.Record{Event: audit.Put, ID: n, Name: "day/" + n + ".csv"})
			}
		})
	}
}

// put also archives them.
func (s *site) put(first, end int) {
	s.journal(first, end)
	rig.Must(s.t, s.Collect(s.t.Context()))
}

// ids returns those of the matching records, from every page.
func (s *site) ids(search admin.AuditSearch) (ids []string) {
	for more := true; more; {
		page, err := List(s.t.Context(), s.Parts, search)
		rig.Must(s.t, err)
		for _, r := range page.Records {
			ids = append(ids, r.ID)
		}
		search.After, more = page.Next, page.Next != ""
	}
	return ids
}

func (s *site) mustBeWhole(records int) {
	s.t.Helper()
	verdict, err := Verify(s.t.Context(), s.Parts)
	if err != nil || len(verdict.Faults) > 0 || verdict.Records != int64(records) {
		s.t.Fatalf("want %d records and no fault, got %+v, %v", records, verdict, err)
	}
}

func TestPagesHaveEachRecordOnceInBothDirections(t *testing.T) {
	s := loneSite(t)
	s.put(0, 1)
	s.put(1, 600)
	for _, limit := range []int{1, 7, audit.RunRecords, 1000} {
		rig.SameLines(t, s.ids(admin.AuditSearch{Limit: limit}), rig.Numbered("", 600))
		backward := s.ids(admin.AuditSearch{Limit: limit, NewestFirst: true})
		slices.Reverse(backward)
		rig.SameLines(t, backward, rig.Numbered("", 600))
	}
}

func TestTheIndexFindsRecordsInFullAndOpenVolumes(t *testing.T) {
	const records = volumeRecords + 1000
	s := loneSite(t)
	s.put(0, records)
	check := func() {
		t.Helper()
		for _, n := range []int{0, 255, 256, volumeRecords - 1, volumeRecords, records - 1} {
			id := fmt.Sprint(n)
			for _, search := range []admin.AuditSearch{{ID: id}, {Name: id + ".csv"}, {Name: "day/" + id + ".csv", NewestFirst: true}} {
				rig.SameLines(t, s.ids(search), []string{id})
			}
		}
		rig.SameLines(t, s.ids(admin.AuditSearch{Name: "night/7.csv"}), nil)
	}
	check()
	s.restart()
	check()
	s.update(func(tx *queue.Tx) { deleteIndex(tx.AuditNotes(), s.Archive.volumes[0]) }) // as damage would
	s.restart()
	check()
}

func TestACrashBeforeTheJournalIsClearedRepeatsNothing(t *testing.T) {
	s := loneSite(t)
	s.journal(0, 300)
	u, err := s.Units.Default()
	rig.Must(t, err)
	keys, runs, _, err := readJournal(u)
	rig.Must(t, err)
	rig.Must(t, s.Collect(t.Context()))
	s.update(func(tx *queue.Tx) {
		for i, key := range keys {
			queue.AuditJournalTable.Set(tx.AuditNotes(), key, runs[i])
		}
	})
	s.restart()
	s.put(300, 310)
	rig.SameLines(t, s.ids(admin.AuditSearch{}), rig.Numbered("", 310))
	s.mustBeWhole(310)
}

func (s *site) trim() (overflow string) {
	overflow, err := Retention{Parts: s.Parts, DataDir: s.dir}.Trim(s.t.Context())
	rig.Must(s.t, err)
	return overflow
}

func TestOldRecordsStayUntilTheManagingNodeHasThem(t *testing.T) {
	s := loneSite(t)
	s.network.Audit.Retain, s.network.ManagedFrom = -time.Second, "elsewhere" // so every record is old
	s.put(0, 10)
	s.put(10, 15)
	s.trim()
	s.mustBeWhole(15)
	s.update(func(tx *queue.Tx) {
		queue.AuditShippedTable.Set(tx.AuditNotes(), plan.DefaultUnit, audit.Shipped{Block: 1})
	})
	if overflow := s.trim(); overflow != "" {
		t.Errorf("age was taken for an overflow: %s", overflow)
	}
	s.restart()
	rig.SameLines(t, s.ids(admin.AuditSearch{}), rig.Numbered("", 15)[10:])
	s.mustBeWhole(5)
}

func TestAnOverflowDropsTheOldestAndSaysHowMany(t *testing.T) {
	s := loneSite(t)
	s.network.Audit.MaxBytes = 32 << 10
	s.put(0, 2000)
	overflow, kept := s.trim(), s.ids(admin.AuditSearch{})
	rig.SameLines(t, kept, rig.Numbered("", 2000)[2000-max(len(kept), 1):])
	rig.Mentions(t, overflow, fmt.Sprint("the oldest ", 2000-len(kept)))
	rig.Must(t, s.Collect(t.Context()))
	if found := s.ids(admin.AuditSearch{Event: "overflow"}); len(found) != 1 {
		t.Errorf("the overflow has %d records", len(found))
	}
	s.mustBeWhole(len(kept) + 1)
}

// shipment returns all that the site has, as its shipper would send it to a managing node that has nothing.
func (s *site) shipment() (shipment, delivery) {
	d, _, err := NewShipper(s.Parts, nil, nil).gather(s.t.Context(), audit.Source{Node: s.Self, Unit: plan.DefaultUnit}, audit.Shipped{})
	rig.Must(s.t, err)
	statement, err := s.sign(d.Statement)
	rig.Must(s.t, err)
	return shipment{Statement: statement, Runs: pack(d.runs)}, d
}

func TestTheManagingNodeTakesOnlyWhatANodeHasSignedForItself(t *testing.T) {
	path := filepath.Join(t.TempDir(), "network.yaml")
	const file = "{network: acme, topology: star, hub: hq, managed_from: hq, nodes: {hq: {listen: '127.0.0.1:1'}, shop: {}, other: {}}}"
	rig.Must(t, os.WriteFile(path, []byte(file), 0o600))
	loaded, err := config.Load(path)
	rig.Must(t, err)
	network := plan.Open(loaded)
	_, err = pki.Init(network, 1000*time.Hour)
	rig.Must(t, err)
	identity := func(name string) *pki.Identity {
		id, err := pki.Load(network, name)
		rig.Must(t, err)
		return id
	}
	hq, shop := newSite(t, network, "hq", identity("hq")), newSite(t, network, "shop", identity("shop"))
	shop.put(0, 3)
	genuine, d := shop.shipment()
	byOther, err := identity("other").Sign(audit.Purpose, genuine.Statement.Text)
	rig.Must(t, err)
	var rehashed audit.Run
	rehashed.Add(d.runs[0].Records[0])
	short := d.runs[0]
	short.Records = short.Records[1:]
	for cause, forged := range map[string]shipment{
		"other has signed for shop": {Statement: byOther, Runs: genuine.Runs},
		"no readable certificate":   {Statement: pki.Signed{Text: genuine.Statement.Text}, Runs: genuine.Runs},
		"not those that their node": {Statement: genuine.Statement, Runs: pack([]audit.Run{rehashed})},
		"do not match their hashes": {Statement: genuine.Statement, Runs: pack([]audit.Run{short})},
		"cannot be unpacked":        {Statement: genuine.Statement, Runs: []byte("\xff\xff\xff\xff\x07")},
		"statement cannot be read":  {Runs: genuine.Runs},
	} {
		if _, err := (receiver{hq.Parts}).take(t.Context(), forged); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
	for range 2 { // the second is a replay
		if head, err := (receiver{hq.Parts}).take(t.Context(), genuine); err != nil || head != d.To {
			t.Fatalf("got the head %v, %v", head, err)
		}
		hq.mustBeWhole(3)
	}
}
