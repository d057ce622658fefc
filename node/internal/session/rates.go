package session

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/postroad-mq/postroad/internal/fault"
)

// rates slows producers down to the `rate` keys of the network file.
type rates struct{ limiters sync.Map } // what is limited, to *rate.Limiter

// wait returns when messages more may pass at perSecond. 0 is no limit.
func (r *rates) wait(ctx context.Context, name string, perSecond float64, messages int64) error {
	if perSecond == 0 {
		return nil
	}
	burst := int(max(perSecond/20, 1))
	stored, ok := r.limiters.Load(name)
	if !ok {
		stored, _ = r.limiters.LoadOrStore(name, rate.NewLimiter(rate.Limit(perSecond), burst))
	}
	limiter := stored.(*rate.Limiter)
	if limiter.Limit() != rate.Limit(perSecond) {
		limiter.SetLimit(rate.Limit(perSecond))
		limiter.SetBurst(burst)
	}
	for messages > 0 {
		n := min(messages, int64(limiter.Burst()))
		if err := limiter.WaitN(ctx, int(n)); err != nil {
			return fault.New(fault.Full, "the put gave up waiting for the rate limit of %s", name).
				WithRemedy("send more slowly or raise rate")
		}
		messages -= n
	}
	return nil
}
