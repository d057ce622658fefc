package link

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// A tcpSocket is a TCP connection that knows its traffic, also once it is closed.
type tcpSocket struct {
	*net.TCPConn
	closed     context.Context
	noteClosed context.CancelFunc

	readBytes, writtenBytes atomic.Int64
	reads, writes           atomic.Int64

	writing  sync.Mutex // held to write, which TLS may also do while it reads; guards gathered
	gathered []byte     // nil, except between gather and flush

	mu     sync.Mutex // guards latest, and orders reading the figures and closing
	latest Traffic
}

// tcpCounts are the payload and the packets of one direction.
type tcpCounts struct{ bytes, packets int64 }

func newTCPSocket(conn *net.TCPConn) *tcpSocket {
	tuneTCP(conn)
	closed, noteClosed := context.WithCancel(context.Background())
	return &tcpSocket{TCPConn: conn, closed: closed, noteClosed: noteClosed}
}

func (s *tcpSocket) Read(b []byte) (int, error) {
	n, err := s.TCPConn.Read(b)
	s.readBytes.Add(int64(n))
	s.reads.Add(1)
	return n, err
}

// gather has the next writes appended to buf, until flush.
func (s *tcpSocket) gather(buf []byte) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.gathered = buf
}

func (s *tcpSocket) flush() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	_, err := s.send(s.gathered)
	s.gathered = nil
	return err
}

func (s *tcpSocket) Write(b []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.gathered == nil {
		return s.send(b)
	}
	s.gathered = append(s.gathered, b...)
	return len(b), nil
}

func (s *tcpSocket) send(b []byte) (int, error) {
	n, err := s.TCPConn.Write(b)
	s.writtenBytes.Add(int64(n))
	s.writes.Add(1)
	return n, err
}

func (s *tcpSocket) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.updateTraffic()
	s.noteClosed()
	return s.TCPConn.Close()
}

func (s *tcpSocket) traffic() Traffic {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.updateTraffic()
	return s.latest
}

func (s *tcpSocket) updateTraffic() {
	if s.closed.Err() != nil {
		return
	}
	sent, received, ok := kernelCounts(s.TCPConn)
	if !ok {
		sent, received = s.estimateCounts()
	}
	header := ipHeaderBytes(s.RemoteAddr().(*net.TCPAddr).IP) + tcpHeaderBytes
	s.latest = Traffic{sent.bytes + sent.packets*header, received.bytes + received.packets*header}
}

// estimateCounts assumes full packets, and an acknowledgement for every second one.
func (s *tcpSocket) estimateCounts() (sent, received tcpCounts) {
	written, read := s.writtenBytes.Load(), s.readBytes.Load()
	out, in := max(s.writes.Load(), written/packetBytes), max(s.reads.Load(), read/packetBytes)
	return tcpCounts{written, out + in/2}, tcpCounts{read, in + out/2}
}
