package channel

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/link"
	"github.com/postroad-mq/postroad/channel/internal/pack"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

// local is the channel from a node to itself, which moves messages between its units.
type local struct {
	needed  wake.Signal
	session atomic.Pointer[session] // the sending end
}

func (l *local) sendable(f *queue.Flow) {
	if s := l.session.Load(); s != nil {
		s.sendable(s.store.source(f))
		return
	}
	l.needed.Notify()
}

// runLocal joins two sessions in memory, once there is something to move.
func (m *Manager) runLocal() {
	if len(m.opts.Host.Flows(m.opts.Self)) == 0 {
		select {
		case <-m.local.needed:
		case <-m.ctx.Done():
		}
	}
	for m.ctx.Err() == nil {
		a, b := link.Pair()
		out, in := m.localSession(a), m.localSession(b)
		stopWatching := context.AfterFunc(m.ctx, func() { a.Close(reasonStopping) })
		m.local.session.Store(out)
		var receiving sync.WaitGroup
		receiving.Go(func() { in.run(nil) })
		out.run(m.opts.Host.Flows(m.opts.Self))
		receiving.Wait()
		if stopWatching() {
			m.opts.Log.Warn("moving messages between units starts again", "cause", errors.Join(a.Err(), b.Err()))
		}
		wake.Sleep(m.ctx, time.Second)
	}
}

func (m *Manager) localSession(l *link.Link) *session {
	plain, _ := pack.New(pack.Config{Compression: "none"}) // only a cipher can be unfit
	s := m.newSession(m.opts.Self, new(peerHistory), &handshake{exchange: exchange{link: l}, out: plain, in: plain})
	s.configure(plan.NewChannel(m.opts.Self, m.opts.Self), plan.NoCap, time.Now())
	return s
}
