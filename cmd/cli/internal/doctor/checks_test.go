package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBBR(t *testing.T) {
	for _, c := range []struct {
		loaded, allowed string
		verdict         Verdict
		remedy          string
	}{
		{"reno cubic bbr\n", "reno cubic bbr\n", OK, ""},
		{"reno cubic bbr\n", "reno cubic\n", Warn, "tcp_allowed_congestion_control"},
		{"reno cubic\n", "reno cubic\n", Warn, "modprobe tcp_bbr"},
	} {
		dir := t.TempDir()
		for name, text := range map[string]string{"available": c.loaded, "allowed": c.allowed} {
			if err := os.WriteFile(filepath.Join(dir, "tcp_"+name+"_congestion_control"), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if got := bbr(dir); len(got) != 1 || got[0].Verdict != c.verdict || !strings.Contains(got[0].Text, c.remedy) {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
