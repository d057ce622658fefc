package session

import (
	"context"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// PutWith is an unnumbered Put that calls also in the same commit, with the header as it is stored. It does so for a
// repeat that is dropped, too.
func (s *Session) PutWith(ctx context.Context, p *Put, also func(*queue.Tx, *message.Header), done func(error)) {
	s.put(ctx, Number{}, p, func(_ string, err error) { done(err) }, func(tx *queue.Tx, st *staged) error {
		if err := s.store(tx, []*staged{st}); err != nil {
			return err
		}
		also(tx, &st.header)
		return nil
	})
}
