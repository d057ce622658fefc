package session

import (
	"bytes"
	"context"
	"slices"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// Put stores a message. It blocks only for rate limits, for the end of an upload and while the committer is behind.
// A message without an id gets n.Source.ID(n.N) if it is numbered, and otherwise one of the node's.
func (s *Session) Put(ctx context.Context, n Number, p *Put, done func(id string, err error)) {
	s.put(ctx, n, p, done, func(tx *queue.Tx, st *staged) error { return s.store(tx, []*staged{st}) })
}

func (s *Session) put(ctx context.Context, n Number, p *Put, done func(string, error), store func(*queue.Tx, *staged) error) {
	id := p.Header.ID
	if id == "" && n.N != 0 {
		id = n.Source.ID(n.N)
	} else if id == "" {
		id = s.service.ids.Next()
	}
	finish := func(err error) { done(id, err) }
	st, err := s.stage(ctx, p, id)
	if err != nil {
		s.refuse(n, err, finish)
		return
	}
	defer st.release()
	s.apply(n, st.unit, st.header.Transient, func(tx *queue.Tx) error { return store(tx, st) }, finish)
}

// PutWait is an unnumbered Put that waits for the outcome.
func (s *Session) PutWait(ctx context.Context, p *Put) (id string, err error) {
	outcome := make(chan error, 1)
	s.Put(ctx, Number{}, p, func(given string, err error) {
		id = given
		outcome <- err
	})
	err = <-outcome
	return id, err
}

// store appends all of puts or none.
func (s *Session) store(tx *queue.Tx, puts []*staged) error {
	type placed struct {
		*staged
		queue *queue.Queue
		load  queue.Load // with that of the earlier puts to the same queue
	}
	places := make([]placed, 0, 1)
	var earlier map[string][]byte // digests by idKey, of those of puts that have their own ids
	if len(puts) > 1 {
		earlier = map[string][]byte{}
	}
	for _, st := range puts {
		repeat, err := st.repeats(tx, earlier)
		if err != nil {
			return err
		}
		if repeat {
			continue
		}
		if st.upload != nil {
			st.upload.releaseRoom(tx)
		}
		p := placed{staged: st, load: st.load()}
		p.queue, err = st.place(s.service.router, tx, &st.header, p.load)
		if err != nil {
			return err
		}
		for _, before := range slices.Backward(places) {
			if before.queue == p.queue {
				p.load = p.load.Plus(before.load)
				break
			}
		}
		if err := tx.Admit(p.queue, p.load, queue.StepPut); err != nil {
			return err
		}
		places = append(places, p)
	}
	for _, p := range places {
		s.remember(tx, p.staged)
		s.auditPut(tx, &p.header, p.to.Address)
		if p.log != nil {
			p.log.Publish(tx, &p.entry, &p.header)
		} else {
			tx.Append(p.queue, &p.entry, &p.header)
		}
	}
	return nil
}

// auditPut records a put, if its message has records. A publication has no address.
func (s *Session) auditPut(tx *queue.Tx, h *message.Header, to plan.Address) {
	if h.Kind != message.Bytes || s.service.router.View().AuditsPut(to, h.Topic) {
		r := audit.About(audit.Put, h, to.String())
		r.User, r.Address = s.user, s.address
		tx.Audit(r)
	}
}

// digestBytes is how much of a body's hash is kept with a producer's own id.
const digestBytes = 16

func idKey(destination, id string) string { return destination + "/" + id }

func (st *staged) idKey() string { return idKey(st.name()+st.header.Private, st.header.ID) }

// repeats reports whether the producer has used this id for this destination before, with the same body.
// It adds the put to earlier, unless that is nil.
func (st *staged) repeats(tx *queue.Tx, earlier map[string][]byte) (bool, error) {
	if !st.header.OwnID {
		return false, nil
	}
	key := st.idKey()
	digest := earlier[key]
	if digest == nil {
		digest, _ = queue.IDTable.Get(tx.Notes(false), key)
	}
	if earlier != nil {
		earlier[key] = st.digest[:digestBytes]
	}
	if digest != nil && !bytes.Equal(digest, st.digest[:digestBytes]) {
		return false, fault.New(fault.Conflict, "the id %q was already used for %s with another body",
			st.header.ID, st.name()).WithRemedy("give each message an id of its own")
	}
	return digest != nil, nil
}

func (s *Session) remember(tx *queue.Tx, st *staged) {
	if window := s.service.router.View().Self.DedupWindow; st.header.OwnID && window > 0 {
		queue.IDTable.SetFor(tx.Notes(false), st.idKey(), st.digest[:digestBytes], window)
	}
}

// Commit applies a transaction whole or not at all. It fills in the Header.ID of puts that lack one.
func (s *Session) Commit(ctx context.Context, n Number, t *Transaction, done func(error)) {
	puts, err := s.stageAll(ctx, n, t)
	for _, st := range puts {
		defer st.release()
	}
	var unit *queue.Unit
	var acks []*queue.Consumer
	if err == nil {
		unit, acks, err = unitOf(puts, t.Acks)
	}
	if err != nil || unit == nil {
		s.refuse(n, err, done)
		return
	}
	s.apply(n, unit, false, func(tx *queue.Tx) error {
		for i, c := range acks {
			if err := tx.CheckLease(c, t.Acks[i].Tag); err != nil {
				return err
			}
		}
		if err := s.storeBatch(tx, t.ID, puts); err != nil {
			return err
		}
		for i, c := range acks {
			tx.Ack(c, t.Acks[i].Tag)
		}
		return nil
	}, done)
}

// stageAll takes over the uploads of all puts, even those after a failed one.
func (s *Session) stageAll(ctx context.Context, n Number, t *Transaction) (puts []*staged, err error) {
	err = s.service.CheckTransaction(t.bytes())
	for i := range t.Puts {
		p := &t.Puts[i]
		if err != nil {
			if p.Upload != nil {
				p.Upload.Abort()
			}
			continue
		}
		id := p.Header.ID
		if id == "" {
			id = s.service.ids.Next()
		} else if n.N != 0 && !p.Header.OwnID {
			p.Header.ID = "" // a numbered producer draws ids itself, as it must know them after a repeat too
		}
		var st *staged
		st, err = s.stage(ctx, p, id)
		if err == nil {
			p.Header.ID, puts = id, append(puts, st)
		}
	}
	return puts, err
}

// unitOf returns the one unit that a transaction touches, and the queue's consumer behind each lease.
func unitOf(puts []*staged, leases []Lease) (unit *queue.Unit, acks []*queue.Consumer, err error) {
	var touched []*queue.Unit
	for _, st := range puts {
		touched = append(touched, st.unit)
	}
	for _, lease := range leases {
		c := leasesOf(lease.Consumer)
		if c == nil {
			return nil, nil, fault.New(fault.LeaseLost, "a message of the transaction is not leased, so nothing was committed").
				WithRemedy("receive it again from a queue or a consumer group")
		}
		acks, touched = append(acks, c), append(touched, c.Queue().Unit())
	}
	for _, u := range touched {
		unit = touched[0]
		if u != unit {
			return nil, nil, fault.New(fault.Invalid, "the transaction spans the units %s and %s", unit.Name(), u.Name()).
				WithRemedy("keep its queues in one unit")
		}
	}
	return unit, acks, nil
}

func (st *staged) load() queue.Load { return queue.LoadOf(&st.header, len(st.entry.Record)) }
