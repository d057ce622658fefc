package folder

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/windows"

	"github.com/postroad-mq/postroad/internal/durable"
)

// hold opens a file as another program might, sharing only what it is told to.
func hold(t *testing.T, path string, access, share uint32) *os.File {
	t.Helper()
	name, err := windows.UTF16PtrFromString(path)
	must(t, err)
	handle, err := windows.CreateFile(name, access, share, nil, windows.OPEN_EXISTING, 0, 0)
	must(t, err)
	file := os.NewFile(uintptr(handle), path)
	t.Cleanup(func() { file.Close() })
	return file
}

func TestEveryNameLands(t *testing.T) {
	f, dir := open(t)
	deep := strings.Repeat(strings.Repeat("d", 100)+"/", 5) + "long"
	for _, c := range [][2]string{
		{"Report.csv", "Report.csv"}, {"report.csv", "report.1.csv"}, {"aux/a:b.txt", "_aux/a%3Ab.txt"}, {`..\up.`, "..%5Cup%2E"}, {deep, deep},
	} {
		placed, err := land(t, f, Fields{Name: c[0]}.Expand("{name}", time.Now()), c[0], Attributes{})
		if err != nil || placed != c[1] {
			t.Errorf("%q landed as %q, %v; want %q", c[0], placed, err, c[1])
		}
		wantContent(t, filepath.Join(dir, c[1]), c[0])
	}
}

func TestAHeldFileWaitsAndIsNotRefused(t *testing.T) {
	f, dir := open(t)
	_, err := land(t, f, "prices", "old", Attributes{})
	must(t, err)
	part := f.Part("held")
	must(t, part.Write(t.Context(), 0, strings.NewReader("new"), Attributes{}))
	must(t, f.Flush(part))
	for _, name := range []string{part.Name(), "prices"} {
		reader := hold(t, f.Path(name), windows.GENERIC_READ, windows.FILE_SHARE_READ)
		if err := part.Replace("prices"); !durable.IsHeld(err) || errors.Is(err, ErrName) {
			t.Fatalf("with %s held: %v", name, err)
		}
		must(t, reader.Close())
		wantContent(t, filepath.Join(dir, "prices"), "old")
	}
	must(t, part.Replace("prices"))
	wantContent(t, filepath.Join(dir, "prices"), "new")
}

func TestAStepIsRepeatedUntilAScannerLetsGo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "scanned")
	must(t, os.WriteFile(path, nil, 0o600))
	scanner, tries := hold(t, path, windows.GENERIC_READ, windows.FILE_SHARE_READ), 0
	must(t, durable.WhileHeld(func() error {
		tries++
		if tries == 3 {
			scanner.Close()
		}
		return os.Rename(path, path+".done")
	}))
	if tries != 3 {
		t.Errorf("it took %d tries", tries)
	}
}

func TestAWriterIsSeenWhateverItShares(t *testing.T) {
	f, _ := open(t)
	_, err := land(t, f, "sales", "half", Attributes{})
	must(t, err)
	v, err := f.Version("sales")
	must(t, err)
	for _, share := range []uint32{0, windows.FILE_SHARE_READ, shareAll} {
		writer := hold(t, f.Path("sales"), windows.GENERIC_WRITE, share)
		if _, err := f.OpenSource("sales", v); !errors.Is(err, ErrBeingWritten) {
			t.Errorf("sharing %d: %v", share, err)
		}
		must(t, writer.Close())
	}
	hold(t, f.Path("sales"), windows.GENERIC_READ, windows.FILE_SHARE_READ)
	source, err := f.OpenSource("sales", v)
	must(t, err)
	must(t, source.Close())
}
