package topiclog

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

// The queues beside a log have its name, and one of these as Via.
const (
	viaKept    = "kept"    // each topic's latest publication, once retention has come to it
	viaDelayed = "delayed" // this node's publications that are not due
	viaFetched = "fetched" // stays empty, and holds room for bodies that are fetched as history
)

// An ID names a log on any node.
type ID struct {
	Unit  string `json:"unit"`
	Match string `json:"match"`
}

// MayHold reports whether the log can have publications that match a pattern.
func (id ID) MayHold(pattern string) bool {
	return id.Match == "**" || names.Overlap(id.Match, pattern)
}

// FetchQueue names the empty queue against which room is reserved for a body that is fetched from the log.
func (id ID) FetchQueue() queue.Name { return id.queue(viaFetched) }

func (id ID) queue(via string) queue.Name {
	return queue.Name{Kind: queue.Topic, Queue: id.Match, Via: via}
}

// Policy returns the settings of a queue of the kind queue.Topic.
func Policy(t *tree.Tree, name queue.Name) queue.Policy {
	if name.Via == viaDelayed {
		return queue.Policy{MaxBytes: t.Entry(name.Queue).MaxBytes, AckTimeout: time.Hour}
	}
	return queue.Policy{Address: name.Queue}
}

// storage is what all the parts of one log work on.
type storage struct {
	id                   ID
	unit                 *queue.Unit
	queue, kept, delayed *queue.Queue
	trees                *tree.Current
	entry                atomic.Pointer[plan.Topic]
	wake                 wake.Signal // of the goroutine that does the log's work
	record               func(event.Event)
}

// key returns the key of one of the log's rows in a table.
func (s *storage) key(name string) string { return s.id.Match + "/" + name }

func (s *storage) event(kind event.Kind, format string, args ...any) {
	s.record(event.Event{Kind: kind, Queue: s.id.Match, Text: fmt.Sprintf(format, args...)})
}

func isTransient(place queue.Place) bool { return place.Lane()&queue.TransientLanes != 0 }
