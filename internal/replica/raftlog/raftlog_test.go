package raftlog

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/postroad-mq/postroad/internal/replica/member"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func entry(index, term uint64, data string) *pb.Entry {
	return &pb.Entry{Index: &index, Term: &term, Data: []byte(data)}
}

// kept is what write leaves in a log.
var kept = []*pb.Entry{
	entry(11, 2, "\x01first"),
	{Index: new(uint64(12)), Term: new(uint64(3)), Type: pb.EntryConfChange.Enum(), Data: []byte("\x10\x03\x18\x07\x22\x01b")},
	entry(13, 3, "\x01last"),
}

func write(t *testing.T, dir string) *Log {
	l, err := Open(dir)
	must(t, err)
	must(t, l.Restart(10, 1))
	must(t, l.Append([]*pb.Entry{kept[0], entry(12, 2, "\x01lost"), entry(13, 2, "\x01lost"), entry(14, 2, "\x01lost")}))
	must(t, l.Append(kept[1:]))
	return l
}

func mustHoldKept(t *testing.T, l *Log) {
	t.Helper()
	defer l.Close()
	got, err := l.Entries(l.First(), l.Last()+1, 1<<20)
	must(t, err)
	if !slices.EqualFunc(got, kept, func(a, b *pb.Entry) bool { return proto.Equal(a, b) }) {
		t.Errorf("it holds %v, want %v", got, kept)
	}
	if term, err := l.Term(10); term != 1 {
		t.Errorf("the entry before the first has the term %d: %v", term, err)
	}
	if _, err := l.Entry(9); !errors.Is(err, raft.ErrCompacted) {
		t.Errorf("an entry before the log gives %v", err)
	}
}

func resume(t *testing.T, dir string) (*Log, error) {
	l, err := Open(dir)
	must(t, err)
	return l, l.Resume(10)
}

func TestALaterTermReplacesEntries(t *testing.T) {
	dir := t.TempDir()
	mustHoldKept(t, write(t, dir))
	l, err := resume(t, dir)
	must(t, err)
	mustHoldKept(t, l)
}

// The first release with replicas made this folder with write.
func TestFormat1IsRead(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	l, err := resume(t, dir)
	must(t, err)
	mustHoldKept(t, l)
	roster, _, err := member.Roster{}.After(kept[1])
	if err != nil || !slices.Equal(roster.Members, []member.Member{{ID: 7, Name: "b"}}) {
		t.Errorf("its change of members gives %+v: %v", roster, err)
	}
}

func TestALogThatIsCutShortIsDamaged(t *testing.T) {
	dir := t.TempDir()
	must(t, write(t, dir).Close())
	paths, err := filepath.Glob(filepath.Join(dir, "0*"))
	must(t, err)
	must(t, os.Truncate(paths[0], 100))
	l, err := resume(t, dir)
	if !errors.Is(err, member.ErrDamaged) {
		t.Errorf("it resumes at entry %d with %v", l.Last(), err)
	}
	must(t, l.Close())
}
