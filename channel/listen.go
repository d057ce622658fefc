package channel

import (
	"errors"
	"fmt"
	"net"

	"github.com/postroad-mq/postroad/channel/internal/link"
)

// Listen moves the node's listener to another address, or closes it if that is empty. Every link ends, and is dialled
// again. If the address cannot be had, the node goes on listening where it was.
func (m *Manager) Listen(address string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.listening
	if address == before || m.opts.Identity == nil || m.ctx.Err() != nil {
		return nil
	}
	if port(address) != port(before) {
		return m.openEndpoint(address)
	}
	// Two addresses with one port may overlap, so the old one has to go first.
	if err := m.openEndpoint(""); err != nil {
		return err
	}
	if err := m.openEndpoint(address); err != nil {
		return errors.Join(err, m.openEndpoint(before))
	}
	return nil
}

// openEndpoint replaces the endpoint, or changes nothing.
func (m *Manager) openEndpoint(address string) error {
	opened, err := link.Open(m.endpointConfig(address))
	if err != nil {
		return fmt.Errorf("`listen` of %s: %w", m.opts.Self, err)
	}
	m.listening = address
	m.spawn(func() { m.acceptLinks(opened) })
	if old := m.endpoint.Swap(opened); old != nil {
		old.Close()
	}
	return nil
}

func port(address string) string {
	if _, port, err := net.SplitHostPort(address); err == nil {
		return port
	}
	return ""
}
