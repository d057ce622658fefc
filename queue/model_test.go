package queue

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

var seeds = flag.Int("seeds", 8, "how many seeds each property test tries")

// The model's clock moves in ticks, and every duration ends between two of them.
const tick = 10 * time.Minute

type modelMessage struct {
	message.Header
	body         string
	due, expires time.Duration
	attempts     int
	holder       *modelConsumer
	delivery     message.Delivery
	held         bool
	leaseEnds    time.Duration
}

type modelConsumer struct {
	*Consumer
	selector message.Selector
	where    Condition
	stale    []message.Delivery // whose leases have ended
}

// A model is the list of messages that a queue should hold, and what should become of them.
type model struct {
	*rig
	rand      *rand.Rand
	time      time.Duration
	messages  []*modelMessage
	dead      []*modelMessage
	consumers []*modelConsumer
	made      int
}

func TestQueueAgainstModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			m := &model{rand: rand.New(rand.NewPCG(seed, 0)), rig: newRig(t, func(r *rig) {
				r.policy.Retries, r.policy.Ordered, r.policy.DeadLetterExpired = 2, seed&1 != 0, seed&2 != 0
				if seed%3 != 2 {
					r.maxCached = 0
				}
			})}
			steps := []func(){m.put, m.put, m.put, m.get, m.get, m.get, m.get, m.end, m.end, m.end, m.end, m.wait, m.rare}
			for range 250 {
				pick(m.rand, steps)()
				m.check()
			}
			m.finish()
		})
	}
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func (m *model) oneIn(n int) bool { return m.rand.IntN(n) == 0 }
func (m *model) key() string      { return pick(m.rand, []string{"", "a", "b", "c", "d"}) }

func (m *model) put() {
	var drafts []*draft
	for range 1 + m.rand.IntN(6) {
		m.made++
		h := message.Header{
			ID: fmt.Sprint("m", m.made), Priority: pick(m.rand, []uint8{0, 4, 4, 4, 9}), Transient: m.oneIn(5),
			Key: m.key(), Name: m.key(), HasRetries: m.oneIn(5), Retries: m.rand.IntN(2),
		}
		mm := &modelMessage{body: h.ID}
		if m.oneIn(4) {
			h.Delay = time.Duration(m.rand.IntN(4))*tick + tick/2
			mm.due = m.time + h.Delay
		}
		if m.oneIn(3) {
			h.TTL = h.Delay.Truncate(tick) + time.Duration(1+m.rand.IntN(4))*tick + tick/2
			mm.expires = m.time + h.TTL
		}
		if m.oneIn(6) {
			h.Kind, h.Members = message.Group, 1+m.rand.IntN(5)
		}
		d := m.draft(h, []byte(mm.body))
		if m.oneIn(15) {
			var release func()
			mm.body = "shared " + m.key()
			d, release = m.spooled(h, []byte(mm.body))
			defer release()
		}
		mm.Header = d.header
		m.messages, drafts = append(m.messages, mm), append(drafts, d)
	}
	m.t.Logf("put up to m%d", m.made)
	m.must(m.offer(orders, StepPut, drafts...))
}

func (m *model) selector() message.Selector {
	switch n := m.rand.IntN(6); {
	case n == 0:
		return message.Selector{Key: m.key()}
	case m.policy.Ordered: // any other selector takes messages out of their key's order
	case n == 1:
		return message.Selector{Name: m.key(), Key: m.key()}
	case n == 2:
		return message.Selector{ID: fmt.Sprint("m", m.made-m.rand.IntN(10))}
	}
	return message.Selector{}
}

func (m *model) newConsumer() *modelConsumer {
	c := &modelConsumer{selector: m.selector()}
	if m.oneIn(3) {
		unwanted := m.key()
		c.where = Condition{Text: "not " + unwanted, Accepts: func(h *message.Header) bool { return h.Key != unwanted }}
	}
	var err error
	c.Consumer, err = m.queue(orders).ConsumeWhere(c.selector, c.where)
	m.must(err)
	return c
}

