package store

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// residentIn returns the resident bytes of the mapped files in dir, and the flags of its write-ahead log.
func residentIn(t *testing.T, dir string) (resident int, logFlags string) {
	smaps, err := os.ReadFile("/proc/self/smaps")
	must(t, err)
	for _, mapping := range strings.Split(string(smaps), dir+"/")[1:] {
		_, rest, _ := strings.Cut(mapping, "\nRss:")
		var kB int
		_, err := fmt.Sscan(rest, &kB)
		must(t, err)
		resident += kB << 10
		if name, _, _ := strings.Cut(mapping, "\n"); strings.HasSuffix(name, ".mem") {
			_, rest, _ = strings.Cut(rest, "VmFlags:")
			logFlags, _, _ = strings.Cut(rest, "\n")
		}
	}
	return resident, logFlags
}

func TestMappedPagesDoNotStayResident(t *testing.T) {
	s, _ := open(t, t.TempDir())
	check := func() {
		t.Helper()
		if resident, flags := residentIn(t, s.dir); resident > 2*shedBytes || !strings.Contains(flags, " rr") {
			t.Fatalf("%d bytes are resident, and the log's flags are %q", resident, flags)
		}
	}
	const values = 4 * shedBytes >> 20
	for i := range values {
		put(t, s, 1<<20, fmt.Sprint(i))
	}
	check()
	for i := range values {
		holds(t, s, 1<<20, "+", fmt.Sprint(i))
	}
	check()
}
