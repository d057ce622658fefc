package native

import (
	"errors"
	"sync"

	"github.com/postroad-mq/postroad/internal/message"
)

var errReplaced = errors.New("the client has connected again")

// producers lets one connection at a time speak for a source. A client can reconnect while its old connection is
// still storing a large put, and the repeat of that put must not be judged before the first has its outcome.
type producers struct {
	mu     sync.Mutex // guards latest
	latest map[producerName]*turn
}

// A producerName includes the user, because anyone who reads a message can tell its source.
type producerName struct {
	user   string
	source message.Source
}

type turn struct {
	end  func(cause error)
	over chan struct{}
}

// join ends the producer's earlier connection. The function that it returns calls work once that one's work is over.
func (p *producers) join(name producerName, end func(cause error)) func(work func()) {
	mine := &turn{end: end, over: make(chan struct{})}
	p.mu.Lock()
	earlier := p.latest[name]
	p.latest[name] = mine
	p.mu.Unlock()
	return func(work func()) {
		if earlier != nil {
			earlier.end(errReplaced)
			<-earlier.over
		}
		work()
		close(mine.over)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.latest[name] == mine {
			delete(p.latest, name)
		}
	}
}
