package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/client"
)

// A kind is a way of sending.
type kind string

const (
	plain     kind = "plain" // pipelined bursts of byte messages
	grouped   kind = "group"
	file      kind = "file"
	twoPhase  kind = "twophase"
	published kind = "pub"
	largeFile kind = "largefile" // of 8 MiB and more
	bulk      kind = "bulk"      // transactions of 20 MB
	timed     kind = "timed"     // with lifetimes and delays
)

// A stream is what one producer sends to one destination.
type stream struct {
	kind
	from, to string
	priority int
	every    int // paces between puts, on average
}

// A workload is the streams of a run, and where their messages come out.
type workload struct {
	streams    []stream
	live, held []string // queues that are consumed all along, and only at the end
	inboxes    []string
	groups     []string // consumer groups
}

var everyKind = workload{
	streams: []stream{
		{plain, "d", "live@c", 4, 2},
		{plain, "c", "live@d", 9, 3},
		{plain, "b", "live@b", 4, 3},
		{plain, "d", "capped@a", 2, 4},
		{plain, "c", "held@b", 4, 4},
		{plain, "b", "work", 4, 3},
		{plain, "a", ledger, 4, 6},
		{grouped, "c", "live@d", 4, 6},
		{grouped, "d", "held@a", 5, 12},
		{grouped, "a", "work", 4, 12},
		{file, "d", "live@c", 0, 8},
		{file, "c", "inbox@b", 4, 8},
		{file, "a", "inbox@a", 4, 12},
		{twoPhase, "a", "live@d", 4, 4},
		{published, "c", "ticks.c", 4, 4},
		{published, "d", "ticks.d", 4, 4},
		{largeFile, "c", "inbox@b", 3, 150},
		{bulk, "b", "live@b", 4, 150},
		{timed, "d", "brief@c", 4, 4},
		{plain, "c", parked, 4, 6},
	},
	live:    []string{"live@b", "live@c", "live@d", "capped@a", "books@b", "books@c", "brief@c"},
	held:    []string{"held@a", "held@b"},
	inboxes: []string{"inbox@a", "inbox@b"},
	groups:  []string{"readers@a", "readers@d"},
}

var (
	workMembers = []string{"jobs@a", "jobs@c", "jobs@d"}
	books       = []string{"books@b", "books@c"}
)

const (
	ledger          = "ledger@b"           // what arrives here is passed on to all the books by one transaction
	parked, movedTo = "parked@a", "live@d" // an operator keeps moving what is in the first to the second
	receipts        = "receipts@a"         // of timed messages
)

func (s stream) name() string {
	return fmt.Sprint(s.kind, "-", s.from, "-", strings.NewReplacer("@", "-", ".", "-").Replace(s.to))
}

// expect returns what is promised of the stream's nth message.
func (r *run) expect(s stream, n int) put {
	p := put{label: label{s.name(), n}, places: []string{s.to}, ordered: r.shape.keepsOrder || strings.HasSuffix(s.to, "@"+s.from)}
	switch {
	case s.kind == published:
		p.places = r.workload.groups
	case s.to == ledger:
		p.places, p.ordered = books, false // a failed transaction is a retry
	case s.to == parked:
		p.places, p.ordered = []string{movedTo}, false
	case s.kind == timed || s.to == "work" || slices.Contains(r.workload.inboxes, s.to): // delays reorder; a folder shows no order
		p.ordered = false
	}
	return p
}

// content returns the bytes of a message, or of its nth member. They follow from the label, so a consumer can check
// them. Some are too large for a record, and go through the spool. Most of those share their second half with others of
// their stream, and so can travel as deltas.
func content(l label, member int) []byte {
	source := rand.NewChaCha8(blake3.Sum256(fmt.Append(nil, l, "/", member)))
	random, largeOneIn := rand.New(source), 400
	if strings.HasPrefix(l.stream, string(file)) {
		largeOneIn = 2
	} else if member == 1 {
		largeOneIn = 3
	}
	size := random.IntN(2500)
	switch {
	case strings.HasPrefix(l.stream, string(largeFile)):
		size = 8<<20 + random.IntN(4<<20)
	case strings.HasPrefix(l.stream, string(bulk)):
		size = bulkBodyBytes
	case random.IntN(largeOneIn) == 0:
		size = 200<<10 + random.IntN(300<<10)
	}
	body := make([]byte, size)
	_, _ = source.Read(body) // it cannot fail
	if size > 256<<10 && random.IntN(4) > 0 {
		_, _ = rand.NewChaCha8(blake3.Sum256([]byte(l.stream))).Read(body[size/2:])
	}
	return body
}

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return confirmed
	case errors.Is(err, client.ErrUnknown):
		return unknown
	}
	return refused
}

