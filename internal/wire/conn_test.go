package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
)

func welcomeAll(Hello) (Welcome, error) { return Welcome{Node: "hq"}, nil }

// pair returns both ends of a greeted connection in memory.
func pair(t *testing.T) (client, node *Conn) {
	near, far := net.Pipe()
	var accepted sync.WaitGroup
	accepted.Go(func() { node, _ = Accept(far, unlimited{}, welcomeAll) })
	client = newConn(near, unlimited{})
	welcome, err := client.greet(&Hello{Version: Version + 1})
	accepted.Wait()
	if err != nil || welcome.Node != "hq" || welcome.Version != Version {
		t.Fatalf("greeted with %+v: %v", welcome, err)
	}
	t.Cleanup(client.Close)
	t.Cleanup(node.Close)
	return client, node
}

func TestFramesOfAllSizesArriveInOrder(t *testing.T) {
	client, node := pair(t)
	client.start()
	sizes := []int{0, 1, minBufferBytes, 3, MaxChunkBytes, MaxChunkBytes, 7, MaxFrameBytes - 2, 9}
	go func() {
		for i, size := range sizes {
			frame := End(append(BeginData(nil, TypeChunk, uint64(i)), bytes.Repeat([]byte{byte(i)}, size)...))
			if i%2 == 0 {
				client.Queue(frame)
			} else if client.Write(frame) != nil {
				return
			}
		}
	}()
	for i, size := range sizes {
		_, payload, err := node.Read()
		id, data, _ := DecodeData(payload)
		if err != nil || id != uint64(i) || !bytes.Equal(data, bytes.Repeat([]byte{byte(i)}, size)) {
			t.Fatalf("frame %d came as %d with %d bytes: %v", i, id, len(data), err)
		}
	}
}

func TestHeartbeatsKeepAnIdleConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		begin := time.Now()
		client, node := pair(t)
		if time.Since(begin) > 0 {
			t.Error("the welcome waited for a heartbeat")
		}
		client.start()
		go func() { _, _, _ = client.Read() }()
		time.AfterFunc(10*IdleTimeout, func() { client.Send(&Bye{}) })
		if kind, _, err := node.Read(); kind != TypeBye {
			t.Fatal(kind, err)
		}
	})
}

func TestSilenceEndsAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, node := pair(t) // The client is not started, and so sends no heartbeats.
		if _, _, err := node.Read(); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("after the greeting: %v", err)
		}
		near, far := net.Pipe()
		defer near.Close()
		if _, err := Accept(far, unlimited{}, welcomeAll); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("before the greeting: %v", err)
		}
	})
}

// script is a connection that says one thing, and records the answer.
type script struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (s *script) Read(p []byte) (int, error)     { return s.in.Read(p) }
func (s *script) Write(p []byte) (int, error)    { return s.out.Write(p) }
func (*script) Close() error                     { return nil }
func (*script) SetDeadline(time.Time) error      { return nil }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

func TestBadGreetingsAreToldWhy(t *testing.T) {
	for input, want := range map[string]string{
		"G":                              "does not speak",
		Magic + "\xff\xff\xff\x7f":       "must have 1 to 8192",
		Magic + string(Encode(&Bye{})):   "out of place",
		Magic + string(Encode(&Hello{})): "upgrade the client",
	} {
		conn := &script{in: strings.NewReader(input)}
		if _, err := Accept(conn, unlimited{}, welcomeAll); !errors.Is(err, fault.Invalid) || !strings.Contains(conn.out.String(), want) {
			t.Errorf("%q was answered %q: %v", input, conn.out.String(), err)
		}
	}
}

func FuzzConn(f *testing.F) {
	stream := append([]byte(Magic), Encode(&Hello{Version: Version})...)
	for _, frame := range samples() {
		stream = append(stream, Encode(frame)...)
	}
	f.Add(stream)
	f.Fuzz(func(t *testing.T, input []byte) {
		conn, err := Accept(&script{in: bytes.NewReader(input)}, unlimited{}, welcomeAll)
		if err != nil {
			return
		}
		defer conn.Close()
		for err == nil {
			var payload []byte
			_, payload, err = conn.Read()
			if !bytes.Contains(input, payload) {
				t.Fatalf("read %q, which was not sent", payload)
			}
		}
		if cap(conn.in) > minBufferBytes+4*len(input) {
			t.Fatalf("%d bytes of input took a buffer of %d", len(input), cap(conn.in))
		}
	})
}

func TestDialNamesEachAddressThatFailed(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	// Nothing listens on the near end of a connection, and no other test can take its port.
	holder, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer holder.Close()
	address := holder.LocalAddr().String()
	_, _, err = Dial(t.Context(), Target{Addresses: address + ", " + address}, nil)
	if !errors.Is(err, ErrUnreachable) || strings.Count(err.Error(), address) != 2 || !strings.Contains(err.Error(), "start the node") {
		t.Errorf("closed port: %v", err)
	}
	_, _, err = Dial(t.Context(), Target{Addresses: "no-port"}, nil)
	if !errors.Is(err, fault.Invalid) {
		t.Errorf("address without a port: %v", err)
	}
}
