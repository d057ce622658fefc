package channel

import (
	"context"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// Manager runs all channels of one node.
type Manager struct{}

func Open(Options) (*Manager, error)           { return &Manager{}, nil }
func (m *Manager) Start()                      {}
func (m *Manager) Close() error                { return nil }
func (m *Manager) Check(*plan.Network) error   { return nil }
func (m *Manager) Reload(*plan.Network)        {}
func (m *Manager) Sendable(*queue.Flow)        {}
func (m *Manager) State(string) State          { return Down }
func (m *Manager) Status() []admin.Channel     { return nil }
func (m *Manager) SetPaused(string, bool)      {}
func (m *Manager) Reconnect(string)            {}
func (m *Manager) Wake(string)                 {}
func (m *Manager) Transfers() []admin.Transfer { return nil }
func (m *Manager) Call(_ context.Context, peer, _ string, _ []byte) ([]byte, error) {
	return nil, fault.New(fault.Closed, "the channel to %s is not up", peer)
}
