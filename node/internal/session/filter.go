package session

import (
	"context"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/selector"
)

// A filteredSubscriber is a plain subscriber that passes over the publications that its selector does not want.
type filteredSubscriber struct {
	topicReader
	where *selector.Expression
}

func (f filteredSubscriber) Next(ctx context.Context) (message.Batch, error) {
	for {
		batch, err := f.topicReader.Next(ctx)
		if err != nil {
			return batch, err
		}
		var h message.Header
		var unwanted []uint64
		batch.Deliveries = slices.DeleteFunc(batch.Deliveries, func(d message.Delivery) bool {
			if failure := d.Record.Decode(&h); failure != nil {
				err = fmt.Errorf("read a publication: %w", failure)
			} else if !f.where.Matches(&h) {
				unwanted = append(unwanted, d.Tag)
				return true
			}
			return false
		})
		if len(unwanted) > 0 {
			f.Settle(unwanted, message.Ack, "", nil)
			f.Grant(len(unwanted))
			if batch.Drained { // It may only have run out of credit.
				batch.Drained = false
				f.Probe()
			}
		}
		if err != nil || len(batch.Deliveries) > 0 || batch.Drained || batch.Missed > 0 {
			return batch, err
		}
	}
}
