package queue

import (
	"container/list"
	"slices"
	"sort"
)

const (
	maxCacheBytes   = 16 << 20
	slotBytes       = 96
	termBytes       = 64      // with the text of the key that a slot holds
	segmentOverhead = 4 << 10 // more than it takes, so that the cache holds few enough segments to keep them sorted
)

// A cache holds the decoded segments of a unit that were used last.
type cache struct {
	maxBytes int
	bytes    int
	byUse    list.List // of *segment, least recently used first
	loads    int       // segments read from the store so far
	frozen   int       // while positive, trim does nothing
}

// cachedSegments are the segments of one lane that are in the cache, by number.
type cachedSegments []*segment

// index returns the place of the first segment that ends after seq.
func (c cachedSegments) index(seq uint64) int {
	return sort.Search(len(c), func(i int) bool { return c[i].end() > seq })
}

// holding returns the segment with this number, or nil.
func (c cachedSegments) holding(seq uint64) *segment {
	if i := c.index(seq); i < len(c) && c[i].first <= seq {
		return c[i]
	}
	return nil
}

func (s *segment) cacheBytes() int {
	return cap(s.data) + cap(s.slots)*slotBytes + cap(s.terms)*termBytes + segmentOverhead
}

func (c *cache) add(s *segment) {
	l := s.lane
	l.cached = slices.Insert(l.cached, l.cached.index(s.first), s)
	s.element = c.byUse.PushBack(s)
	c.bytes += s.cacheBytes()
}

// addLoaded is add for a segment that was read from the store.
func (c *cache) addLoaded(s *segment) {
	c.add(s)
	c.loads++
}

func (c *cache) use(s *segment) { c.byUse.MoveToBack(s.element) }

func (c *cache) remove(s *segment) {
	l := s.lane
	i := l.cached.index(s.first)
	l.cached = slices.Delete(l.cached, i, i+1)
	c.byUse.Remove(s.element)
	c.bytes -= s.cacheBytes()
}

// trim removes segments until the cache has its size, except those changed by a batch numbered synced or higher.
func (c *cache) trim(synced uint64) {
	for e := c.byUse.Front(); e != nil && c.bytes > c.maxBytes && c.frozen == 0; {
		s := e.Value.(*segment)
		e = e.Next()
		if s.batch < synced {
			c.remove(s)
		}
	}
}

// freeze keeps every segment in the cache until thaw is called.
func (c *cache) freeze() { c.frozen++ }
func (c *cache) thaw()   { c.frozen-- }

// A budget bounds how many segments one turn at the lock reads from the store.
type budget struct {
	cache *cache
	loads int
}

// newBudget leaves room to choose one delivery, which may take a segment of every lane.
func (c *cache) newBudget() budget { return budget{c, c.loads + laneRanks + 4} }

func (b budget) spent() bool { return b.cache.loads > b.loads }

// trimCache must not run while a ref is in use. So it runs after a commit, and at the start of a read.
func (u *Unit) trimCache() { u.cache.trim(u.committer.synced) }

// startRead begins a read that may be long.
func (u *Unit) startRead() budget {
	u.trimCache()
	return u.cache.newBudget()
}
