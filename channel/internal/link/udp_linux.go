package link

import (
	"encoding/binary"
	"net"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

// A coalescedSocket lets the kernel hand over a run of packets from one sender as one datagram (UDP_GRO), and cuts it
// up for quic-go, which does not ask for that itself. The run then crosses the kernel's network stack only once.
type coalescedSocket struct {
	*udpSocket
	buffer  [64 << 10]byte
	control [128]byte // as large as quic-go's own

	from         *net.UDPAddr
	rest         []byte // the packets not yet handed over
	packetBytes  int
	controlBytes int
}

// coalesce returns the socket for a quic.Transport.
func coalesce(socket *udpSocket) net.PacketConn {
	raw, err := socket.SyscallConn()
	if err != nil {
		return socket
	}
	var refused error
	err = raw.Control(func(fd uintptr) { refused = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_GRO, 1) })
	if err != nil || refused != nil {
		return socket
	}
	return &coalescedSocket{udpSocket: socket}
}

// ReadBatch is the only way in which quic-go reads a socket that has it.
func (s *coalescedSocket) ReadBatch(packets []ipv4.Message, _ int) (n int, err error) {
	for len(s.rest) == 0 {
		if err := s.receive(); err != nil {
			return 0, err
		}
	}
	for ; n < len(packets) && len(s.rest) > 0; n++ {
		p, size := &packets[n], min(s.packetBytes, len(s.rest))
		p.N, p.NN, p.Addr = copy(p.Buffers[0], s.rest[:size]), copy(p.OOB, s.control[:s.controlBytes]), s.from
		s.rest = s.rest[size:]
	}
	return n, nil
}

func (s *coalescedSocket) receive() error {
	size, controlBytes, _, from, err := s.ReadMsgUDP(s.buffer[:], s.control[:])
	if err != nil {
		return err
	}
	s.from, s.rest, s.packetBytes, s.controlBytes = from, s.buffer[:size], size, controlBytes
	for control := s.control[:controlBytes]; len(control) >= unix.SizeofCmsghdr; {
		header, data, rest, err := unix.ParseOneSocketControlMessage(control)
		if err != nil {
			return err
		}
		if header.Level == unix.IPPROTO_UDP && header.Type == unix.UDP_GRO && len(data) >= 4 {
			s.packetBytes = max(1, int(binary.NativeEndian.Uint32(data)))
		}
		control = rest
	}
	return nil
}
