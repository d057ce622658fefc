package trail

import (
	"encoding/json"
	"flag"
	"os"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/test/rig"
)

var writeFixtures = flag.Bool("write-fixtures", false, "write the fixture if it is missing")

// fixturePath is never written again. A new format gets a new file beside it.
const fixturePath = "testdata/trail-2.json.s2"

// A fixture is every stored row of a small trail, and that trail as a shipment.
type fixture struct {
	Rows     []fixtureRow
	Shipment shipment
}

type fixtureRow struct{ Key, Value []byte }

var everyField = audit.Record{
	Event: audit.Landed, ID: "full", PutAt: 1_776_000_000_000, Origin: "shop", Queue: "sales@depot", Topic: "lists.prices", Name: "day/销售.csv",
	Kind: message.File, Size: 5, Hash: message.Hash{0xab}, User: "alice", Address: "127.0.0.1:1", Operation: "op", Outcome: "done", Detail: "why",
}

// The fixture has a start, three puts and everyField in a closed volume, two puts in the open one, and one in the journal.
func TestWriteFixture(t *testing.T) {
	if _, err := os.Stat(fixturePath); err == nil || !*writeFixtures {
		t.Skip("runs with -write-fixtures, if the fixture is missing")
	}
	s := loneSite(t)
	s.Started(true, false)
	s.put(0, 3)
	s.Record(everyField)
	s.put(3, 3)
	s.update(func(tx *queue.Tx) { s.Archive.open.store(tx.AuditNotes()) })
	s.restart()
	s.put(3, 5)
	var f fixture
	var d delivery
	f.Shipment, d = s.shipment()
	s.update(func(tx *queue.Tx) {
		queue.AuditShippedTable.Set(tx.AuditNotes(), plan.DefaultUnit, audit.Shipped{Head: d.To, Block: 3})
	})
	s.journal(5, 6)
	s.update(func(tx *queue.Tx) {
		for _, key := range tx.AuditNotes().Keys("", "", "", -1) {
			f.Rows = append(f.Rows, fixtureRow{[]byte(key), tx.AuditNotes().Get("", key)})
		}
	})
	text, err := json.Marshal(f)
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(fixturePath, s2.Encode(nil, text), 0o600))
}

func readFixture(t *testing.T) (f fixture) {
	packed, err := os.ReadFile(fixturePath)
	rig.Must(t, err)
	text, err := s2.Decode(nil, packed)
	rig.Must(t, err)
	rig.Must(t, json.Unmarshal(text, &f))
	return f
}

func TestTrailOfFormat2OpensAndGoesOn(t *testing.T) {
	s, f := loneSite(t), readFixture(t)
	s.update(func(tx *queue.Tx) {
		for _, row := range f.Rows {
			tx.AuditNotes().Set("", string(row.Key), row.Value, 0)
		}
	})
	s.restart()
	rig.Mentions(t, s.Started(false, false).Text, "not clean")
	s.put(6, 7)
	s.mustBeWhole(10)
	if len(s.Archive.volumes) != 1 {
		t.Fatal("the closed volume is not read, so its index is not tried")
	}
	rig.SameLines(t, s.ids(admin.AuditSearch{Event: "put"}), rig.Numbered("", 7))
	for _, search := range []admin.AuditSearch{{ID: "full"}, {Name: "销售.csv"}, {User: "alice"}, {Node: "hq", Event: "landed"}} {
		rig.SameLines(t, s.ids(search), []string{"full"})
	}
	rig.Must(t, s.Archive.Each(t.Context(), Query{ID: "full"}, func(e *Entry) bool {
		want := everyField
		want.Time = e.Time
		if e.Record != want || e.Number != 4 || e.Time.Year() != 2026 || e.Received.Before(e.Time) {
			t.Errorf("got %+v", e)
		}
		return true
	}))
	s.update(func(tx *queue.Tx) {
		if at, _ := queue.AuditShippedTable.Get(tx.AuditNotes(), plan.DefaultUnit); at.Head.Next != 7 || at.Block != 3 {
			t.Errorf("it is shipped up to %+v", at)
		}
	})
}

func TestShipmentOfVersion1IsRead(t *testing.T) {
	sent := readFixture(t).Shipment
	in := binenc.NewReader(sent.Statement.Text)
	statement := audit.ReadStatement(&in)
	runs, err := unpack(sent.Runs, statement)
	if err != nil || len(runs) != 3 || statement.Node != "hq" || statement.To.Next != 7 {
		t.Errorf("got %d runs for %+v: %v", len(runs), statement, err)
	}
}
