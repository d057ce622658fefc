package session

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/queue"
)

// PreparedQueue holds the undecided two-phase puts of a unit. A message comes due in it when its producer should be
// asked, so the asking is a consumer's work, and the queue's retries do the timing and the counting.
var PreparedQueue = queue.Name{Kind: queue.Prepared, Queue: "prepared"}

// maxProducerGroups is the number of groups for which one session may answer.
const maxProducerGroups = 64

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
		s.service.watch(q)
		return nil
	})
}

// Decide commits or rolls back a prepared message.
func (s *Session) Decide(n Number, id string, commit bool, done func(error)) {
	notFound := fault.New(fault.NotFound, "no prepared message has the id %q", id).
		WithRemedy("it has been decided or dead-lettered")
	var refusal error = notFound
	for _, u := range s.service.router.Units.All() {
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
		if err := r.Broker.Commit(tx, &message.Entry{Record: m.Record, Age: m.Age}, &m.Header); err != nil {
			return err
		}
	} else if commit {
		to, err := v.Destination(m.For)
		if err != nil {
			return err
		}
		if err := r.Forward(tx, &to, message.Entry{Record: m.Record, Age: m.Age}, m.Header); err != nil {
			return err
		}
	} else if m.Header.OwnID {
		queue.IDTable.Delete(tx.Notes(false), idKey(m.For, m.Header.ID)) // it was never put, so it may be put again
	}
	tx.Remove(m)
	return nil
}

// checks is the sessions that answer for producer groups, and the goroutines that ask them.
type checks struct {
	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup

	mu        sync.Mutex
	watched   map[*queue.Queue]bool
	answerers map[string][]answerer
}

type answerer struct {
	session *Session
	ask     func(message.Entry)
}

// AnswerChecks offers this session as a member of a producer group until it closes. The node calls ask, which must
// not block, about messages that have stayed undecided. The answer is a call to Decide, or silence.
func (s *Session) AnswerChecks(producer string, ask func(message.Entry)) error {
	if err := names.CheckProducer(producer, s.service.router.View().StrictNames); err != nil {
		return fault.New(fault.Invalid, "%v", err)
	}
	c := &s.service.checks
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(s.producerGroups, producer) {
		if len(s.producerGroups) == maxProducerGroups {
			return fault.New(fault.Invalid, "one connection may answer for at most %d producer groups", maxProducerGroups)
		}
		s.producerGroups = append(s.producerGroups, producer)
		c.answerers[producer] = append(c.answerers[producer], answerer{s, ask})
	}
	return nil
}

func (c *checks) leave(s *Session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, producer := range s.producerGroups {
		c.answerers[producer] = slices.DeleteFunc(c.answerers[producer], func(a answerer) bool { return a.session == s })
		if len(c.answerers[producer]) == 0 {
			delete(c.answerers, producer)
		}
	}
}

func (s *Service) startChecks() {
	c := &s.checks
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.watched, c.answerers = map[*queue.Queue]bool{}, map[string][]answerer{}
	s.router.Units.EachQueue(func(_ *queue.ReadTx, q *queue.Queue) {
		if q.Name() == PreparedQueue {
			s.watch(q)
		}
	})
}

func (s *Service) stopChecks() {
	s.checks.mu.Lock()
	s.checks.stop()
	s.checks.mu.Unlock()
	s.checks.wg.Wait()
}

// watch makes sure that a goroutine asks about the messages of q. The unit may be locked.
func (s *Service) watch(q *queue.Queue) {
	c := &s.checks
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.watched[q] && c.ctx.Err() == nil {
		c.watched[q] = true
		c.wg.Go(func() { s.askAbout(q) })
	}
}

// askAbout returns when the service or the unit stops.
func (s *Service) askAbout(q *queue.Queue) {
	consumer, err := q.Consume(message.Selector{})
	if err != nil {
		return
	}
	defer consumer.Close()
	for consumer.Grant(64); ; {
		batch, err := consumer.Next(s.checks.ctx)
		if err != nil {
			return
		}
		for _, d := range batch.Deliveries {
			if limit := s.router.View().Self.PrepareChecks; d.Attempts > limit {
				consumer.Settle([]uint64{d.Tag}, message.Reject,
					fmt.Sprintf("the two-phase put stayed undecided after %d checks; a redrive commits it", limit), nil)
				continue
			}
			consumer.Settle([]uint64{d.Tag}, message.Nack, "", nil)
			s.ask(d.Entry)
		}
		consumer.Grant(len(batch.Deliveries))
	}
}

// ask turns to another member of the producer group each time, among those who could decide the message.
func (s *Service) ask(e message.Entry) {
	var h message.Header
	_ = e.Record.DecodeHeader(&h) // it is stored, so it decodes
	s.checks.mu.Lock()
	members := slices.Clone(s.checks.answerers[h.Producer])
	s.checks.mu.Unlock()
	members = slices.DeleteFunc(members, func(a answerer) bool {
		return a.session.mayPutTo(s.router.View(), e.For, h.Producer) != nil
	})
	if len(members) > 0 {
		members[e.Attempts%len(members)].ask(e)
	}
}
