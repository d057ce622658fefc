package units

import (
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/queue"
)

// The pause between two looks at a failed unit doubles from the first to the second.
const (
	minProbePause = 100 * time.Millisecond
	maxProbePause = 10 * time.Second
)

// Recovered gives the cause of a unit's failure once that unit would work again. The unit stays out of service in
// this set: the node closes the set with all that used it, and opens a new one.
func (s *Set) Recovered() <-chan error { return s.recovered }

// watch closes a unit that fails, and waits until its store works again.
func (s *Set) watch(u *queue.Unit) {
	select {
	case <-s.stopping:
		return
	case <-u.Failed():
	}
	s.template.Log.Debug("closed a failed unit", "unit", u.Name(), "error", u.Close())
	s.await(u.Name(), u.Err(), func() error { return queue.Probe(s.options(u.Name()), u.Err()) })
}

// awaitOpening waits until a unit that would not open does.
func (s *Set) awaitOpening(name string, cause error) {
	s.await(name, cause, func() error {
		u, err := queue.Open(s.options(name))
		if err != nil {
			return err
		}
		return u.Close()
	})
}

func (s *Set) await(name string, cause error, probe func() error) {
	for pause := minProbePause; ; pause = min(2*pause, maxProbePause) {
		select {
		case <-s.stopping:
			return
		case <-time.After(pause):
		}
		if err := probe(); err != nil {
			s.template.Log.Debug("the unit does not work yet", "unit", name, "error", err)
			continue
		}
		select {
		case s.recovered <- fmt.Errorf("unit %s: %w", name, cause):
		default: // another unit has asked already
		}
		return
	}
}
