package link

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// unsentBytes is how much the kernel may hold that it has not yet sent.
const unsentBytes = 32 << 10

// tuneTCP asks for BBR and a short send queue. A kernel that refuses either
// still works. Loopback has no loss and no queue, so both would only cost time.
func tuneTCP(socket *net.TCPConn) {
	if addr, ok := socket.RemoteAddr().(*net.TCPAddr); ok && addr.IP.IsLoopback() {
		return
	}
	withDescriptor(socket, func(fd int) {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "bbr")
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
	})
}

func tcpPath(socket *net.TCPConn) (path pathState) {
	withDescriptor(socket, func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil {
			return
		}
		rtt := time.Duration(info.Rtt) * time.Microsecond
		path = pathState{
			minRTT: time.Duration(info.Min_rtt) * time.Microsecond, latestRTT: rtt, smoothedRTT: rtt,
			congestionBytes: int(info.Snd_cwnd) * int(info.Snd_mss), lostPackets: int(info.Total_retrans),
		}
	})
	return path
}

// kernelCounts returns what a socket has sent and received. Linux has these figures since 4.19.
func kernelCounts(socket *net.TCPConn) (sent, received tcpCounts, ok bool) {
	withDescriptor(socket, func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil && info.Bytes_sent > 0 {
			sent = tcpCounts{int64(info.Bytes_sent), int64(info.Segs_out)}
			received, ok = tcpCounts{int64(info.Bytes_received), int64(info.Segs_in)}, true
		}
	})
	return sent, received, ok
}

// withDescriptor calls f, unless the socket is closed.
func withDescriptor(socket *net.TCPConn, f func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
