//go:build !linux

package link

import "net"

// Other systems keep their own congestion control, and the round trip comes from heartbeats.

func tuneTCP(*net.TCPConn) {}

func tcpPath(*net.TCPConn) pathState { return pathState{} }

func kernelCounts(*net.TCPConn) (sent, received tcpCounts, ok bool) { return sent, received, false }
