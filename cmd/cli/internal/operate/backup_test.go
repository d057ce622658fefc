package operate

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
)

func TestBackupAppearsOnlyWhole(t *testing.T) {
	tty, dir := &terminal.Terminal{Stdout: io.Discard}, t.TempDir()
	path := filepath.Join(dir, "hq.backup")
	ending := func(outcome error) func(context.Context, io.Writer) error {
		return func(_ context.Context, w io.Writer) error {
			_, err := io.WriteString(w, "archive")
			return errors.Join(err, outcome)
		}
	}
	err := backup(t.Context(), tty, ending(io.ErrUnexpectedEOF), path)
	if left, _ := os.ReadDir(dir); !errors.Is(err, io.ErrUnexpectedEOF) || len(left) > 0 {
		t.Fatalf("a backup that was cut gave %v, and left %v", err, left)
	}
	if err := backup(t.Context(), tty, ending(nil), path); err != nil {
		t.Fatal(err)
	}
	if content, err := os.ReadFile(path); string(content) != "archive" {
		t.Fatalf("the file holds %q, %v", content, err)
	}
	if info, _ := os.Stat(path); runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}
}
