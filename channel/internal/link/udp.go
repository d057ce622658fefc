package link

import (
	"net"
	"sync"
	"sync/atomic"
)

// A udpSocket counts what is sent to an address while it is being dialled. quic-go has figures only for a dial that
// succeeds, and the retries to a peer that is down can cost more than an idle link.
type udpSocket struct {
	*net.UDPConn
	dials sync.Map // of an *atomic.Int64 for each *net.UDPAddr that was given to a dial, which quic-go passes back
}

// countDial counts the bytes that go to addr, until stop is called and returns them.
func (s *udpSocket) countDial(addr *net.UDPAddr) (stop func() int64) {
	var sent atomic.Int64
	s.dials.Store(addr, &sent)
	return func() int64 {
		s.dials.Delete(addr)
		return sent.Load()
	}
}

func (s *udpSocket) count(addr *net.UDPAddr, bytes int) {
	if sent, ok := s.dials.Load(addr); ok {
		sent.(*atomic.Int64).Add(int64(bytes) + ipHeaderBytes(addr.IP) + udpHeaderBytes)
	}
}

// WriteMsgUDP is how quic-go writes on Linux and macOS.
func (s *udpSocket) WriteMsgUDP(b, oob []byte, addr *net.UDPAddr) (n, oobn int, err error) {
	n, oobn, err = s.UDPConn.WriteMsgUDP(b, oob, addr)
	if err == nil {
		s.count(addr, n)
	}
	return n, oobn, err
}

// WriteTo is how it writes elsewhere.
func (s *udpSocket) WriteTo(b []byte, addr net.Addr) (int, error) {
	n, err := s.UDPConn.WriteTo(b, addr)
	if udp, ok := addr.(*net.UDPAddr); ok && err == nil {
		s.count(udp, n)
	}
	return n, err
}
