//go:build !linux

package link

import "net"

func coalesce(socket *udpSocket) net.PacketConn { return socket }
