//go:build !linux

package link

import "net"

func coalesce(socket *net.UDPConn) net.PacketConn { return socket }
