package data

import (
	"bytes"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
)

var (
	hash  = strings.Repeat("#", hashBytes)
	body  = Body{"bulk", message.Hash([]byte(hash))}
	batch = kv.Batch{Freed: 300, Changes: []kv.Change{{Key: "b" + hash, Stored: []byte("claim")}, {Key: "gone"}}}
	// format1 is that batch as the first release with replicas stores and sends it.
	format1 = "\x01" + "\x04bulk" + "\x01" + hash + "\xd8\x04" + "\x21b" + hash + "\x05claim" + "\x04gone\x00"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEntriesKeepFormat1(t *testing.T) {
	if got := Encode("bulk", batch); string(got) != format1 {
		t.Errorf("it is written as %q, want %q", got, format1)
	}
	unit, got, err := decode([]byte(format1))
	must(t, err)
	if bodies := BodiesOf(&pb.Entry{Data: []byte(format1)}); unit != "bulk" || !reflect.DeepEqual(got, batch) || !slices.Equal(bodies, []Body{body}) {
		t.Errorf("it is read as %+v of %s, with %v", got, unit, bodies)
	}
}

func FuzzEntry(f *testing.F) {
	f.Add([]byte(format1))
	f.Add([]byte("\x01\x01u\xff\xff\xff\xff\x0f"))
	f.Fuzz(func(t *testing.T, entry []byte) {
		unit, b, err := decode(entry)
		if err != nil {
			return
		}
		unitAgain, again, err := decode(Encode(unit, b))
		if err != nil || unitAgain != unit || !reflect.DeepEqual(again, b) {
			t.Fatalf("%+v of %q comes back as %+v of %q: %v", b, unit, again, unitAgain, err)
		}
	})
}

func open(t *testing.T, dir string, applied uint64) *Data {
	d := New(Options{
		Dir: &datadir.Dir{Path: dir}, Applied: applied, Log: slog.New(slog.DiscardHandler),
		Copies: func(string) spool.Copies { return nil }, Damaged: func(text string) { t.Error(text) },
	})
	must(t, d.OpenStored())
	return d
}

func entry(index uint64, changes ...kv.Change) *pb.Entry {
	return &pb.Entry{Index: &index, Data: Encode(body.Unit, kv.Batch{Changes: changes})}
}

func TestABodyIsNeededFromItsEntryUntilItsRemoval(t *testing.T) {
	d := open(t, t.TempDir(), 0)
	defer d.Close()
	u, err := d.Unit(body.Unit)
	must(t, err)
	claim := kv.Set(body.key(), []byte{1})
	for i, step := range []struct {
		held, applied *pb.Entry
		needed        bool
	}{
		{entry(2, claim), entry(1), true},
		{entry(2), entry(2), false}, // another leader's entry has taken its place
		{entry(3, claim), entry(3, claim), true},
		{entry(4), entry(4, kv.Change{Key: body.key()}), false},
	} {
		d.Hold(step.held)
		must(t, d.Apply(step.applied))
		if u.Needs(body.Hash) != step.needed {
			t.Fatalf("after step %d, whether it is needed is not %t", i, step.needed)
		}
	}
}

func TestAStartPassesOverWhatIsStoredAlready(t *testing.T) {
	dir, entries := t.TempDir(), []*pb.Entry{entry(1, kv.Set("k", []byte("old"))), entry(2, kv.Set("k", []byte("new")))}
	for _, applied := range [][]*pb.Entry{entries, entries[:1]} {
		d := open(t, dir, 0)
		for _, e := range applied {
			must(t, d.Apply(e))
		}
		value, err := d.Find(body.Unit).Engine.Get("k")
		must(t, err)
		must(t, d.Close())
		if !bytes.Equal(value, []byte("new")) {
			t.Fatalf("after %d entries the key holds %q", len(applied), value)
		}
	}
}
