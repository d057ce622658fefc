package session

import (
	"context"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// PutWith puts a message that has its own id, and calls also in the same commit with the header as it is stored. It does
// so for a repeat that is dropped, too. The put is confirmed by the next Sync of the unit that PutWith returns.
func (s *Session) PutWith(ctx context.Context, p *Put, also func(*queue.Tx, *message.Header)) (*queue.Unit, error) {
	st, err := s.stage(ctx, p, p.Header.ID)
	if err != nil {
		return nil, err
	}
	defer st.release()
	return st.unit, st.unit.UpdateLazily(func(tx *queue.Tx) error {
		if err := s.store(tx, []*staged{st}); err != nil {
			return err
		}
		also(tx, &st.header)
		return nil
	})
}
