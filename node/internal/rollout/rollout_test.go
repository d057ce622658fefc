package rollout

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
)

func parse(t *testing.T, path, text string) *plan.Network {
	t.Helper()
	loaded, err := config.Parse(path, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return plan.Open(loaded)
}

func TestWhatASiteAllows(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs: symbolic links")
	}
	root := t.TempDir()
	path := filepath.Join(root, "etc", "network.yaml")
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(root, filepath.Join(root, "etc", "link")); err != nil {
		t.Fatal(err)
	}
	file := func(queue string) string {
		return fmt.Sprintf("network: n\nmanaged_from: a\ndata: ../var\nnodes: {a: {queues: {q: %s}}}", queue)
	}
	own := parse(t, path, file("{inbox: {dir: ../named, exec: [sh, own.sh]}}"))
	site := Site{dirs: []string{filepath.Join(root, "srv")}, execDirs: []string{filepath.Join(root, "srv", "bin"), filepath.Join(root, "named")}}
	for queue, want := range map[string]string{
		"{inbox: in, outbox: {dir: ../var/out, archive: ../srv/sent}}": "",
		"{inbox: {dir: ../named, exec: [sh, own.sh]}}":                 "",
		"{inbox: {dir: in, exec: [../srv/bin/load, any]}}":             "",
		"{inbox: ../elsewhere}":                                        "--allow-dir",
		"{inbox: link/elsewhere}":                                      "--allow-dir",
		"{outbox: ../named}":                                           "--allow-dir",
		"{outbox: {dir: out, archive: ../elsewhere}}":                  "--allow-dir",
		"{inbox: {dir: in, exec: [sh, other.sh]}}":                     "--allow-exec",
		"{inbox: {dir: in, exec: [./load]}}":                           "--allow-exec",
		"{inbox: {dir: ../named, exec: [../named/load]}}":              "overlaps",
		"{inbox: ../srv}":                                              "overlaps",
		"{inbox: ../srv/bin/more}":                                     "overlaps",
		"{inbox: .}":                                                   "overlaps",
		"{inbox: pki/more}":                                            "overlaps",
		"{inbox: ../var/a/units}":                                      "overlaps",
		"{inbox: in, unknown_key: 1}":                                  "upgrade",
	} {
		_, err := site.read(own, "a", revision.File{Serial: 1, Text: []byte(file(queue))})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", queue, err, want)
		}
	}
}

func TestRevocationsAndRemovedLoginsSurviveARollback(t *testing.T) {
	earlier := &plan.Network{ManagedFrom: "hq", Revoked: []string{"1"}, Users: []*plan.User{
		{Name: "gone", PasswordHash: "a", Nodes: []string{"*"}, Admin: true}, {Name: "kept", PasswordHash: "old", Nodes: []string{"*"}},
	}}
	newest := &revision.Signed{Revision: revision.Revision{
		Revoked: []string{"2"}, Members: []revision.Member{{Name: "shop"}},
		Files: []revision.File{{Serial: 2, Logins: []revision.Login{{Name: "kept", PasswordHash: "new"}}}},
	}}
	got := withCredentials(earlier, "shop", newest, revision.Progress{Handled: 2, Failure: revision.RolledBack})
	if gone := got.User("gone"); gone.Admin || got.MatchNode(gone.Nodes, "shop") || got.User("kept").PasswordHash != "new" {
		t.Errorf("the users are %+v and %+v", gone, got.User("kept"))
	}
	if !slices.Equal(got.Revoked, []string{"1", "2"}) || !earlier.Users[0].Admin {
		t.Errorf("revoked: %v; the earlier file's user: %+v", got.Revoked, earlier.Users[0])
	}
}

func FuzzPieces(f *testing.F) {
	f.Add(piece{packing{1, true, 3}, []byte("abc")}.encode(), []byte{1})
	f.Add(piece{packing{1, false, pieceBytes + 1}, make([]byte, pieceBytes)}.encode(), piece{packing{1, false, pieceBytes + 1}, []byte{0}}.encode())
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var p partial
		for _, reply := range [][]byte{first, second} {
			if err := p.add(reply); (err != nil) != (p.data == nil) || len(p.data) > p.of.size || p.of.size > revision.MaxPackedBytes {
				t.Fatalf("it holds %d of %d bytes after %v", len(p.data), p.of.size, err)
			}
		}
	})
}

func TestNodesShareOnlyTheSamePushedFile(t *testing.T) {
	var p parser
	dir := t.TempDir()
	read := func(name string, serial uint64, queue string) *plan.Network {
		network, err := p.parse(filepath.Join(dir, name), revision.File{Serial: serial, Text: []byte("network: n\nnodes: {a: {queues: {" + queue + ": {}}}}")})
		if err != nil {
			t.Fatal(err)
		}
		return network
	}
	first := read("a.yaml", 1, "q")
	if read("a.yaml", 1, "q") != first {
		t.Error("the same file was parsed twice")
	}
	if got := read("a.yaml", 2, "q"); got.Revision != 2 || first.Revision != 1 {
		t.Errorf("the revisions are %d and %d", first.Revision, got.Revision)
	}
	if got := read("b.yaml", 2, "q"); filepath.Base(got.File) != "b.yaml" {
		t.Errorf("the file lies at %s", got.File)
	}
	if got := read("b.yaml", 2, "other"); got.Digest == first.Digest {
		t.Error("another text gave the same network")
	}
}
