package channel

import (
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/wake"
)

// A mailbox holds functions for the goroutine that owns it.
type mailbox struct {
	wake wake.Signal

	spare []func() // belongs to the owner

	mu     sync.Mutex // guards posted
	posted []func()
}

func newMailbox() *mailbox { return &mailbox{wake: wake.New()} }

// Post never blocks.
func (m *mailbox) Post(f func()) {
	m.mu.Lock()
	m.posted = append(m.posted, f)
	m.mu.Unlock()
	m.wake.Notify()
}

// runPosted is for the owner, after wake.
func (m *mailbox) runPosted() {
	m.mu.Lock()
	posted := m.posted
	m.posted = m.spare
	m.mu.Unlock()
	for _, f := range posted {
		f()
	}
	clear(posted)
	m.spare = posted[:0]
}

// A loop is the flow.Loop of a real session.
type loop struct {
	*mailbox
	jobs int
}

func newLoop() *loop { return &loop{mailbox: newMailbox()} }

func (l *loop) Now() time.Time { return time.Now() }

func (l *loop) Go(work, then func()) {
	l.jobs++
	go func() {
		work()
		l.Post(func() {
			l.jobs--
			then()
		})
	}()
}

func (l *loop) After(d time.Duration, f func()) { time.AfterFunc(d, func() { l.Post(f) }) }

// finishJobs returns when no job is left.
func (l *loop) finishJobs() {
	for l.jobs > 0 {
		<-l.wake
		l.runPosted()
	}
}

// askLoop returns the result of question, run on the loop. It reports false if the session ends first.
func askLoop[T any](l *loop, ended <-chan struct{}, question func() T) (answer T, ok bool) {
	answers := make(chan T, 1)
	l.Post(func() { answers <- question() })
	select {
	case answer = <-answers:
		return answer, true
	case <-ended:
		return answer, false
	}
}
