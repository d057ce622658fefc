package send

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker"
)

const (
	followInterval = 50 * time.Millisecond
	// slowConfirmation is how long a message may be in custody before that is worth a note.
	slowConfirmation = 2 * time.Second
)

// A follower waits until none of a command's messages is left in the node's send queues, or unconfirmed in its custody.
type follower struct {
	tty  *terminal.Terminal
	conn *command.Connection
	ttl  time.Duration
	left []sentPut

	watched    bool   // left[0] has been seen waiting
	reason     string // the last one printed
	lastAnswer time.Time
}

func (f *follower) run(ctx context.Context) error {
	for f.lastAnswer = time.Now(); ; {
		switch err := f.watch(ctx); {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return errors.New("stopped following; the node has everything, and goes on sending")
		case !errors.Is(err, client.ErrUnreachable) || time.Since(f.lastAnswer) > f.conn.Reconnect:
			return err
		}
		wake.Sleep(ctx, time.Second)
	}
}

// watch follows one message after another, for as long as one connection lasts.
func (f *follower) watch(ctx context.Context) error {
	operator, err := f.conn.DialOperator(ctx)
	if err != nil {
		return err
	}
	defer operator.Close()
	for len(f.left) > 0 {
		holder, err := f.holder(ctx, operator.Call)
		if err != nil {
			return err
		}
		f.lastAnswer, f.watched = time.Now(), holder != nil
		if holder == nil {
			f.left = f.left[1:]
			continue
		}
		if holder.Blocked != f.reason && holder.Blocked != "" {
			f.tty.Notef("waiting: %s", holder.Blocked)
		}
		f.reason = holder.Blocked
		wake.Sleep(ctx, followInterval)
	}
	return nil
}

// holder returns the send queue that holds a copy of the first message, or nil. Its end there is an error.
func (f *follower) holder(ctx context.Context, call admin.Caller) (*admin.Queue, error) {
	first := f.left[0]
	copies, err := admin.Find.Call(ctx, call, admin.Search{Selection: admin.Selection{Selector: message.Selector{ID: first.id}}})
	if err != nil {
		return nil, err
	}
	if len(copies) == 0 {
		// The node keeps no record of how a message left, so the time has to tell. It cannot for one that was never
		// seen waiting while later ones were put: that may have gone on long ago.
		if f.ttl > 0 && time.Since(first.at) >= f.ttl && (f.watched || len(f.left) == 1) {
			return nil, fmt.Errorf("the lifetime of %s ended before the next node was seen to have it; "+
				"see `postroad status`, or raise --ttl", first.id)
		}
		return nil, nil
	}
	queues, err := admin.ListQueues.Call(ctx, call, admin.None{})
	if err != nil {
		return nil, err
	}
	for _, m := range copies {
		if m.Dead != nil {
			return nil, fmt.Errorf("%s went to %s: %s", m.ID, m.Queue, m.Dead.Reason)
		}
		if i := slices.IndexFunc(queues, func(q admin.Queue) bool { return q.Kind == "send" && q.Name == m.Queue }); i >= 0 {
			if q := &queues[i]; q.Messages == 0 && time.Since(first.at) > slowConfirmation {
				q.Blocked = q.Name + " has not confirmed it yet; this node keeps a copy"
			}
			return &queues[i], nil
		}
		if psbroker.IsAddress(m.Queue) { // a broker's queue may not exist yet, and only an administrator sees it listed
			return &admin.Queue{Blocked: "a neighbouring broker has yet to take it"}, nil
		}
	}
	return nil, nil
}
