package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// The ports lie below the system's own range, so that no outgoing connection takes one while its node is down.
const (
	firstPort = 10_000
	ports     = 11_000
)

// claims keeps, for each port given out, a socket on its twin in the next range until the process ends. Test
// programs run side by side, and this is how they know of each other's ports while nothing listens on those.
var claims sync.Map

// Address returns a loopback address that is free for TCP and UDP, and that no other test gets.
func Address() string {
	for {
		port := firstPort + rand.IntN(ports)
		claim, err := net.ListenPacket("udp", loopback(port+ports))
		if err != nil {
			continue
		}
		if isFree(loopback(port)) {
			claims.Store(port, claim)
			return loopback(port)
		}
		claim.Close()
	}
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

func isFree(address string) bool {
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return false
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", address)
	if err == nil {
		udp.Close()
	}
	return err == nil
}
