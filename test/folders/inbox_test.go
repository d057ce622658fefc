//go:build linux

package folders

import (
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/test/rig"
)

func (s site) put(name, body string, flags ...string) {
	s.t.Helper()
	s.Run(append([]string{"put", "q", body, "--name", name}, flags...)...)
}

func (s site) deadReasons(want int) (reasons string) {
	s.t.Helper()
	s.AwaitDepth("sys.dead", want)
	for _, v := range rig.Views(s.t, s.Node, "get", "sys.dead", "--all", "--peek") {
		reasons += v.Dead.Reason + "\n"
	}
	return reasons
}

func TestInboxNamesEveryKind(t *testing.T) {
	s := newSite(t, `queues: {q: {inbox: {dir: in, path: "{origin}/{name}", file_mode: "0460"}}}`)
	s.bindByPermissions(rig.Binary)
	s.Start()
	large := strings.Repeat("x", 300<<10)
	for _, content := range []string{"inline", large} {
		s.write("source/sub/{id}.txt", content)
		s.Run("put", "q", "--file", "source")
	}
	s.put("named", "bytes")
	s.Run("put", "q", "no name", "--id", "id/3")
	s.script("batch/a/run", "")
	s.Run("put", "q", "--file", "batch", "--group")
	s.await("in/hq", files{
		"sub/{id}.txt": "inline", "sub/{id}.1.txt": large, "named": "bytes", "id_3": "no name", "batch/a/run": "#!/bin/sh\n\n",
	})
	for name, want := range map[string]fs.FileMode{"": 0o770, "hq/sub": 0o770, "hq/batch/a": 0o770, "hq/named": 0o460, "hq/batch/a/run": 0o570} {
		if info, err := os.Stat(s.path("in/" + name)); err != nil || info.Mode().Perm() != want {
			t.Errorf("in/%s: %v, %v; want the mode %v", name, info, err, want)
		}
	}
}

func TestInboxRejectsOnlyWhatCanNeverLand(t *testing.T) {
	s := newSite(t, "queues: {q: {retries: 0, ack_timeout: 200ms, inbox: in}}")
	s.bindByPermissions(rig.Binary)
	s.write("in/file", "in the way")
	rig.Must(t, os.Mkdir(s.path("in/closed"), 0o555))
	s.Start()
	s.Run("queue", "pause", "q")
	s.write("flipped", strings.Repeat("x", 300<<10))
	s.Run("put", "q", "--file", "flipped")
	rig.Must(t, filepath.WalkDir(s.DataDir(), func(path string, entry fs.DirEntry, err error) error {
		if info, err := os.Stat(path); err == nil && info.Size() == 300<<10 {
			return os.WriteFile(path, make([]byte, 300<<10), 0o600)
		}
		return nil
	}))
	for i, name := range []string{"closed/a", "file/a", "../out", strings.Repeat("x", 256), "closed/a", "open/a"} {
		s.put(name, fmt.Sprint(i))
	}
	s.Run("queue", "resume", "q")
	s.await("in", files{"file": "in the way", "open/a": "5"})
	s.awaitProblems("permission denied", `"file" is not a folder`)
	s.AwaitDepth("q", 3)
	rig.Restart(s.Node)
	s.chmod("in/closed", 0o755)
	rig.Must(t, os.Remove(s.path("in/file")))
	s.await("in", files{"closed/a": "0", "closed/a.1": "4", "file/a": "1", "open/a": "5"})
	rig.Mentions(t, s.deadReasons(2), "too long", "not a plain relative path")
}

func TestInboxTakesOverTheJournalOfTheEarlierRelease(t *testing.T) {
	s := newSite(t, "queues: {q: {inbox: in, audit: true}}")
	s.Start()
	s.Run("queue", "pause", "q")
	digest := func(text string) string {
		sum := blake3.Sum256([]byte(text))
		return hex.EncodeToString(sum[:16])
	}
	for _, name := range []string{"landed and taken", "not yet renamed", "not yet written"} {
		s.put(name, "whole")
	}
	owner, entries := digest("q@hq")[:12], []string{}
	for i, v := range rig.Views(t, s.Node, "get", "q", "-n", "2", "--peek") {
		key := digest(fmt.Sprintf("%q %q %d %q %d %064d", v.Origin, v.ID, v.PutAt.UnixMilli(), "", v.Size, 0))
		part := s.path(fmt.Sprintf("in/.postroad-%s-%d.part", owner, i))
		entries = append(entries, fmt.Sprintf(`%q:{"part":%q,"at":%q}`, key, part, time.Now().Format(time.RFC3339)))
	}
	s.Kill()
	s.write("data/hq/state/inboxes/inbox-"+owner+".json", "{"+strings.Join(entries, ",")+"}\n")
	for _, token := range []string{owner + "-1", owner + "-torn", "other"} {
		s.write("in/.postroad-"+token+".part", "")
	}
	s.Start()
	s.await("in", files{".postroad-other.part": ""})
	rig.Restart(s.Node)
	s.Run("queue", "resume", "q")
	s.AwaitDepth("q", 0)
	s.await("in", files{"not yet renamed": "whole", "not yet written": "whole", ".postroad-other.part": ""})
	rig.Until(t, func() error {
		if out := s.Run("audit", "ls", "--event", "landed").Out; !strings.Contains(out, "landed and taken") {
			return fmt.Errorf("the file that landed before the kill is not recorded so: %s", out)
		}
		return nil
	})
}

