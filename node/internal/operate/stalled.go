package operate

import (
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// stalledQueues reports the queues and consumer groups that give a waiting consumer nothing, although messages are due.
func stalledQueues(set *units.Set) (found problems) {
	set.EachQueue(func(tx *queue.ReadTx, q *queue.Queue) { found.ofStall(q.Name(), tx.Stats(q).Stalled) })
	return found
}

func (p *problems) ofStall(name queue.Name, stalled time.Duration) {
	if stalled <= 0 {
		return
	}
	what := name.Queue
	if name.Kind == queue.Group {
		what = "Consumer group " + what
	}
	p.add(true, fmt.Sprintf("%s has delivered nothing for %s, although messages are due and a consumer waits.", what, stalled.Round(time.Second)),
		"Look for a cause in `postroad logs`, and restart the node. No message is lost.")
}
