package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"time"
)

const (
	probeTries = 3
	probeWait  = time.Second
)

func probeTCP(ctx context.Context, address string) error {
	dialer := net.Dialer{Timeout: probeTries * probeWait}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

// probeUDP offers a QUIC version that is reserved never to exist. A server answers that with the versions it has
// (RFC 9000, section 6), and starts no handshake, so a running channel is not disturbed.
func probeUDP(ctx context.Context, address string) error {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "udp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	id := []byte(rand.Text()[:8])
	packet := make([]byte, 1200) // servers ignore smaller ones
	copy(packet, bytes.Join([][]byte{{0xc0, 0x0a, 0x0a, 0x0a, 0x0a, 8}, id, {8}, id}, nil))
	reply := make([]byte, 1500)
	for range probeTries {
		if _, err := conn.Write(packet); err != nil {
			return err
		}
		if err := conn.SetReadDeadline(time.Now().Add(probeWait)); err != nil {
			return err
		}
		n, err := conn.Read(reply)
		if err == nil && bytes.Contains(reply[:n], id) {
			return nil
		} else if err != nil && !os.IsTimeout(err) {
			return err
		}
	}
	return errors.New("no answer")
}