// pause waits, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// produce sends the stream until producing ends. A put that is under way then is seen through.
func (r *run) produce(producing context.Context, c *client.Client, s stream, random *rand.Rand) {
	for n := 1; pause(producing, time.Duration(random.Int64N(2*int64(s.every)*int64(r.pace)))); {
		if s.kind == bulk {
			r.sendBulk(s, n)
			n += bulkPuts
			continue
		}
		burst := 1
		if s.kind == plain || s.kind == published || s.kind == timed {
			burst += random.IntN(8)
		}
		puts, waits := make([]put, burst), make([]func() error, burst)
		for i := range puts {
			puts[i] = r.expect(s, n)
			waits[i] = r.send(c, s, &puts[i], random)
			n++
		}
		for i, p := range puts {
			err := waits[i]()
			p.outcome = outcomeOf(err)
			r.history.addPut(p)
			r.noteError("put", err)
		}
	}
}

var errRolledBack = errors.New("rolled back")

// send starts a put, and returns a function that waits for its outcome.
func (r *run) send(c *client.Client, s stream, p *put, random *rand.Rand) (wait func() error) {
	m := client.Message{Queue: s.to, Name: p.String(), Priority: &s.priority}
	var err error
	switch s.kind {
	case grouped:
		m.Group, p.members = new(client.Group), 1+random.IntN(30)
		defer m.Group.Close()
		for i := 1; i <= p.members && err == nil; i++ {
			err = m.Group.Add(client.Message{Body: content(p.label, i)})
		}
		if err == nil {
			_, err = c.Put(r.ctx, m)
		}
	case file, largeFile:
		m.File = r.network.Path(m.Name)
		defer os.Remove(m.File)
		err = os.WriteFile(m.File, content(p.label, 0), 0o600)
		if err == nil {
			_, err = c.Put(r.ctx, m)
		}
	case twoPhase:
		m.Body, m.ID, m.Producer = content(p.label, 0), m.Name, "bank"
		err = r.prepareAndDecide(c, m, random.IntN(4) > 0)
	default:
		m.Body = content(p.label, 0)
		if s.kind == published {
			m.Queue, m.Topic = "", s.to
		}
		if s.kind == timed {
			setTimes(&m, p, random)
		}
		var pending *client.Pending
		pending, err = c.PutAsync(r.ctx, m)
		if err == nil {
			return func() error { _, err := pending.Wait(r.ctx); return err }
		}
	}
	return func() error { return err }
}

// setTimes gives a message a lifetime that it will probably outlive, or one that it cannot, and sometimes a delay.
func setTimes(m *client.Message, p *put, random *rand.Rand) {
	m.ID, m.Receipt, m.TTL = m.Name, receipts, 24*time.Hour
	p.shortLived = random.IntN(2) == 0
	if p.shortLived {
		m.TTL = time.Duration(1+random.IntN(2000)) * time.Millisecond
	}
	if random.IntN(3) == 0 {
		m.Delay = min(time.Duration(random.IntN(1000))*time.Millisecond, m.TTL/2)
	}
}

// prepareAndDecide leaves nothing undecided. It returns nil if the message was committed.
func (r *run) prepareAndDecide(c *client.Client, m client.Message, commit bool) error {
	_, err := c.Prepare(r.ctx, m)
	if outcomeOf(err) == refused {
		return err
	}
	decision, result := client.Rollback, errRolledBack
	if err == nil && commit {
		decision, result = client.Commit, nil
	}
	for {
		// "Not found" follows an earlier try that did work. Had the node lost the message, it will be missed.
		err = c.Decide(r.ctx, m.ID, decision)
		if err == nil || errors.Is(err, client.ErrNotFound) {
			return result
		}
		r.noteError("decide", err)
		if !pause(r.ctx, retryPause) {
			return client.ErrUnknown
		}
	}
}

// expectedErrors are those that faults give cause for.
var expectedErrors = []error{
	client.ErrFull, client.ErrUnknown, client.ErrLeaseLost, client.ErrClosed, errRolledBack, context.Canceled,
}

// noteError counts an error of a client call for the summary.
func (r *run) noteError(call string, err error) {
	if err == nil || r.ctx.Err() != nil {
		return
	}
	if i := slices.IndexFunc(expectedErrors, func(e error) bool { return errors.Is(err, e) }); i >= 0 {
		err = expectedErrors[i]
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errors[fmt.Sprint(call, ": ", err)]++
}
