package accept

import (
	"errors"
	"log/slog"
	"net"
	"testing"

	"github.com/postroad-mq/postroad/internal/fault"
)

func TestConnectionsPastTheLimit(t *testing.T) {
	const limit = 20
	port, err := Listen("127.0.0.1:0", Options{MaxConnections: limit, Log: slog.Default()})
	if err != nil {
		t.Fatal(err)
	}
	defer port.Close()
	connect := func() net.Conn {
		_, theirs := net.Pipe()
		go port.Admit(theirs)
		conn, err := port.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	var conns []net.Conn
	for i := range limit + maxRefusing {
		conns = append(conns, connect())
		if refusal := Refusal(conns[i]); errors.Is(refusal, fault.Full) != (i >= limit) {
			t.Fatalf("connection %d has the refusal %v", i+1, refusal)
		}
	}
	ours, theirs := net.Pipe()
	port.Admit(theirs)
	if _, err := ours.Write([]byte("x")); err == nil {
		t.Error("a connection past every limit was kept")
	}
	for _, conn := range conns[limit-1:] {
		conn.Close()
		conn.Close() // must not count twice
	}
	if first, second := Refusal(connect()), Refusal(connect()); first != nil || second == nil {
		t.Errorf("with room for one, two connections have the refusals %v and %v", first, second)
	}
}
