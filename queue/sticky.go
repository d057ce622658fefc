package queue

import "github.com/cespare/xxhash/v2"

// keyBuckets bounds what a sticky queue remembers. Keys that share a bucket share a consumer.
const keyBuckets = 4096

// owners keeps each key of a sticky queue with one consumer, for as long as that is open. A new key goes to the
// consumer with the fewest, so where there are more consumers than keys, the spare ones stand by.
type owners struct {
	buckets map[uint16]*Consumer
	owned   map[*Consumer]int
	waiting map[*Consumer]map[skip]struct{} // records whose turn came while their owner had no credit
}

// ownerOf returns the consumer that must get r: the owner of its key or, in a queue that is not sticky, next.
func (q *Queue) ownerOf(r ref, next *Consumer) *Consumer {
	if !q.policy.Sticky || len(q.plain) == 0 {
		return next
	}
	if q.owners == nil {
		q.owners = &owners{map[uint16]*Consumer{}, map[*Consumer]int{}, map[*Consumer]map[skip]struct{}{}}
	}
	o, bucket := q.owners, uint16(xxhash.Sum64String(r.slot().key)%keyBuckets)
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
	if owner == nil || owner.hungry() {
		return true
	}
	if q.owners.waiting[owner] == nil {
		q.owners.waiting[owner] = map[skip]struct{}{}
	}
	q.owners.waiting[owner][skip{r.seg.lane, r.seq}] = struct{}{}
	return false
}

// recallForOwners has the reader look again at the records that were waiting for a consumer that is now ready.
func (q *Queue) recallForOwners() {
	if q.owners == nil {
		return
	}
	for c := range q.owners.waiting {
		if c.hungry() || !q.policy.Sticky {
			q.owners.recall(c)
		}
	}
}

func (o *owners) recall(c *Consumer) {
	for at := range o.waiting[c] {
		at.lane.reconsider(at.seq)
	}
	delete(o.waiting, c)
}

// disown frees the keys of a consumer that has closed.
func (q *Queue) disown(c *Consumer) {
	if q.owners == nil {
		return
	}
	q.owners.recall(c)
	delete(q.owners.owned, c)
	for bucket, owner := range q.owners.buckets {
		if owner == c {
			delete(q.owners.buckets, bucket)
		}
	}
}
