package member

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// format1 was written by the first release with replicas. Every later one must read it.
const format1 = "testdata/format1"

var stored = State{
	Format: 1, ID: 1<<62 + 1, Term: 7, Vote: 5, Flushed: 900, Units: []string{"default", "bulk"},
	Roster: Roster{
		Index: 12, Term: 3, Group: 11, Replaces: 9, Store: 13, Starts: 4, Members: []Member{{5, "a", true}, {1<<62 + 1, "b", false}},
	},
	Copying: &Cursor{"bulk", []byte("s\x00\xff")}, CopiedAt: 880, ClockOffset: -1500, Damage: "why",
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openText(t *testing.T, content []byte) (*File, error) {
	path := filepath.Join(t.TempDir(), "member")
	must(t, os.WriteFile(path, content, 0o600))
	return Open(path)
}

func TestFormat1IsRead(t *testing.T) {
	f, err := Open(format1)
	must(t, err)
	if !reflect.DeepEqual(f.State(), stored) {
		t.Fatalf("it holds %+v, want %+v", f.State(), stored)
	}
}

func TestAnUpdateIsStored(t *testing.T) {
	path := filepath.Join(t.TempDir(), "member")
	f, err := Create(path, stored)
	must(t, err)
	must(t, f.Update(func(s *State) {
		s.Checkpointed(950, []string{"default"})
		s.Checkpointed(920, nil) // one that began earlier, and ended later
	}))
	f, err = Open(path)
	must(t, err)
	if s := f.State(); s.Flushed != 950 || len(s.Units) != 1 || s.Vote != stored.Vote {
		t.Fatalf("it holds %+v", s)
	}
}

func TestEveryFlipAndCutIsDamage(t *testing.T) {
	content, err := os.ReadFile(format1)
	must(t, err)
	for at := range content {
		flipped := slices.Clone(content)
		flipped[at] ^= 1 << (at % 8)
		for _, damaged := range [][]byte{flipped, content[:at]} {
			if _, err := openText(t, damaged); !errors.Is(err, ErrDamaged) {
				t.Fatalf("%q gives %v", damaged, err)
			}
		}
	}
}

func withChecksum(text []byte) []byte { return slices.Concat(text, []byte("\n"), checksumLine(text)) }

// Damage would have the replica erased.
func TestANewerFormatIsNotDamage(t *testing.T) {
	for _, text := range []string{`{"format":2}`, `{"format":2,"roster":"of another type"}`} {
		_, err := openText(t, withChecksum([]byte(text)))
		if _, newer := errors.AsType[*NewerError](err); !newer {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

func FuzzFile(f *testing.F) {
	content, err := os.ReadFile(format1)
	must(f, err)
	text, _, _ := bytes.Cut(content, []byte("\n"))
	f.Add(text)
	f.Fuzz(func(t *testing.T, text []byte) {
		file, err := openText(t, withChecksum(text))
		if err != nil {
			return
		}
		must(t, file.Update(func(*State) {}))
		again, err := Open(file.path)
		must(t, err)
		if a, b := file.State(), again.State(); a.ID != b.ID || a.Vote != b.Vote || !slices.Equal(a.Roster.Members, b.Roster.Members) {
			t.Fatalf("%+v was written, and %+v read", a, b)
		}
	})
}

func TestARosterFollowsItsChanges(t *testing.T) {
	a, b := Member{5, "a", true}, Member{7, "b", false}
	first := Roster{Members: []Member{a}}
	roster := first
	for i, c := range []struct {
		kind     pb.ConfChangeType
		of       Member
		want     []Member
		majority int
	}{
		{pb.ConfChangeAddLearnerNode, b, []Member{a, b}, 1},
		{pb.ConfChangeAddNode, b, []Member{a, {7, "b", true}}, 2},
		{pb.ConfChangeRemoveNode, a, []Member{{7, "b", true}}, 1},
	} {
		data, err := proto.Marshal(Change(c.kind, c.of))
		must(t, err)
		roster, _, err = roster.After(&pb.Entry{Index: new(uint64(i)), Data: data})
		must(t, err)
		if !slices.Equal(roster.Members, c.want) || roster.Majority() != c.majority || roster.Index != uint64(i) || first.Members[0] != a {
			t.Fatalf("after %s it is %+v", c.kind, roster)
		}
	}
}
