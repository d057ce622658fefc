package operate

import (
	"context"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/session"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// preparedOps lists and decides two-phase puts.
type preparedOps struct {
	units    *units.Set
	sessions *session.Service
}

// list returns the oldest undecided puts, up to maxFound.
func (o *preparedOps) list(context.Context, admin.None) ([]admin.Prepared, error) {
	list := []admin.Prepared{}
	queues := nonEmpty(o.units, func(n queue.Name) bool { return n == session.PreparedQueue })
	err := browse(queues, message.Selector{}, func(_ *queue.Queue, m *queue.Stored) bool {
		list = append(list, admin.Prepared{
			ID: m.Header.ID, To: m.For, Producer: m.Header.Producer, AgeSeconds: m.Age.Seconds(), Checks: m.Attempts,
			IDBase64: message.Exact(m.Header.ID),
		})
		return len(list) < maxFound
	})
	return list, err
}

func (o *preparedOps) decide(_ context.Context, d admin.Decision) (admin.None, error) {
	s := o.sessions.Trusted()
	defer s.Close()
	outcome := make(chan error, 1)
	s.Decide(session.Number{}, d.ID, d.Commit, func(err error) { outcome <- err })
	return admin.None{}, <-outcome
}
