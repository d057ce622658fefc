package versions

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func fileSeries(name string) Series {
	return SeriesOf("lists@shop", &message.Header{Kind: message.File, Origin: "hq", Path: name})
}

func TestNamesOfOneSeries(t *testing.T) {
	for _, c := range []struct {
		a, b           string
		series, family bool
	}{
		{"prices-2026-12-31.csv", "prices-2027-01-01.csv", true, true},
		{"2026/12/31/prices.csv", "2027/01/01/prices.csv", true, true},
		{"stock_20261231T2359.db", "stock_20270101T0005.db", true, true},
		{"Preise 31.12.2026.csv", "Preise 01.01.2027.csv", true, true},
		{"till-1.9.12.exe", "till-1.10.0.exe", true, true},
		{"catalog_v9.bin", "catalog_v10.bin", true, true},
		{"shop-001-2026-12-31.csv", "shop-002-2026-12-31.csv", false, true},
		{"prices-7.csv", "prices-8.csv", false, true},
		{"prices.csv", "stock.csv", false, false},
	} {
		if a, b := fileSeries(c.a), fileSeries(c.b); a == b != c.series || a.Family == b.Family != c.family {
			t.Errorf("%s is %v, and %s is %v", c.a, a, c.b, b)
		}
	}
}

// A site is a spool and a cache beside it.
type site struct {
	*Cache
	spool *spool.Spool
	free  atomic.Int64
}

func newSite(t *testing.T) *site {
	dir := t.TempDir()
	s := &site{spool: must(spool.Open(dir, func(message.Hash) bool { return true }))}
	t.Cleanup(s.spool.Close)
	s.free.Store(1 << 30)
	s.Cache = New(filepath.Join(dir, "versions"), s.free.Load, slog.New(slog.DiscardHandler))
	return s
}

func (s *site) add(body []byte) *message.Header {
	part := must(s.spool.Part(spool.Client, "body"))
	must(part.WriteAt(body, 0))
	pin := must(part.Finish(int64(len(body)), message.Hash{}))
	return &message.Header{Hash: pin.Hash, Size: pin.Size}
}

// keep leaves the body in the cache alone.
func (s *site) keep(name string, body []byte) message.Hash {
	h := s.add(body)
	s.Keep(fileSeries(name), h.Hash, h.Size, s.spool.Path(h.Hash))
	must(0, os.Remove(s.spool.Path(h.Hash)))
	return h.Hash
}

const bodyBytes = 50_000

// edition returns bodies that differ in a few bytes, or with another seed in all.
func edition(seed byte, n int) []byte {
	body := make([]byte, bodyBytes)
	must(rand.NewChaCha8([32]byte{seed}).Read(body))
	copy(body[1000:], fmt.Sprint("edition ", n))
	return body
}

func TestTheCacheKeepsTheLatestAndGivesWay(t *testing.T) {
	s := newSite(t)
	var kept []message.Hash
	for _, n := range []int{1, 2, 3, 4, 5, 4} {
		kept = append(kept, s.keep("prices-7.csv", edition(1, n)))
	}
	stock := s.keep("stock.csv", edition(1, 5)) // the same body as a version of the prices
	check := func(name string, want ...message.Hash) {
		t.Helper()
		if got := s.Bases(fileSeries(name)); !slices.Equal(got, want) {
			t.Errorf("the bases of %s are %x, want %x", name, got, want)
		}
	}
	for range 2 { // and again after a restart
		check("prices-7.csv", kept[3], kept[4], kept[2])
		check("prices-8.csv", kept[3])
		check("stock.csv", stock)
		if s.bytes != 3*bodyBytes {
			t.Errorf("it counts %d bytes", s.bytes)
		}
		s.Cache = New(s.dir, s.freeBytes, s.log)
	}
	s.free.Store(5 * bodyBytes) // with its own three, that allows two
	s.Trim(time.Now())
	check("prices-7.csv", kept[3], kept[4])
	s.free.Store(1 << 30)
	s.Trim(time.Now().Add(versionLife + time.Hour))
	if files := must(os.ReadDir(s.dir)); len(files) > 0 || s.bytes != 0 {
		t.Errorf("%v is left, and %d bytes", files, s.bytes)
	}

	s.keep("stock.csv", edition(1, 1))
	must(0, os.RemoveAll(s.dir))
	check("stock.csv")
	check("stock.csv", s.keep("stock.csv", edition(1, 1)))
}

func TestADeltaIsMadeOnceAndGivesItsFileOrAnError(t *testing.T) {
	from, to := newSite(t), newSite(t)
	base := from.keep("prices.csv", edition(1, 1))
	to.keep("prices.csv", edition(1, 1))
	target := from.add(edition(1, 2))
	made := make([]Delta, 8)
	var wg sync.WaitGroup
	for i := range made {
		wg.Go(func() { made[i] = from.Make(t.Context(), from.spool, target.Hash, []message.Hash{{7}, base}) })
	}
	wg.Wait()
	d := made[0]
	if len(slices.Compact(made)) != 1 || from.deltas.Len() != 1 || d.Base != base || d.Size == 0 || d.Size > 100 {
		t.Fatalf("%d deltas were made, the first being %+v", from.deltas.Len(), d)
	}
	if none := from.Make(t.Context(), from.spool, from.add(edition(2, 1)).Hash, []message.Hash{base}); none != (Delta{}) {
		t.Errorf("unrelated files gave %+v", none)
	}

	file := must(from.OpenDelta(d, target.Hash))
	defer file.Close()
	to.add(must(io.ReadAll(file)))
	pin, built, err := to.Apply(t.Context(), to.spool, "hq", d, target)
	if err != nil || !built || !bytes.Equal(must(os.ReadFile(to.spool.Path(pin.Hash))), edition(1, 2)) {
		t.Fatalf("built %t: %v", built, err)
	}

	if kept, _ := to.made(pair{base, target.Hash}); kept != d {
		t.Errorf("a relay would make the delta again: it has %+v", kept)
	}

	must(0, os.Remove(to.spool.Path(target.Hash)))
	path, _ := to.find(base)
	must(0, os.WriteFile(path, edition(2, 1), 0o600))
	if _, _, err := to.Apply(t.Context(), to.spool, "hq", d, target); !errors.Is(err, spool.ErrMismatch) || to.spool.Pin(target.Hash) != nil {
		t.Errorf("a damaged base gave %v", err)
	}
	if bases := to.Bases(fileSeries("prices.csv")); len(bases) > 0 {
		t.Error("the damaged base is still offered")
	}
}
