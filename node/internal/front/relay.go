package front

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"
)

const (
	// A relay begins with a header of this size: the gateway's key, a space, the caller's address, and more spaces.
	// The leader answers with one byte if it takes the connection.
	headerBytes   = 96
	headerTimeout = 2 * time.Second
	// lingerTime is how long a caller may take to hang up after the leader has.
	lingerTime = time.Second
)

// A caller is an application's connection to a follower.
type caller struct {
	raw     net.Conn
	conn    net.Conn // raw, or the TLS that the follower has ended on it
	already []byte   // what has been read from conn
}

func (f *Front) dialLeader(key string, remote net.Addr) (net.Conn, error) {
	leader, err := f.opts.DialLeader(f.ctx)
	if err != nil {
		return nil, err
	}
	header := bytes.Repeat([]byte{' '}, headerBytes)
	copy(header, key+" "+remote.String())
	_, err = leader.Write(header)
	if err == nil {
		err = readPromptly(leader, header[:1])
	}
	if err != nil {
		leader.Close()
		return nil, err
	}
	return leader, nil
}

func readPromptly(conn net.Conn, b []byte) error {
	if err := conn.SetReadDeadline(time.Now().Add(headerTimeout)); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, b); err != nil {
		return err
	}
	return conn.SetReadDeadline(time.Time{})
}

// ServeRelayed hands a connection from a follower to the node, and returns when it is closed.
func (f *Front) ServeRelayed(ctx context.Context, conn net.Conn) error {
	header := make([]byte, headerBytes)
	if err := readPromptly(conn, header); err != nil {
		return err
	}
	key, address, _ := strings.Cut(strings.TrimSpace(string(header)), " ")
	remote, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	door := f.door.Load()
	if !door.isOpen() {
		return errors.New("this replica does not lead")
	}
	if _, err := conn.Write(header[:1]); err != nil {
		return err
	}
	if g := door.admit(key, conn, net.TCPAddrFromAddrPort(remote)); g != nil {
		select {
		case <-g.closed:
		case <-ctx.Done():
		}
	}
	return nil
}

// relayTo copies both ways until the leader hangs up, and closes both connections.
func (c caller) relayTo(leader net.Conn) {
	defer c.raw.Close()
	defer leader.Close()
	to := leader
	if c.conn != c.raw {
		to = tls.Client(leader, &tls.Config{InsecureSkipVerify: true}) // inside a connection that has proved the leader
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if _, err := io.Copy(to, io.MultiReader(bytes.NewReader(c.already), c.conn)); err != nil || closeWrite(to) != nil {
			leader.Close()
		}
	}()
	if _, err := io.Copy(c.conn, to); err != nil || closeWrite(c.conn) != nil {
		return
	}
	// Closing with unread input would reset the connection, and could discard the leader's last words.
	select {
	case <-sent:
	case <-time.After(lingerTime):
	}
}
