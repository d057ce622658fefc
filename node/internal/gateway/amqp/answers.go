package amqp

import (
	"bufio"
	"sync"

	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
)

// An answer settles one delivery. Usually the client has sent that, on the link from.
type answer struct {
	session *amqpSession
	from    *receiver // nil for a delivery of the node's
	id      uint32
	silent  bool        // the client has settled it already, and expects nothing
	state   codec.State // unless there is a refusal
	refusal error
	before  func(refusal error) // if not nil, runs before the client is told, and may block
}

// answers tells a client the outcomes of its requests, as they come and many in one write.
type answers struct {
	conn  *gateway.Conn
	added wake.Signal
	idle  wake.Signal

	mu    sync.Mutex // guards the rest
	ready []answer
	owed  int // expected, and not yet written
}

func newAnswers(conn *gateway.Conn) *answers {
	return &answers{conn: conn, added: wake.New(), idle: wake.New()}
}

// expect returns the done function of a call on the session, which sends a with the call's outcome.
func (q *answers) expect(a answer) (done func(error)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.owed++
	return func(refusal error) {
		a.refusal = refusal
		q.mu.Lock()
		q.ready = append(q.ready, a)
		q.mu.Unlock()
		q.added.Notify()
	}
}

// wait returns when every expected answer has been written, or the connection has ended.
func (q *answers) wait() {
	for {
		q.mu.Lock()
		owed := q.owed
		q.mu.Unlock()
		if owed == 0 {
			return
		}
		select {
		case <-q.idle:
		case <-q.conn.Ctx.Done():
			return
		}
	}
}

func (q *answers) run() error {
	var batch []answer
	for {
		select {
		case <-q.added:
		case <-q.conn.Ctx.Done():
			return nil
		}
		clear(batch)
		q.mu.Lock()
		batch, q.ready = q.ready, batch[:0]
		q.mu.Unlock()
		for _, a := range batch {
			if a.before != nil {
				a.before(a.refusal)
			}
		}
		if err := q.conn.Write(func(out *bufio.Writer) error { return writeAnswers(out, batch) }); err != nil {
			return err
		}
		q.mu.Lock()
		q.owed -= len(batch)
		q.mu.Unlock()
		q.idle.Notify()
	}
}

// writeAnswers settles each run of like deliveries with one frame.
func writeAnswers(out *bufio.Writer, batch []answer) error {
	for len(batch) > 0 {
		a, n := &batch[0], 1
		for n < len(batch) && batch[n].follows(&batch[n-1]) {
			n++
		}
		batch = batch[n:]
		if err := a.write(out, uint32(n)); err != nil {
			return err
		}
		if a.from != nil {
			if err := a.from.renewCredit(out, uint32(n)); err != nil {
				return err
			}
		}
	}
	return out.Flush()
}

func (a *answer) follows(last *answer) bool {
	return a.id == last.id+1 && a.session == last.session && a.from == last.from && a.silent == last.silent &&
		a.state == last.state && a.refusal == nil && last.refusal == nil
}

// write settles n deliveries from this one on.
func (a *answer) write(out *bufio.Writer, n uint32) error {
	state := a.state
	switch {
	case a.silent && a.refusal != nil:
		return a.from.writeDetach(out, true, a.refusal) // there is no other way to tell
	case a.silent:
		return nil
	case a.refusal != nil && a.from == nil:
		state = codec.State{Outcome: codec.IsReleased} // its message will come again
	case a.refusal != nil:
		state = codec.State{Outcome: codec.IsRejected, Error: amqpError(a.refusal)}
		if a.state.Outcome == codec.IsAccepted {
			state.Transaction = a.state.Transaction
		}
	}
	return writeFrame(out, a.session.channel,
		codec.Disposition{Receiver: a.from != nil, First: a.id, Last: a.id + n - 1, Settled: true, State: state})
}
