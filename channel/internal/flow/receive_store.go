package flow

import (
	"cmp"
	"slices"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/queue"
)

const (
	maxRefusals = 256 // in one go
	maxRuns     = 16  // batches stored by one job
)

// startJob decides what the flow does next. Messages are stored strictly in order, so the first one decides.
func (f *inflow) startJob() {
	if dropped := f.dropped; len(dropped) > 0 {
		f.run(func() { f.cancel(dropped) }, func() {
			for _, it := range dropped {
				f.releaseBody(it, true)
			}
			f.dropped = f.dropped[len(dropped):]
		})
		return
	}
	if f.intake == nil {
		if !f.waiting {
			f.sendMarks()
		}
		return
	}
	for len(f.items) > 0 && f.items[0].gone {
		f.pop(1, &commit{synced: true})
		f.reason, f.waiting = "", false
	}
	if len(f.items) == 0 || f.waiting {
		return
	}
	switch first := f.items[0]; {
	case first.refused:
	case queue.Temporary(first.err):
		f.reason, f.waiting, first.err = first.err.Error(), true, nil
	case first.err != nil:
		f.refuse()
	case first.ready && f.offer: // it keeps the body until the sender closes the flow
	case first.ready:
		f.accept()
	default:
		f.lookAhead()
	}
}

// cancel is a job that gives back the room of messages that will not be stored.
func (f *inflow) cancel(items []*item) {
	for _, it := range items {
		f.intake.Cancel(it.Incoming)
	}
}

// pop removes the first n items. They are acknowledged once c and every commit before it are synced.
func (f *inflow) pop(n int, c *commit) {
	for _, it := range f.items[:n] {
		c.seq, c.cost = it.Seq, c.cost+it.cost
		if it.Header.Spooled {
			f.spooled--
			f.releaseBody(it, false)
		}
		if it.release != nil {
			it.release()
		}
	}
	clear(f.items[:n])
	f.items, f.lookAheadBlocked, f.syncing = f.items[n:], false, append(f.syncing, c)
	f.acknowledge()
}

func (f *inflow) acknowledge() {
	for len(f.syncing) > 0 && f.syncing[0].synced {
		f.acked = f.syncing[0].seq
		f.credit.freed += f.syncing[0].cost
		f.syncing = f.syncing[1:]
	}
}

// accept stores the messages at the front that are ready.
func (f *inflow) accept() {
	type run struct {
		messages []queue.Incoming
		commit   commit
		taken    int
	}
	var runs []*run
	now, left := f.loop.Now(), 0
	for _, it := range f.items {
		if !it.ready || it.gone || it.err != nil || left == 0 && len(runs) == maxRuns {
			break
		}
		if left == 0 {
			runs, left = append(runs, &run{messages: it.run[:0]}), len(it.run)
		}
		last := runs[len(runs)-1]
		last.messages, left = last.messages[:len(last.messages)+1], left-1
		it.Age, it.at = it.Age+now.Sub(it.at), now
	}
	var err error
	f.tryForRoom(func() {
		for _, r := range runs {
			done := func(err error) { f.loop.Post(func() { f.synced(&r.commit, err) }) }
			r.taken, err = f.intake.Accept(r.messages, done)
			if err != nil {
				return
			}
		}
	}, func() {
		for _, r := range runs {
			if r.taken > 0 {
				f.pop(r.taken, &r.commit)
			}
		}
		f.recordTry(runs[0].taken > 0, err)
	})
}

func (f *inflow) synced(c *commit, err error) {
	switch {
	case f.ended:
	case err != nil: // only the marks can tell what was stored
		f.evict(err.Error())
	default:
		c.synced = true
		f.acknowledge()
		f.step()
	}
}

// tryForRoom runs a job that may find no room. A flow that is blocked asks to be woken before it tries, so
// that it cannot miss room that is made just after the try.
func (f *inflow) tryForRoom(work, then func()) {
	blocked := f.reason != ""
	f.run(func() {
		if blocked {
			f.intake.OnRoom(f.wake)
		}
		work()
	}, then)
}

// recordTry takes the outcome of tryForRoom. err is about the item that is now first.
func (f *inflow) recordTry(progress bool, err error) {
	f.failedTries++
	if progress {
		f.failedTries = 0
	}
	switch {
	case queue.Temporary(err):
		f.reason, f.waiting = err.Error(), f.reason != "" && !f.woken
	case err != nil:
		f.reason, f.items[0].err = "", err
	default:
		f.reason = ""
	}
}

// refuse tells the sender of the first message, and of those straight after it that would be refused too. The flow
// then stands still until the sender has dead-lettered them, so neither the mark nor an Ack can pass them earlier.
func (f *inflow) refuse() {
	items := slices.Clone(f.items[:min(len(f.items), maxRefusals)])
	errs := make([]error, len(items))
	for i, it := range items {
		if !queue.Temporary(it.err) {
			errs[i] = it.err
		}
	}
	f.run(func() {
		for i, it := range items {
			if errs[i] == nil {
				errs[i] = f.intake.Check(it.Incoming)
				if errs[i] == nil {
					items = items[:i]
					return
				}
			}
		}
	}, func() {
		f.reason = ""
		for i, it := range items {
			it.err = errs[i]
			if !it.gone && !it.refused {
				it.refused = true
				f.send(frame.Frame{Kind: frame.Refuse, Seq: it.Seq, Text: frame.Line(errs[i].Error())})
			}
		}
	})
}

// withdraw passes over a message that the sender no longer holds. One that is being stored just now is stored.
func (f *inflow) withdraw(seq uint64) {
	i, found := slices.BinarySearchFunc(f.items, seq, func(it *item, seq uint64) int { return cmp.Compare(it.Seq, seq) })
	if found && !f.items[i].gone {
		f.items[i].gone, f.lookAheadBlocked = true, false
		f.dropped = append(f.dropped, f.items[i])
	}
}
