//go:build !linux

package link

import "net"

// Other systems keep their own congestion control, and the round trip comes from heartbeats.

func tuneTCP(*net.TCPConn) {}

func tcpPath(*net.TCPConn) pathState { return pathState{} }
