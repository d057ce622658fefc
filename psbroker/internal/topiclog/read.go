package topiclog

import (
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/queue"
)

// A Run is publications that a plain reader has read from one log. Only the last can have a spooled body.
type Run struct {
	Deliveries []message.Delivery // without tags
	Unit       *queue.Unit
	Body       *spool.Pin // keeps that body in the unit's spool, or is nil
}

// Read returns a plain reader's next publications from one log: up to limit of them, and about maxBytes. It reports
// false if the reader is behind in no log. The logs take turns, which *turn keeps track of.
func (r *Reader) Read(turn *int, limit, maxBytes int) (Run, bool, error) {
	all := r.allPositions()
	for range all {
		*turn = (*turn + 1) % len(all)
		if p := all[*turn]; p.behind.Load() {
			run, err := p.read(limit, maxBytes)
			return run, true, err
		}
	}
	return Run{}, false, nil
}

func (p *position) read(limit, maxBytes int) (Run, error) {
	run := Run{Unit: p.log.Unit()}
	var spooled *message.Header
	err := run.Unit.View(func(tx *queue.ReadTx) {
		bytes := 0
		tx.Scan(p.log.store.queue, p.span(), func(m queue.Logged) queue.Verdict {
			if !p.log.positions.wants(p, m) {
				return queue.Pass
			}
			if len(run.Deliveries) == limit || bytes >= maxBytes || spooled != nil {
				return queue.Stop
			}
			if m.Spooled() {
				spooled = new(message.Header)
				m.Header(spooled)
			}
			e := m.Entry()
			if run.Deliveries == nil {
				run.Deliveries = make([]message.Delivery, 0, min(limit, p.at.Distance(&p.until), maxBytes/len(e.Record)+1))
			}
			run.Deliveries, bytes = append(run.Deliveries, message.Delivery{Entry: e}), bytes+len(e.Record)
			return queue.Pass
		})
		if p.at.Reached(&p.until) {
			p.behind.Store(false)
		}
	})
	if spooled != nil { // the spool cannot be asked with the unit locked
		run.Body = run.Unit.Spool().Pin(spooled.Hash)
		if run.Body == nil {
			p.reader.Miss(spooled.Count())
			run.Deliveries = run.Deliveries[:len(run.Deliveries)-1]
		}
	}
	return run, err
}
