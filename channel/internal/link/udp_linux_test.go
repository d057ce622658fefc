package link

import (
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

func TestCoalescedPacketsAreCutApart(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listening, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(err)
	defer listening.Close()
	check(listening.SetReadDeadline(time.Now().Add(time.Minute)))
	socket, ok := coalesce(&udpSocket{UDPConn: listening}).(*coalescedSocket)
	if !ok {
		t.Skip("this kernel does not coalesce packets")
	}
	sender, err := net.DialUDP("udp", nil, listening.LocalAddr().(*net.UDPAddr))
	check(err)
	defer sender.Close()
	raw, err := sender.SyscallConn()
	check(err)
	check(raw.Control(func(fd uintptr) { check(unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_SEGMENT, 3)) }))
	for _, run := range []string{"aaabbbcccd", "", "ee"} {
		_, err = sender.Write([]byte(run))
		check(err)
	}

	want, got := []string{"aaa", "bbb", "ccc", "d", "ee"}, []string{}
	for len(got) < len(want) {
		packets := make([]ipv4.Message, 3)
		for i := range packets {
			packets[i] = ipv4.Message{Buffers: [][]byte{make([]byte, 100)}, OOB: make([]byte, 128)}
		}
		n, err := socket.ReadBatch(packets, 0)
		check(err)
		for _, p := range packets[:n] {
			got = append(got, string(p.Buffers[0][:p.N]))
			if p.Addr.String() != sender.LocalAddr().String() {
				t.Errorf("a packet is from %s, want %s", p.Addr, sender.LocalAddr())
			}
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
