//go:build linux

package folders

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/test/rig"
)

const plainOutbox = "queues: {q: {outbox: {dir: out, settle: 0}}}"

func TestOutboxSendsOnlyFinishedFiles(t *testing.T) {
	s := newSite(t, plainOutbox)
	left := files{"video.mp4": "", "video.x7Qz.mp4.part": "x", "image.iso": "x", "image.iso.aria2": "x"}
	for _, name := range []string{".hidden", "b.tmp", "B.TMP", ".git/config", "a.crdownload", "~$plan.xlsx", "c.filepart", "lost+found/1"} {
		left[name] = "x"
	}
	for name, content := range left {
		s.drop("out/"+name, content, 0)
	}
	s.drop("out/a", "1", 1)
	s.drop("out/sub/empty", "", 2)
	rig.Must(t, os.Link(s.path("out/a"), s.path("out/hard")))
	rig.Must(t, os.Symlink(s.path("out/.hidden"), s.path("out/link")))
	writer, err := os.Create(s.path("out/export.csv"))
	rig.Must(t, err)
	defer writer.Close()
	fmt.Fprint(writer, "half")
	s.drop("out/newest", "2", 1e9)
	s.Start()
	s.wantQueued("q", "a", "hard", "sub/empty", "newest")

	fmt.Fprint(writer, " and half")
	rig.Must(t, writer.Close())
	s.await("out", left)
	s.Run("get", "q", "--all", "--out", "got", "--path", "{origin}/{name}")
	s.await("got/hq", files{"a": "1", "hard": "1", "sub/empty": "", "newest": "2", "export.csv": "half and half"})
	s.awaitProblems()
}

func TestOutboxLosesNoByteOfAWriterThatItCannotSee(t *testing.T) {
	s := newSite(t, plainOutbox)
	s.bindByPermissions(rig.Binary)
	s.write("out/export.csv", "half")
	writer, err := os.OpenFile(s.path("out/export.csv"), os.O_WRONLY|os.O_APPEND, 0)
	rig.Must(t, err)
	defer writer.Close()
	if writer.Chown(12345, 12345) != nil {
		t.Skip("needs: root")
	}
	s.Start()
	s.await("out", nil)
	fmt.Fprint(writer, " and half")
	s.AwaitDepth("q", 2)
	s.Run("get", "q", "--all", "--out", "got")
	s.await("got", files{"export.csv": "half", "export.1.csv": "half and half"})
}

func TestOutboxWaitsForSettleOrMarker(t *testing.T) {
	s := newSite(t, "queues: {slow: {outbox: {dir: slow, settle: 1h}}, q: {outbox: {dir: out, settle: 1h, ready_suffix: .ok}}}")
	for _, name := range []string{"slow/a", "out/a", "out/a.ok", "out/b", "out/c.ok"} {
		s.drop(name, "x", 0)
	}
	s.Start()
	s.await("out", files{"b": "x", "c.ok": "x"})
	s.drop("out/b.ok", "", 0)
	s.await("out", files{"c.ok": "x"})
	s.wantQueued("q", "a", "b")
	s.wantQueued("slow")
}

func TestOutboxSendsEachDrop(t *testing.T) {
	s := newSite(t, "queues: {q: {outbox: {dir: out, settle: 0, archive: out/sent}}}")
	s.Start()
	s.drop("out/sub/a", "1", 0)
	s.await("out", files{"sent/sub/a": "1"})
	s.drop("out/sub/a", "1", 0)
	s.await("out", files{"sent/sub/a": "1", "sent/sub/a.1": "1"})
	s.drop("out/b", "2", 0) // Once this has gone, the outbox is done with the others.
	s.AwaitDepth("q", 3)
	s.rename("out/sent/sub/a", "out/sub/a")
	s.wantQueued("q", "sub/a", "sub/a", "b", "sub/a")
}

// written returns the bytes that the node has passed to write calls.
func (s site) written() (bytes int64) {
	stats, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", s.PID()))
	if err != nil {
		s.t.Skip("needs: I/O accounting")
	}
	_, rest, _ := strings.Cut(string(stats), "wchar:")
	_, err = fmt.Sscan(rest, &bytes)
	rig.Must(s.t, err)
	return bytes
}

func TestOutboxWaitsBehindAFullQueue(t *testing.T) {
	s := newSite(t, "queues: {q: {max_bytes: 3MiB, outbox: {dir: out, settle: 0}}}")
	s.bindByPermissions(rig.Binary)
	for i, name := range []string{"secret", "huge", "first", "second", "small"} {
		s.drop("out/"+name, strings.Repeat("x", []int{1, 4 << 20, 2 << 20, 2<<20 + 1, 1}[i]), i)
	}
	s.chmod("out/secret", 0)
	rig.Must(t, os.Mkdir(s.path("out/closed"), 0))
	rig.Must(t, os.Mkdir(s.path("out/lost+found"), 0))
	s.Start()
	s.awaitProblems(`starting with "second"`, `"secret"`, `"huge"`, `look at "closed" in`)
	s.wantQueued("q", "first")
	if n := s.written(); n > 4<<20 {
		t.Errorf("the node has written %d bytes, and has taken only the first file", n)
	}
	s.chmod("out/second", 0o664) // It keeps its place.
	s.Run("get", "q", "--out", "got")
	s.wantQueued("q", "second", "small")
}

