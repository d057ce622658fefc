package router

import (
	"time"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/events"
	"github.com/postroad-mq/postroad/queue"
)

// Limits returns the limits of a unit.
func (v *View) Limits(unit string) queue.Limits {
	limits := queue.Limits{MinFreeDisk: v.Self.MinFreeDisk, MaxTransientBytes: v.Self.MaxTransientBytes}
	if u := v.Unit(unit); u != nil {
		limits.MaxBytes = u.MaxBytes
	}
	return limits
}

// Policy returns the settings of any queue but the broker's. One that has left the file gets the defaults.
func (v *View) Policy(name queue.Name) queue.Policy {
	switch name.Kind {
	case queue.Send:
		to, _ := plan.ParseAddress(name.Queue) // what is no address matches no entry
		limits, target := v.SendQueue(v.Self.Name, to), v.Queue(to)
		return queue.Policy{
			MaxMessages: limits.MaxMessages, MaxBytes: limits.MaxBytes, Address: name.Queue,
			DeadLetterExpired: target != nil && target.DeadLetterExpired,
		}
	case queue.Custody, queue.Reports:
		return queue.Policy{Address: name.Queue}
	case queue.Prepared:
		// Each check is one delivery, and the one after the last dead-letters it.
		wait := v.Self.PrepareTimeout
		return queue.Policy{Retries: v.Self.PrepareChecks, RetryDelay: wait, MaxRetryDelay: wait, AckTimeout: wait}
	}
	q := v.Self.Queue(name.Queue)
	if q == nil || q.IsRemote() {
		q = plan.NewQueue(name.Queue)
	}
	policy := queue.Policy{
		MaxMessages: q.MaxMessages, MaxBytes: q.MaxBytes, Retries: q.Retries, RetryDelay: q.RetryDelay,
		MaxRetryDelay: q.MaxRetryDelay, AckTimeout: q.AckTimeout, Ordered: q.Ordered,
		DeadLetterExpired: q.DeadLetterExpired, Address: name.Queue + "@" + v.Self.Name,
	}
	switch name.Queue {
	case plan.SysReplies:
		policy.Lifetime = 24 * time.Hour // a reply whose requester has given up would otherwise stay for good
	case plan.SysEvents:
		policy.MaxMessages = 2 * events.Keep // the node trims its own; this bounds what others send
	}
	return policy
}