func (m *model) get() {
	if len(m.consumers) < 3 {
		m.consumers = append(m.consumers, m.newConsumer())
	}
	c, n := pick(m.rand, m.consumers), 1+m.rand.IntN(8)
	got := m.take(c.Consumer, n)
	for _, d := range got {
		id := headerOf(d.Entry).ID
		m.t.Logf("delivered %s to %+v", id, c.selector)
		i := slices.IndexFunc(m.messages, func(mm *modelMessage) bool { return mm.ID == id })
		if i < 0 || !m.available(c, m.messages[i]) {
			m.t.Fatalf("%s was delivered, and is gone, leased, not due or not selected", id)
		}
		mm := m.messages[i]
		m.checkTurn(c, i)
		equal(m.t, "attempts of "+id, d.Attempts, mm.attempts+1)
		equal(m.t, "body of "+id, m.bodyOf(c, d), mm.body)
		mm.holder, mm.delivery, mm.held, mm.leaseEnds = c, d, !m.oneIn(3), m.time+m.policy.AckTimeout
		if mm.held {
			c.Hold(d.Tag)
		}
	}
	for _, mm := range m.messages {
		if len(got) < n && m.available(c, mm) && !m.keyBusy(mm.Key) {
			m.t.Fatalf("%s was not delivered to %+v: %+v", mm.ID, c.selector, mm)
		}
	}
}

func (m *model) bodyOf(c *modelConsumer, d message.Delivery) string {
	if !headerOf(d.Entry).Spooled {
		return string(d.Record.Body())
	}
	f, err := c.Open(d.Tag)
	m.must(err)
	defer f.Close()
	body, err := io.ReadAll(f)
	m.must(err)
	return string(body)
}

func (m *model) available(c *modelConsumer, mm *modelMessage) bool {
	return mm.holder == nil && mm.due <= m.time && c.selector.Matches(&mm.Header) && (c.where.Accepts == nil || c.where.Accepts(&mm.Header))
}

func (m *model) keyBusy(key string) bool {
	return m.policy.Ordered && slices.ContainsFunc(m.messages, func(mm *modelMessage) bool {
		return mm.Key == key && (mm.holder != nil || mm.attempts > 0 && mm.due > m.time)
	})
}

// checkTurn fails if some message should have been delivered before the ith.
func (m *model) checkTurn(c *modelConsumer, i int) {
	mm := m.messages[i]
	for j, other := range m.messages {
		ahead := j < i && other.Priority == mm.Priority && other.Transient == mm.Transient
		if m.policy.Ordered {
			if other.Key == mm.Key && (other.holder != nil || ahead && other.Delay == 0) {
				m.t.Fatalf("%s was delivered while %s has the turn of key %q", mm.ID, other.ID, mm.Key)
			}
		} else if m.available(c, other) && (ahead || other.Priority > mm.Priority) {
			m.t.Fatalf("%s was delivered before %s", mm.ID, other.ID)
		}
	}
}

// end settles some leases, and tries one that has ended.
func (m *model) end() {
	for _, mm := range slices.Clone(m.messages) {
		if mm.holder == nil || m.oneIn(2) {
			continue
		}
		outcome := pick(m.rand, []message.Outcome{message.Ack, message.Ack, message.Ack, message.Nack, message.Nack, message.Reject, message.Release})
		m.t.Logf("settle %s with %d", mm.ID, outcome)
		m.must(m.settle(mm.holder.Consumer, outcome, mm.delivery))
		m.apply(mm, outcome)
	}
	for _, c := range m.consumers {
		if len(c.stale) > 0 {
			if err := m.settle(c.Consumer, message.Ack, c.stale...); !errors.Is(err, fault.LeaseLost) {
				m.t.Fatalf("acknowledging an ended lease: %v", err)
			}
			c.stale = nil
		}
	}
}

func (m *model) apply(mm *modelMessage, outcome message.Outcome) {
	mm.holder.stale = append(mm.holder.stale, mm.delivery)
	mm.holder = nil
	switch outcome {
	case message.Ack, message.Reject:
		m.remove(mm, outcome == message.Reject)
	case message.Nack:
		limit := m.policy.Retries
		if mm.HasRetries {
			limit = mm.Retries
		}
		mm.due = m.time + min(m.policy.RetryDelay<<mm.attempts, m.policy.MaxRetryDelay)
		mm.attempts++
		if mm.attempts > limit {
			m.remove(mm, true)
		}
	}
}

func (m *model) abandon(mm *modelMessage) {
	if mm.held {
		m.apply(mm, message.Nack)
	} else {
		m.apply(mm, message.Release)
	}
}