func TestOutboxSendsOnceWhatItCannotRemove(t *testing.T) {
	for _, earlier := range []bool{false, true} {
		t.Run(fmt.Sprint("earlier release ", earlier), func(t *testing.T) {
			keys := "dedup_window: 1ms, " + plainOutbox
			if earlier {
				keys = plainOutbox
			}
			s := newSite(t, keys)
			for i, name := range []string{"a", "b", "c"} {
				s.drop("out/"+name, "old", i)
			}
			s.chmod("out", 0o555)
			if earlier {
				s.bindByPermissions(rig.EarlierRelease(t))
				s.Start()
				s.awaitProblems("cannot be removed")
				s.Kill()
			}
			s.bindByPermissions(rig.Binary)
			s.Start()
			s.awaitProblems(`"a", "b", "c"`, "cannot be removed")
			s.Kill()
			s.chmod("out", 0o755)
			s.chmod("out/a", 0o664)
			s.rename("out/b", "out/renamed")
			s.write("out/c", "new") // in place, with its size and time as they were
			rig.Must(t, os.Chtimes(s.path("out/c"), time.Time{}, time.Unix(1e9+2, 0)))
			s.Start()
			s.await("out", nil)
			s.wantQueued("q", "a", "b", "c", "c")
		})
	}
}

func TestOutboxFinishesARemovalThatAKillCut(t *testing.T) {
	s := newSite(t, "queues: {q: {outbox: {dir: out, ready_suffix: .ok}}}")
	for _, name := range []string{"out/a", "out/b"} {
		s.write(name, name+" was sent")
		info, err := os.Stat(s.path(name))
		rig.Must(t, err)
		token := folder.VersionOf(info).Token()
		s.write("out/.postroad-ready-"+token+".part", "")
		if name == "out/b" {
			s.rename(name, "out/.postroad-sent-"+token+".part")
		}
	}
	s.write("out/.postroad-sent-0123.part", "took the name of a sent file")
	s.Start()
	s.await("out", files{"recovered": "took the name of a sent file"})
	s.wantQueued("q")
}

func TestNestedFolders(t *testing.T) {
	s := newSite(t, `queues: {outer: {outbox: {dir: out, settle: 0}}, inner: {outbox: {dir: out/inner, settle: 1h}},
    linked: {outbox: {dir: link, settle: 1h}}, feed: {inbox: out/fed}}`)
	waiting := files{"inner/a": "1", "real/b": "2"}
	for name, content := range waiting {
		s.drop("out/"+name, content, 0)
	}
	rig.Must(t, os.Symlink("out/real", s.path("link")))
	s.Start()
	s.Run("put", "feed", "3", "--name", "c")
	s.wantQueued("outer", "fed/c")
	s.await("out", waiting)
}

func TestOutboxWaitsWhereALinkHidesAnOverlap(t *testing.T) {
	s := newSite(t, `queues: {loop: {inbox: in, outbox: {dir: to-in, settle: 0}}, home: {outbox: {dir: to-home, settle: 0}},
    around: {inbox: to-inner, outbox: {dir: out, settle: 0}}}`)
	s.drop("in/a", "1", 0)
	s.drop("out/inner/b", "2", 0)
	s.drop("out/c", "3", 1)
	for link, target := range map[string]string{"to-in": "in", "to-home": ".", "to-inner": "out/inner"} {
		rig.Must(t, os.Symlink(target, s.path(link)))
	}
	s.Start()
	s.awaitProblems("to-in: it is the same folder as", "to-home: it is the same folder as")
	s.await("out", files{"inner/b": "2", "inner/c": "3"})
	s.await("in", files{"a": "1"})
	s.wantQueued("home")
}

func TestOutboxPublishesWithReceipts(t *testing.T) {
	s := newSite(t, "queues: {proof: {}, lists: {inbox: in}}, subscriptions: [{topic: lists.*, to: lists}]",
		"topics: [{match: lists.*, outbox: {node: hq, dir: out, topic: lists.prices, settle: 0, receipt: proof}}]")
	s.Start()
	sent := files{"empty.csv": "", "prices.csv": strings.Repeat("tea,3\n", 100_000)}
	for name, content := range sent {
		s.drop("out/"+name, content, 0)
	}
	s.await("in", sent)
	s.await("out", nil)
	s.AwaitDepth("proof", 4)
}
