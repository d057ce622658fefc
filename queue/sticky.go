package queue

import (
	"maps"

	"github.com/cespare/xxhash/v2"
)

// keyBuckets bounds what a sticky queue remembers. Keys that share a bucket share a consumer.
const keyBuckets = 4096

// owners keeps each key of a sticky queue with one consumer, for as long as that is open. A new key goes to the
// consumer with the fewest, so where there are more consumers than keys, the spare ones stand by.
type owners struct {
	buckets map[uint16]*Consumer
	owned   map[*Consumer]int
	waiting map[*Consumer]set[address] // records whose turn came while their owner had no credit
}

func bucketOf(key string) uint16 { return uint16(xxhash.Sum64String(key) % keyBuckets) }

// of returns the owner of a key, or nil if it has none yet. o may be nil.
func (o *owners) of(key string) *Consumer {
	if o == nil {
		return nil
	}
	return o.buckets[bucketOf(key)]
}

// ownerOf returns the consumer that must get r: the owner of its key or, in a queue that is not sticky, next.
func (q *Queue) ownerOf(r ref, next *Consumer) *Consumer {
	if !q.policy.Sticky || len(q.plain) == 0 {
		return next
	}
	if q.owners == nil {
		q.owners = &owners{map[uint16]*Consumer{}, map[*Consumer]int{}, map[*Consumer]set[address]{}}
	}
	o, bucket := q.owners, bucketOf(r.slot().key)
	owner := o.buckets[bucket]
	if owner == nil {
		for _, c := range q.plain {
			if owner == nil || o.owned[c] < o.owned[owner] {
				owner = c
			}
		}
		o.buckets[bucket] = owner
		o.owned[owner]++
	}
	return owner
}

// ownerReady reports whether the owner of r's key can take it now, and otherwise notes r for when it can.
func (q *Queue) ownerReady(r ref) bool {
	owner := q.ownerOf(r, nil)
	if owner == nil || owner.ready() {
		return true
	}
	if q.owners.waiting[owner] == nil {
		q.owners.waiting[owner] = set[address]{}
	}
	q.owners.waiting[owner].add(r.address())
	return false
}

// recallForOwners has the reader look again at the records that were waiting for a consumer that is now ready.
func (q *Queue) recallForOwners() {
	if q.owners == nil {
		return
	}
	for c := range q.owners.waiting {
		if c.ready() || !q.policy.Sticky {
			q.owners.recall(c)
		}
	}
}

func (o *owners) recall(c *Consumer) {
	for at := range o.waiting[c] {
		at.lane.addRevisit(at.seq)
		at.lane.queue.selections.rewind(at.lane, at.seq)
	}
	delete(o.waiting, c)
}

// remove frees the keys of a consumer that has closed. o may be nil.
func (o *owners) remove(c *Consumer) {
	if o == nil {
		return
	}
	o.recall(c)
	delete(o.owned, c)
	maps.DeleteFunc(o.buckets, func(_ uint16, owner *Consumer) bool { return owner == c })
}