func (m *model) remove(mm *modelMessage, dead bool) {
	m.messages = slices.DeleteFunc(m.messages, func(other *modelMessage) bool { return other == mm })
	if dead {
		m.dead = append(m.dead, mm)
	}
}

func (m *model) wait() {
	m.t.Log("wait")
	m.time += tick
	m.advance(tick)
	for _, mm := range slices.Clone(m.messages) {
		if mm.holder != nil && mm.leaseEnds <= m.time {
			m.abandon(mm)
		}
	}
}

func (m *model) rare() {
	switch n := m.rand.IntN(5); {
	case n == 0:
		m.reopen(time.Duration(m.rand.IntN(2)) * tick)
	case n == 1:
		m.purge(message.Selector{Key: m.key(), Name: m.key()})
	case len(m.consumers) > 0:
		m.t.Log("close a consumer")
		c := m.consumers[0]
		m.consumers = m.consumers[1:]
		c.Close()
		for _, mm := range slices.Clone(m.messages) {
			if mm.holder == c {
				m.abandon(mm)
			}
		}
	}
}

func (m *model) reopen(down time.Duration) {
	m.t.Logf("restart after %s", down)
	m.restart(down + 2*time.Second) // what expired while it was leased is looked at once a second
	m.time += down
	transient := func(mm *modelMessage) bool { return mm.Transient }
	m.messages, m.dead, m.consumers = slices.DeleteFunc(m.messages, transient), slices.DeleteFunc(m.dead, transient), nil
	for _, mm := range m.messages {
		mm.holder = nil
	}
}

func (m *model) purge(selector message.Selector) {
	m.t.Logf("purge %+v", selector)
	got, err := m.queue(orders).Sweep(m.t.Context(), selector, func(tx *Tx, s *Stored) (bool, error) {
		tx.OldestAge(s.ref.seg.lane.queue) // a read inside a visit must leave the visited segment in the cache
		return true, nil
	})
	m.must(err)
	var want int64
	for _, mm := range slices.Clone(m.messages) {
		if mm.holder == nil && selector.Matches(&mm.Header) {
			want += mm.Count()
			m.remove(mm, false)
		}
	}
	equal(m.t, "purged", got, want)
}

func (m *model) expired(mm *modelMessage) bool { return mm.expires != 0 && mm.expires <= m.time }

func (m *model) check() {
	m.quiesce()
	for _, mm := range slices.Clone(m.messages) {
		if mm.holder == nil && m.expired(mm) {
			m.remove(mm, m.policy.DeadLetterExpired)
		}
	}
	for name, messages := range map[Name][]*modelMessage{orders: m.messages, {Queue: deadQueue}: m.dead} {
		var count, bytes int64
		var want []string
		for _, mm := range messages {
			count, bytes = count+mm.Count(), bytes+mm.Size
			if name != orders || !m.expired(mm) {
				want = append(want, mm.ID)
			}
		}
		stats := m.stats(name)
		equal(m.t, "messages and bytes of "+name.Queue, [2]int64{stats.Messages, stats.Bytes}, [2]int64{count, bytes})
		if m.oneIn(8) { // always looking would hide what only a first look gets wrong
			got := m.list(name)
			slices.Sort(got)
			slices.Sort(want)
			equal(m.t, name.Queue, strings.Join(got, " "), strings.Join(want, " "))
		}
	}
}

// finish empties the unit, and checks that nothing is left of its messages.
func (m *model) finish() {
	m.reopen(5 * tick)
	m.check()
	equal(m.t, "messages drained", len(m.drain(orders)), len(m.messages))
	equal(m.t, "dead letters drained", len(m.drain(Name{Queue: deadQueue})), len(m.dead))
	equal(m.t, "used bytes", m.Status().UsedBytes, 0)
	equal(m.t, "damage", strings.Join(m.said(event.Damage), "\n"), "")
	m.must(m.View(func(*ReadTx) {
		for _, prefix := range []string{segmentPrefix, statePrefix, timerPrefix, termPrefix, bodyPrefix} {
			equal(m.t, "keys left under "+prefix, len(m.onDisk.keys(prefix, "", -1)), 0)
		}
		equal(m.t, "cached bytes", m.cache.bytes, 0)
	}))
	m.eventually("the spool is empty", func() bool {
		bodies, err := os.ReadDir(filepath.Join(m.dir, "spool", "bodies"))
		return err == nil && len(bodies) == 0
	})
}
