// Package versions keeps recent versions of the files that pass through a node, and makes and applies deltas with them.
//
// It is only a cache. Nothing in it is synced, any of it may be deleted, and what is built from it is checked against
// its hash. Whatever fails here costs a whole transfer, and nothing else.
package versions

import (
	"container/list"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
)

const (
	// MaxBases is how many versions of a series are kept, and offered as bases.
	MaxBases = 3

	maxEntries  = 50_000
	versionLife = 40 * 24 * time.Hour // a monthly file still finds its base
	deltaLife   = 24 * time.Hour
	// The cache takes at most one in diskShare of the bytes that are free for messages, counting its own.
	diskShare = 4

	versionName = "%019d-%016x-%016x-%x" // when it was kept, its series and its hash
)

// A Cache is a folder of versions and deltas. A version is a hard link to a body of a spool, so keeping one copies
// nothing, and series with the same body share it. It is safe for concurrent use.
type Cache struct {
	dir       string
	freeBytes func() int64
	log       *slog.Logger
	work      *workers

	mu       sync.Mutex // guards the fields below, and the names in dir
	loaded   bool
	versions list.List // of *version, oldest first
	bySeries map[Series][]*list.Element
	byFamily map[uint64]*list.Element // the newest
	byHash   map[message.Hash][]*version
	deltas   list.List // of *madeDelta, oldest first
	byPair   map[pair]*list.Element
	bytes    int64
}

type version struct {
	series Series
	hash   message.Hash
	size   int64
	keptAt time.Time
}

// New returns the cache in dir, which it makes on first use. freeBytes says how much more messages may put on that disk.
func New(dir string, freeBytes func() int64, log *slog.Logger) *Cache {
	return &Cache{
		dir: dir, freeBytes: freeBytes, log: log, work: newWorkers(),
		bySeries: map[Series][]*list.Element{}, byFamily: map[uint64]*list.Element{},
		byHash: map[message.Hash][]*version{}, byPair: map[pair]*list.Element{},
	}
}

func (c *Cache) path(v *version) string {
	return filepath.Join(c.dir, fmt.Sprintf(versionName, v.keptAt.UnixNano(), v.series.Family, v.series.Name, v.hash[:]))
}

// lock also reads the folder, the first time. Deltas are made again after a restart, so all but versions is removed.
func (c *Cache) lock() {
	c.mu.Lock()
	if c.loaded {
		return
	}
	c.loaded = true
	files, err := os.ReadDir(c.dir) // sorted, and so oldest first
	c.note(err)
	for _, file := range files {
		var v version
		var keptAt int64
		var hash []byte
		_, errName := fmt.Sscanf(file.Name(), versionName, &keptAt, &v.series.Family, &v.series.Name, &hash)
		info, err := file.Info()
		if errName != nil || err != nil || len(hash) != len(v.hash) {
			c.note(os.Remove(filepath.Join(c.dir, file.Name())))
			continue
		}
		v.hash, v.size, v.keptAt = message.Hash(hash), info.Size(), time.Unix(0, keptAt)
		c.add(&v)
	}
}

// note logs a failure. A file that is missing is none, since anyone may empty the cache.
func (c *Cache) note(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.log.Warn("the cache of file versions failed, so a file may travel whole", "error", err)
	}
}

// Keep makes the body at path the newest version of its series.
func (c *Cache) Keep(series Series, hash message.Hash, size int64, path string) {
	c.lock()
	defer c.mu.Unlock()
	if kept, ok := c.find(hash); ok {
		path = kept // so that the disk holds it once
	}
	v := &version{series: series, hash: hash, size: size, keptAt: time.Now()}
	err := os.MkdirAll(c.dir, 0o700)
	if err == nil {
		err = os.Link(path, c.path(v))
	}
	if err != nil {
		c.note(err)
		return
	}
	c.add(v)
	c.trim(time.Now())
}

// find returns where a version lies. It forgets those that someone has deleted.
func (c *Cache) find(hash message.Hash) (path string, ok bool) {
	for len(c.byHash[hash]) > 0 {
		v := c.byHash[hash][0]
		if _, err := os.Stat(c.path(v)); err == nil {
			return c.path(v), true
		}
		c.remove(v)
	}
	return "", false
}