func TestInboxReplacesOnlyWithANewerPut(t *testing.T) {
	s := newSite(t, "queues: {q: {inbox: {dir: in, on_conflict: replace}}}")
	s.write("in/prices", "by hand")
	s.Start()
	s.Run("queue", "pause", "q")
	s.put("prices", "1", "--priority", "1")
	s.put("prices", "2")
	s.put("prices", "3")
	s.put("stock", "1", "--delay", "2s")
	s.put("stock", "2")
	s.Run("queue", "resume", "q")
	s.await("in", files{"prices": "3", "stock": "2"})
	rig.Restart(s.Node)
	s.AwaitDepth("q", 0)
	s.await("in", files{"prices": "3", "stock": "2"})
}

func TestInboxRunsACommand(t *testing.T) {
	s := newSite(t, `queues: {q: {retries: 1, retry_delay: 10ms, inbox: {dir: in, exec: [./load.sh, "a b"]}},
    slow: {retries: 0, inbox: {dir: slow, exec: [sh, -c, "sleep 600; true"], exec_timeout: 50ms}}}`)
	s.Start()
	s.put("$(good)", "good")
	s.awaitProblems("its command cannot start")
	s.script("new.sh", `body=$(cat)
echo "$1|$POSTROAD_FILE_NAME|$POSTROAD_ATTEMPTS|$POSTROAD_GROUP_INDEX" >>log/runs
[ "$body" != bad ] || [ -e mended ] || { seq 1000; printf 'no such \033column\n' >&2; exit 3; }
rm "$POSTROAD_FILE"`)
	s.write("log/runs", "")
	s.rename("new.sh", "load.sh")
	s.put("bad", "bad")
	rig.Mentions(t, s.deadReasons(1), "attempt 2 of 2", "load.sh failed with exit status 3", "999 1000 no such column")
	s.await("in", files{"bad": "bad"})
	s.write("mended", "")
	s.Run("queue", "redrive", "sys.dead")
	s.write("batch/1", "")
	s.write("batch/2", "")
	s.Run("put", "q", "--file", "batch", "--group")
	s.await("log", files{"runs": "a b|$(good)|1|\na b|bad|1|\na b|bad|2|\na b|bad|1|\na b|1|1|1\na b|2|1|2\n"})
	s.await("in", nil)

	s.Run("put", "slow", "x")
	rig.Mentions(t, s.deadReasons(1), "stopped at its exec_timeout of 50ms")
}

func TestInboxCommandEndsWithAKilledNode(t *testing.T) {
	s := newSite(t, `queues: {q: {inbox: {dir: in, exec: [sh, -c, "exec 3>>lock; flock 3; touch log/running; exec sleep 120"]}}}`)
	rig.Needs(t, "flock", "flock", "--version")
	rig.Must(t, os.Mkdir(s.path("log"), 0o777))
	s.Start()
	s.put("a", "1")
	s.await("log", files{"running": ""})
	s.Kill()
	lock, err := os.Open(s.path("lock"))
	rig.Must(t, err)
	defer lock.Close()
	rig.Until(t, func() error { return syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) })
}

func TestFoldersWaitForTheirDisk(t *testing.T) {
	s := newSite(t, "queues: {q: {inbox: disk/in}, sent: {outbox: {dir: out, settle: 0, archive: disk/sent}}}")
	rig.Must(t, os.Mkdir(s.path("disk"), 0o777))
	mount := func() error { return syscall.Mount("tmpfs", s.path("disk"), "tmpfs", 0, "") }
	unmount := func() { rig.Must(t, syscall.Unmount(s.path("disk"), syscall.MNT_DETACH)) }
	if mount() != nil {
		t.Skip("needs: root")
	}
	s.Start()
	s.put("a", "1")
	s.drop("out/a", "1", 0)
	s.await("disk", files{"in/a": "1", "sent/a": "1"})
	s.AwaitDepth("q", 0)
	s.await("out", nil)
	s.Kill()
	unmount()
	s.drop("out/b", "2", 0)
	s.Start()
	s.put("b", "2")
	s.awaitProblems("in: its disk is no longer mounted", "sent: its disk is no longer mounted")
	if entries, err := os.ReadDir(s.path("disk")); err != nil || len(entries) > 0 {
		t.Errorf("the bare mount point holds %v: %v", entries, err)
	}
	rig.Must(t, mount())
	s.await("disk", files{"in/b": "2", "sent/b": "2"})
	s.AwaitDepth("q", 0)
	s.await("out", nil)
	s.Kill()
	unmount()
	s.write("disk/in/.postroad-moved", "")
	s.Start()
	s.put("c", "3")
	s.await("disk", files{"in/c": "3"})
}

func TestInboxWaitsForRoom(t *testing.T) {
	s := newSite(t, "queues: {q: {retries: 0, inbox: in}}")
	rig.Must(t, os.Mkdir(s.path("in"), 0o777))
	if syscall.Mount("tmpfs", s.path("in"), "tmpfs", 0, "size=1m") != nil {
		t.Skip("needs: root")
	}
	t.Cleanup(func() { rig.Must(t, syscall.Unmount(s.path("in"), syscall.MNT_DETACH)) })
	s.write("in/filler", strings.Repeat("x", 1<<20))
	s.Start()
	s.put("small", "1")
	s.awaitProblems("no space left")
	large := strings.Repeat("x", 2<<20)
	s.write("large", large)
	s.Run("put", "q", "--file", "large")
	s.put("behind", "2")
	rig.Must(t, os.Remove(s.path("in/filler")))
	s.await("in", files{"small": "1", "behind": "2"})
	s.awaitProblems("too little room for 2")
	rig.Must(t, syscall.Mount("", s.path("in"), "", syscall.MS_REMOUNT, "size=4m"))
	s.await("in", files{"small": "1", "behind": "2", "large": large})
	s.awaitProblems()
}
