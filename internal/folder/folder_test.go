package folder

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/postroad-mq/postroad/internal/disktest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) (*Folder, string) {
	dir := t.TempDir()
	f, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f, dir
}

func land(t *testing.T, f *Folder, name, content string, attrs Attributes) (string, error) {
	part := f.Part("test")
	must(t, part.Write(t.Context(), 0, strings.NewReader(content), attrs))
	must(t, f.Flush(part))
	placed, err := part.Place(name)
	must(t, errors.Join(f.Sync(), part.Discard()))
	return placed, err
}

func wantContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q, %v; want %q", path, got, err, want)
	}
}

func TestKeepsAttributes(t *testing.T) {
	f, dir := open(t)
	when := time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)
	_, err := land(t, f, "a/b/empty", "", Attributes{ModTime: when, Executable: true})
	must(t, err)
	info, err := os.Stat(filepath.Join(dir, "a/b/empty"))
	must(t, err)
	if info.Size() != 0 || !info.ModTime().Equal(when) || info.Mode()&0o100 == 0 && runtime.GOOS != "windows" {
		t.Errorf("size %d, time %v, mode %v", info.Size(), info.ModTime(), info.Mode())
	}
}

func TestNeverOverwrites(t *testing.T) {
	f, dir := open(t)
	for _, name := range []string{"a.txt", "b.tar.gz", ".c", strings.Repeat("x", 255), strings.Repeat("文", 85)} {
		var placed []string
		for n := range 12 {
			got, err := land(t, f, name, strconv.Itoa(n), Attributes{})
			must(t, err)
			placed = append(placed, got)
		}
		for n, got := range placed {
			wantContent(t, filepath.Join(dir, got), strconv.Itoa(n))
			if n == 0 && got != name || !utf8.ValidString(got) {
				t.Errorf("%q landed as %q", name, got)
			}
		}
	}
	for _, name := range []string{"a.11.txt", "b.11.tar.gz", ".c.11"} {
		wantContent(t, filepath.Join(dir, name), "11")
	}
}

func TestRefusesNamesThatCannotLand(t *testing.T) {
	f, dir := open(t)
	must(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o666))
	for name, want := range map[string]error{
		"": ErrName, "../x": ErrName, filepath.Join(t.TempDir(), "x"): ErrName, strings.Repeat("x", 256): ErrName, PartName("x"): ErrName,
		strings.Repeat("x", 256) + "/x": ErrName, "file/x": ErrInTheWay,
	} {
		if placed, err := land(t, f, name, "content", Attributes{}); !errors.Is(err, want) {
			t.Errorf("%q: landed as %q, %v", name, placed, err)
		}
	}
}

func TestFollowsNoLinkOut(t *testing.T) {
	disktest.SkipOnWindows(t, "making a link takes a privilege")
	f, dir := open(t)
	outside := t.TempDir()
	must(t, os.Symlink(outside, filepath.Join(dir, "link")))
	must(t, os.Symlink(filepath.Join(outside, "target"), filepath.Join(dir, "dangling")))
	for _, name := range []string{"link/x", "link/sub/x", "dangling/x"} {
		if placed, err := land(t, f, name, "content", Attributes{}); !errors.Is(err, ErrInTheWay) {
			t.Errorf("%q: landed as %q, %v", name, placed, err)
		}
	}
	if placed, err := land(t, f, "dangling", "content", Attributes{}); placed != "dangling.1" {
		t.Errorf("a link's name: landed as %q, %v", placed, err)
	}
	if entries, _ := os.ReadDir(outside); len(entries) > 0 {
		t.Errorf("wrote %v outside the folder", entries)
	}
}

func TestGroupAppearsAtOnce(t *testing.T) {
	f, dir := open(t)
	must(t, os.Mkdir(filepath.Join(dir, "batch"), 0o777)) // A plain rename would replace an empty folder.
	part := f.Part("group")
	for n, name := range []string{"a", "sub/b", "a"} {
		must(t, part.Add(t.Context(), name, strings.NewReader(strconv.Itoa(n)), Attributes{}))
	}
	must(t, f.Flush(part))
	_, err := part.Place("batch")
	must(t, err)
	for n, name := range []string{"a", "sub/b", "a.1"} {
		wantContent(t, filepath.Join(dir, "batch.1", name), strconv.Itoa(n))
	}
}

func TestWriteResumes(t *testing.T) {
	f, dir := open(t)
	must(t, f.Part("x").Write(t.Context(), 0, strings.NewReader("first, and torn"), Attributes{}))
	must(t, f.Part("x").Write(t.Context(), 5, strings.NewReader(" rest"), Attributes{}))
	wantContent(t, filepath.Join(dir, PartName("x")), "first rest")
}

func writeVersion(t *testing.T, path, content string) Version {
	must(t, os.WriteFile(path, []byte(content), 0o666))
	info, err := os.Stat(path)
	must(t, err)
	return VersionOf(info)
}

func TestSourceRefusesABlend(t *testing.T) {
	f, dir := open(t)
	for _, next := range []string{"short", "the second and longer version"} {
		first := writeVersion(t, filepath.Join(dir, "a"), "the first version")
		source, err := f.OpenSource("a", first)
		must(t, err)
		_, err = source.Read(make([]byte, 4))
		must(t, err)
		writeVersion(t, filepath.Join(dir, "a"), next)
		if _, err := io.ReadAll(source); !errors.Is(err, ErrChanged) {
			t.Errorf("reading across a change: %v", err)
		}
		source.Close()
		if _, err := f.OpenSource("a", first); !errors.Is(err, ErrChanged) {
			t.Errorf("opening after a change: %v", err)
		}
	}
}

func TestCheckAsideSparesANewcomer(t *testing.T) {
	f, dir := open(t)
	token := writeVersion(t, filepath.Join(dir, "a"), "sent").Token()
	writeVersion(t, filepath.Join(dir, "a"), "newcomer")
	aside, err := f.SetAside("a", token)
	must(t, err)
	if _, err := f.CheckAside(aside, token); !errors.Is(err, ErrChanged) {
		t.Errorf("CheckAside = %v", err)
	}
	must(t, f.PutBack(aside, "a"))
	wantContent(t, filepath.Join(dir, "a"), "newcomer")
}

func TestTemplate(t *testing.T) {
	zone := time.FixedZone("", 8*3600)
	fields := Fields{Name: "{id}.txt", Origin: "shop", ID: "a/7", PutAt: time.Date(2026, 3, 1, 20, 0, 0, 0, time.UTC)}
	got := fields.Expand("{origin}/{put_date}/{date}/{id}-{name}", time.Date(2026, 3, 4, 12, 0, 0, 0, zone))
	if got != "shop/2026-03-02/2026-03-04/a_7-{id}.txt" {
		t.Errorf("got %s", got)
	}
	for _, template := range []string{"", "../{name}", "/{name}", "{origin}/", "{title}"} {
		if CheckTemplate(template) == nil {
			t.Errorf("%q is accepted", template)
		}
	}
}
