package web

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	maxLeases      = 4096     // of one user
	maxLeasedBytes = 64 << 20 // of one user's records that are kept for download
	// A body that needs no acknowledgement can be downloaded for this long.
	downloadTime = time.Minute
)

// A receiver is a consumer with the session of the request that opened it. Both last until that request has ended
// and all their leases have.
type receiver struct {
	session.Consumer
	session *session.Session
	queue   string
	users   atomic.Int64
}

// receiver opens a consumer. The caller must release it.
func (c *call) receiver(reading session.Reading) (*receiver, error) {
	consumer, err := c.session.Consume(reading)
	if err != nil {
		return nil, err
	}
	r := &receiver{Consumer: consumer, session: c.session, queue: reading.Queue}
	r.users.Store(1)
	c.session = nil
	return r, nil
}

func (r *receiver) release() {
	if r.users.Add(-1) == 0 {
		r.session.Close()
	}
}

func (r *receiver) term() time.Duration { return cmp.Or(r.LeaseTime(), downloadTime) }

// A lease is a delivery that a later request can download or settle.
type lease struct {
	name   string
	from   *receiver
	tag    uint64
	record message.Record // nil if the body was in the answer
	timer  *time.Timer
}

// leases holds those of every user.
type leases struct {
	mu     sync.Mutex // guards byUser and its accounts
	byUser map[string]*account
	ending sync.WaitGroup // one for each lease
}

type account struct {
	leases map[string]*lease
	bytes  int
}

func (t *leases) accountLocked(user string) *account {
	if t.byUser == nil {
		t.byUser = map[string]*account{}
	}
	if t.byUser[user] == nil {
		t.byUser[user] = &account{leases: map[string]*lease{}}
	}
	return t.byUser[user]
}

func (a *account) refusal() error {
	if len(a.leases) < maxLeases && a.bytes < maxLeasedBytes {
		return nil
	}
	return fault.New(fault.Full, "one user may hold %d leases over HTTP, with %s of small files and groups",
		maxLeases, names.FormatSize(maxLeasedBytes)).WithRemedy("acknowledge some first")
}

// room returns how many more leases the user may have, and an error if that is none.
func (t *leases) room(user string) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.accountLocked(user)
	return maxLeases - len(a.leases), a.refusal()
}

// add hands a delivery to the application for term, and returns the name of its lease.
func (t *leases) add(from *receiver, tag uint64, record message.Record, term time.Duration) (string, error) {
	l := &lease{name: strings.ToLower(rand.Text()), from: from, tag: tag, record: slices.Clone(record)}
	t.mu.Lock()
	a := t.accountLocked(from.session.User())
	err := a.refusal()
	if err == nil {
		a.leases[l.name], a.bytes = l, a.bytes+len(record)
		from.users.Add(1)
		t.ending.Add(1)
		l.timer = time.AfterFunc(term, func() {
			t.end(l, message.Nack, "it was not acknowledged within "+term.String(), func(error) {})
		})
	}
	t.mu.Unlock()
	if err != nil {
		return "", err
	}
	from.Hold(tag)
	return l.name, nil
}

var errLeaseLost = fault.New(fault.LeaseLost, "the lease has ended or is not this user's, so its message may be delivered again").
	WithRemedy("acknowledge sooner, extend the lease or raise ack_timeout")

// find returns nil for a lease that the user does not hold.
func (t *leases) find(user, name string) *lease {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.accountLocked(user).leases[name]
}

// extend starts l afresh, unless it has ended.
func (t *leases) extend(l *lease) bool {
	term := l.from.term()
	t.mu.Lock()
	running := l.timer.Stop()
	if running {
		l.timer.Reset(term)
	}
	t.mu.Unlock()
	if running {
		l.from.Hold(l.tag)
	}
	return running
}

// end settles l. done is as for session.Consumer.
func (t *leases) end(l *lease, outcome message.Outcome, reason string, done func(error)) {
	t.mu.Lock()
	a := t.accountLocked(l.from.session.User())
	held := a.leases[l.name] == l
	if held {
		l.timer.Stop()
		delete(a.leases, l.name)
		a.bytes -= len(l.record)
	}
	t.mu.Unlock()
	if !held {
		done(errLeaseLost)
		return
	}
	defer t.ending.Done()
	l.from.Settle([]uint64{l.tag}, outcome, reason, done)
	l.from.release()
}

// close ends every lease. No request may be running.
func (t *leases) close() {
	var all []*lease
	t.mu.Lock()
	for _, a := range t.byUser {
		all = slices.AppendSeq(all, maps.Values(a.leases))
	}
	t.mu.Unlock()
	for _, l := range all {
		t.end(l, message.Nack, "the node stopped", func(error) {})
	}
	t.ending.Wait()
}

type settleQuery struct {
	Reason string `json:"reason"`
}

// eachLease has change act on the leases that the path lists with commas. If some are lost, the others are changed.
func (s *server) eachLease(c *call, change func(l *lease, done func(error))) error {
	if err := c.noBody(); err != nil {
		return err
	}
	list := strings.Split(c.r.PathValue("lease"), ",")
	if len(list) > maxReceive {
		return fault.New(fault.Invalid, "the path names %d leases and the limit is %d", len(list), maxReceive).
			WithRemedy("name fewer")
	}
	outcomes := make(chan error, len(list))
	for _, name := range list {
		if l := s.leases.find(c.session.User(), name); l != nil {
			change(l, func(err error) { outcomes <- err })
		} else {
			outcomes <- errLeaseLost
		}
	}
	var failure error
	for range list {
		if err := <-outcomes; err != nil && (failure == nil || fault.CodeOf(failure) == fault.LeaseLost) {
			failure = err
		}
	}
	if failure == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return failure
}

func (s *server) settle(outcome message.Outcome) func(*call, settleQuery) error {
	return func(c *call, q settleQuery) error {
		if len(q.Reason) > message.MaxTextBytes {
			return fault.New(fault.Invalid, "the reason has %d bytes and the limit is %d",
				len(q.Reason), message.MaxTextBytes).WithRemedy("shorten it")
		}
		return s.eachLease(c, func(l *lease, done func(error)) { s.leases.end(l, outcome, q.Reason, done) })
	}
}

func (s *server) extend(c *call, _ admin.None) error {
	return s.eachLease(c, func(l *lease, done func(error)) {
		if s.leases.extend(l) {
			done(nil)
		} else {
			done(errLeaseLost)
		}
	})
}
