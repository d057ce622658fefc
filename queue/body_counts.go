package queue

import (
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
)

// bodyCounts stores how many records refer to each body of the spool. A count that cannot be read is never changed,
// and keeps its body.
type bodyCounts struct {
	onDisk, inMemory *table
	unsynced         map[message.Hash]uint64 // the last batch to change each count
}

func newBodyCounts(onDisk, inMemory *table) *bodyCounts {
	return &bodyCounts{onDisk, inMemory, map[message.Hash]uint64{}}
}

func bodyKey(hash message.Hash) string { return bodyPrefix + string(hash[:]) }

// add changes the count of h's body by 1 or -1, and reports whether that was its first or its last record.
func (c *bodyCounts) add(h *message.Header, delta int64, batch uint64) (firstOrLast bool) {
	t, key := c.onDisk, bodyKey(h.Hash)
	if h.Transient {
		t = c.inMemory
	}
	value, damage := t.get(key)
	if damage != nil || t.err != nil {
		return false
	}
	in := binenc.NewReader(value)
	before := in.Int()
	if after := before + delta; after > 0 {
		t.Set(key, binenc.AppendInt(nil, after))
	} else {
		t.Delete(key)
	}
	c.unsynced[h.Hash] = batch
	return before == 0 || before+delta == 0
}

// settle passes to changed each body whose count is now on disk.
func (c *bodyCounts) settle(synced uint64, changed func(message.Hash)) {
	for hash, batch := range c.unsynced {
		if batch < synced {
			delete(c.unsynced, hash)
			changed(hash)
		}
	}
}

// referenced reports whether a record refers to the body, or would again after a crash.
func (c *bodyCounts) referenced(hash message.Hash) bool {
	if _, ok := c.unsynced[hash]; ok {
		return true
	}
	for _, t := range [...]*table{c.onDisk, c.inMemory} {
		if value, damage := t.get(bodyKey(hash)); value != nil || damage != nil || t.err != nil {
			return true
		}
	}
	return false
}
