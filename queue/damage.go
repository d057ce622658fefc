package queue

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/event"
)

// A damage is a part of a lane that a read could not use. The read only notes it, and repair does the writing.
type damage struct {
	kind damageKind
	segmentKey
	cause string
}

type damageKind uint8

const (
	damagedRecords damageKind = iota // a segment fails its checksum
	missingRecords                   // the store has no segment for some numbers
	damagedState                     // a segment's state fails its checksum
)

// checkGap looks at numbers that no segment holds. Below l.gapsEnd, segments were finished out of turn. Above it, the
// store has lost some.
func (l *lane) checkGap(from, end uint64) {
	if end > l.gapsEnd {
		l.foundDamage(damage{missingRecords, segmentKey{first: max(from, l.gapsEnd), end: end}, "they are missing from the store"})
	}
}

func (l *lane) foundDamage(d damage) {
	if !slices.ContainsFunc(l.damage, func(known damage) bool { return known.end == d.end }) {
		l.damage = append(l.damage, d)
		l.unit().toRepair.add(l)
		l.unit().committer.commitNow()
	}
}

// knownLost reports whether the segment that ends here waits to be removed.
func (l *lane) knownLost(end uint64) bool {
	return slices.ContainsFunc(l.damage, func(d damage) bool { return d.kind == damagedRecords && d.end == end })
}

func (u *Unit) repairDamage() {
	for l := range u.toRepair {
		l.repair()
		l.moveHeadOverGap()
	}
	u.onDisk.notes.removeDamaged()
	u.journal.notes.removeDamaged()
}

// repair reports the lane's damage, and removes what is lost.
func (l *lane) repair() {
	u := l.unit()
	for ; len(l.damage) > 0; l.damage = l.damage[1:] {
		d := l.damage[0]
		if d.kind == damagedState {
			l.rewriteState(d)
			continue
		}
		if d.kind == damagedRecords {
			l.area().Delete(d.text)
			l.area().Delete(key(statePrefix, l.id, d.end-1))
			l.account(d.held.negated(), -min(d.held.Disk, l.records))
		}
		l.gapsEnd = max(l.gapsEnd, d.end)
		l.reportLoss(d.first, d.end, d.cause)
	}
	delete(u.toRepair, l)
}

func (l *lane) rewriteState(d damage) {
	l.unit().event(event.Damage, l.queue.name.Queue, "%s, priority %d: it is no longer known which of the numbers %d to "+
		"%d were acknowledged (%s), so they may be delivered again", l.queue, l.priority, d.first, d.end-1, d.cause)
	if s := l.segmentFrom(d.first); s != nil && s.first == d.first {
		s.stateChanged = true
		s.touch()
	}
}

// reportLoss tells of messages that will not be delivered, and ends their leases and their keys' turns.
func (l *lane) reportLoss(from, end uint64, cause string) {
	q := l.queue
	q.damaged += int64(end - from)
	l.unit().event(event.Damage, q.name.Queue, "%s, priority %d: the messages numbered %d to %d are damaged and "+
		"will not be delivered: %s; check the disk, and have them sent again", q, l.priority, from, end-1, cause)
	l.touch()
	for seq := range l.leases.all() {
		if from <= seq && seq < end {
			l.leases.remove(seq)
		}
	}
	if q.turns != nil {
		q.resetTurns()
	}
}

// writeOffTotals zeroes the totals of an empty lane. Only damage leaves any.
func (l *lane) writeOffTotals() {
	if l.held.Messages > 0 && l.queue.damaged == 0 {
		l.queue.damaged = l.held.Messages
		l.unit().event(event.Damage, l.queue.name.Queue, "%s, priority %d: %d messages numbered below %d are missing "+
			"from the store; check the disk, and have them sent again", l.queue, l.priority, l.held.Messages, l.end)
	}
	l.account(l.held.negated(), -l.records)
}