func (c *Cache) add(v *version) {
	if len(c.byHash[v.hash]) == 0 {
		c.bytes += v.size
	}
	c.byHash[v.hash] = append(c.byHash[v.hash], v)
	for i, e := range slices.Backward(slices.Clone(c.bySeries[v.series])) {
		if older := versionOf(e); older.hash == v.hash || i == 0 && len(c.bySeries[v.series]) == MaxBases {
			c.remove(older)
		}
	}
	e := c.versions.PushBack(v)
	c.bySeries[v.series], c.byFamily[v.series.Family] = append(c.bySeries[v.series], e), e
}

func versionOf(e *list.Element) *version { return e.Value.(*version) }

func (c *Cache) remove(v *version) {
	c.note(os.Remove(c.path(v)))
	series := c.bySeries[v.series]
	i := slices.IndexFunc(series, func(e *list.Element) bool { return versionOf(e) == v })
	c.versions.Remove(series[i])
	if c.byFamily[v.series.Family] == series[i] {
		delete(c.byFamily, v.series.Family)
	}
	c.bySeries[v.series] = slices.Delete(series, i, i+1)
	if len(series) == 1 {
		delete(c.bySeries, v.series)
	}
	c.byHash[v.hash] = slices.DeleteFunc(c.byHash[v.hash], func(other *version) bool { return other == v })
	if len(c.byHash[v.hash]) == 0 {
		delete(c.byHash, v.hash)
		c.bytes -= v.size
	}
}

// Bases returns the versions that a new one of the series is likely to resemble, best first.
func (c *Cache) Bases(series Series) (bases []message.Hash) {
	c.lock()
	defer c.mu.Unlock()
	for _, e := range slices.Backward(c.bySeries[series]) {
		bases = append(bases, versionOf(e).hash)
	}
	if relative := c.byFamily[series.Family]; len(bases) == 0 && relative != nil {
		bases = append(bases, versionOf(relative).hash)
	}
	return slices.DeleteFunc(bases, func(hash message.Hash) bool {
		_, ok := c.find(hash)
		return !ok
	})
}

func (c *Cache) open(hash message.Hash) (*os.File, error) {
	c.lock()
	defer c.mu.Unlock()
	path, ok := c.find(hash)
	if !ok {
		return nil, fs.ErrNotExist
	}
	return os.Open(path)
}

// forget removes a body from every series.
func (c *Cache) forget(hash message.Hash) {
	c.lock()
	defer c.mu.Unlock()
	for _, v := range slices.Clone(c.byHash[hash]) {
		c.remove(v)
	}
}

// Trim removes what is too old, and then the oldest of what is too much. Call it often, so that the cache gives way as
// messages fill the disk.
func (c *Cache) Trim(now time.Time) {
	c.lock()
	defer c.mu.Unlock()
	c.trim(now)
}

func (c *Cache) maxBytes() int64 { return (c.freeBytes() + c.bytes) / diskShare }

func (c *Cache) trim(now time.Time) {
	if c.versions.Len()+c.deltas.Len() == 0 {
		return
	}
	maxBytes := c.maxBytes()
	for {
		tooMuch := c.bytes > maxBytes || c.versions.Len()+c.deltas.Len() > maxEntries
		versionAge, deltaAge := time.Duration(-1), time.Duration(-1)
		if e := c.versions.Front(); e != nil {
			versionAge = now.Sub(versionOf(e).keptAt).Abs()
		}
		if e := c.deltas.Front(); e != nil {
			deltaAge = now.Sub(e.Value.(*madeDelta).madeAt).Abs()
		}
		switch {
		case deltaAge > deltaLife || tooMuch && deltaAge > versionAge:
			c.removeDelta(c.deltas.Front())
		case versionAge > versionLife || tooMuch && versionAge >= 0:
			c.remove(versionOf(c.versions.Front()))
		default:
			return
		}
	}
}
