package session

import (
	"context"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// PreparedQueue holds the undecided two-phase puts of a unit. A message comes due in it when its producer should be
// asked, so the asking is a consumer's work, and the queue's retries do the timing and the counting.
var PreparedQueue = queue.Name{Kind: queue.Prepared, Queue: "prepared"}

// Prepare stores a message without delivering it, until Decide. Header.Producer must be set.
func (s *Session) Prepare(ctx context.Context, n Number, p *Put, done func(id string, err error)) {
	s.put(ctx, n, p, done, func(tx *queue.Tx, st *staged) error {
		if st.header.Producer == "" {
			return fault.New(fault.Invalid, "a two-phase put needs a producer group, which the node can ask about it").
				WithRemedy("name one")
		}
		if repeat, err := st.repeats(tx, nil); repeat || err != nil {
			return err
		}
		q := tx.Queue(PreparedQueue)
		if st.upload != nil {
			st.upload.releaseRoom(tx)
		}
		if err := tx.Admit(q, st.load(), queue.StepPut); err != nil {
			return err
		}
		s.remember(tx, st)
		st.entry.For = st.name()
		tx.Append(q, &st.entry, &st.header)
		s.service.checks.watch(q)
		return nil
	})
}

// Decide commits or rolls back a prepared message.
func (s *Session) Decide(n Number, id string, commit bool, done func(error)) {
	notFound := fault.New(fault.NotFound, "no prepared message has the id %q", id).
		WithRemedy("it has been decided or dead-lettered")
	var refusal error = notFound
	for _, u := range s.service.units.All() {
		found := false
		err := u.View(func(tx *queue.ReadTx) { found = findPrepared(tx, id, func(*queue.Stored) {}) })
		if err != nil {
			refusal = err // the message may lie in this unit
		}
		if err != nil || !found {
			continue
		}
		s.apply(n, u, false, func(tx *queue.Tx) error {
			var err error = notFound
			findPrepared(tx.ReadTx, id, func(m *queue.Stored) { err = s.decide(tx, m, commit) })
			return err
		}, done)
		return
	}
	s.refuse(n, refusal, done)
}

func findPrepared(tx *queue.ReadTx, id string, visit func(*queue.Stored)) (found bool) {
	var cursor queue.Cursor
	for finished := id == ""; !finished && !found; {
		finished = tx.Browse(tx.Queue(PreparedQueue), &cursor, message.Selector{ID: id}, func(m *queue.Stored) bool {
			found = true
			visit(m)
			return false
		})
	}
	return found
}

func (s *Session) decide(tx *queue.Tx, m *queue.Stored, commit bool) error {
	r := s.service.router
	v := r.View()
	if err := s.mayPutTo(v, m.For, m.Header.Producer); err != nil {
		return err
	}
	if _, publication := TopicOf(m.For); commit && publication {
		if err := s.service.broker.Commit(tx, &message.Entry{Record: m.Record, Age: m.Age}, &m.Header); err != nil {
			return err
		}
		s.auditPut(tx, &m.Header, plan.Address{})
	} else if commit {
		to, err := v.Destination(m.For)
		if err != nil {
			return err
		}
		record := func() { s.auditPut(tx, &m.Header, to.Address) }
		if err := r.Forward(tx, &to, message.Entry{Record: m.Record, Age: m.Age}, m.Header, record); err != nil {
			return err
		}
	} else if m.Header.OwnID {
		queue.IDTable.Delete(tx.Notes(false), idKey(m.For, m.Header.ID)) // it was never put, so it may be put again
	}
	tx.Remove(m)
	return nil
}

// AnswerChecks offers this session as a member of a producer group until it closes. The node calls ask, which must
// not block, about messages that have stayed undecided. The answer is a call to Decide, or silence.
func (s *Session) AnswerChecks(producer string, ask func(message.Entry)) error {
	if err := names.CheckProducer(producer, s.service.router.View().StrictNames); err != nil {
		return fault.New(fault.Invalid, "%v", err)
	}
	return s.service.checks.join(producer, answerer{s, ask})
}
