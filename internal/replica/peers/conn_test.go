package peers

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"io"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/postroad-mq/postroad/internal/replica/member"
)

// These are the payloads of version 1, which every later release must understand.
const (
	hello1  = `{"version":1,"from":"a","to":"b","service":"link"}`
	report1 = `{"version":1,"release":"1.0","digest":"d","id":"5","roster":{"index":2,"term":1,"group":"11","store":"13","starts":0,` +
		`"members":[{"id":"5","name":"a","voter":true}]},"phase":"ready","trouble":"t","free":100,"mended":1,"serving":3,"wanted":4,` +
		`"clock":"2027-01-01T00:00:00Z"}`
	append1 = "\x08\x03\x10\x07\x18\x05\x20\x03\x3a\x07\x10\x03\x18\x09\x22\x01e"
)

func frame(payload string) string {
	return string(binary.LittleEndian.AppendUint32(nil, uint32(len(payload)))) + payload
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair returns the two ends of a connection in memory.
func pair(t *testing.T) (near, far *Conn) {
	public, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	cert, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, key)
	must(t, err)
	config := &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}}, InsecureSkipVerify: true, SessionTicketsDisabled: true,
	}
	a, b := net.Pipe()
	return newConn(t.Context(), tls.Client(a, config)), newConn(t.Context(), tls.Server(b, config))
}

// receiving returns a connection on which bytes arrive, and then its end. What is sent on it is dropped.
func receiving(t *testing.T, bytes string) *Conn {
	near, far := pair(t)
	go func() { _, _ = io.Copy(io.Discard, far) }()
	go func() {
		_, _ = io.WriteString(far, bytes) // the reader may give up first
		_ = far.CloseWrite()
	}()
	return near
}

func mustSendAndReceive[T any](t *testing.T, value T, payload string) {
	t.Helper()
	near, far := pair(t)
	go func() {
		_ = Send(far, value) // a failure shows in what arrives
		far.Close()
	}()
	if sent, _ := io.ReadAll(near); string(sent) != frame(payload) {
		t.Errorf("%+v is sent as %q", value, sent)
	}
	if got, err := Receive[T](receiving(t, frame(payload)), Timeout); err != nil || !reflect.DeepEqual(got, value) {
		t.Errorf("%s is received as %+v: %v", payload, got, err)
	}
}

func TestFramesKeepVersion1(t *testing.T) {
	mustSendAndReceive(t, hello{1, "a", "b", linkService}, hello1)
	mustSendAndReceive(t, Report{
		Version: 1, Release: "1.0", Digest: "d", ID: 5, Phase: Ready, Trouble: "t", Free: 100, Mended: 1, Serving: 3, Wanted: 4,
		Roster: member.Roster{Index: 2, Term: 1, Group: 11, Store: 13, Members: []member.Member{{ID: 5, Name: "a", Voter: true}}},
		Clock:  time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC),
	}, report1)
}

func serveLink(t *testing.T, c *Conn, receive func(*pb.Message)) error {
	m := &Mesh{opts: Options{
		Report: func() Report { return Report{} }, Receive: func(_ context.Context, _ string, m *pb.Message) { receive(m) },
	}}
	return m.serveLink(t.Context(), "a", c)
}

func TestAHeartbeatPassesEntriesThatWait(t *testing.T) {
	near, far := pair(t)
	go func() { _, _ = io.Copy(io.Discard, far) }()
	go func() { _, _ = io.WriteString(far, frame(append1)+frame("\x08\x08")) }()
	heartbeat := make(chan struct{})
	var got *pb.Message
	_ = serveLink(t, near, func(m *pb.Message) { // it ends as the connection does
		if m.GetType() == pb.MsgHeartbeat {
			close(heartbeat)
			return
		}
		<-heartbeat
		got = m
		far.Close()
	})
	want := &pb.Message{
		Type: pb.MsgApp.Enum(), To: new(uint64(7)), From: new(uint64(5)), Term: new(uint64(3)),
		Entries: []*pb.Entry{{Term: new(uint64(3)), Index: new(uint64(9)), Data: []byte("e")}},
	}
	if !proto.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestTooLargeAFrameIsRefused(t *testing.T) {
	if _, err := receiving(t, "\x01\x00\x00\x10").ReadFrame(nil, Timeout); err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Fatalf("got %v", err)
	}
}

func FuzzFrames(f *testing.F) {
	for _, payload := range []string{hello1, report1, append1} {
		f.Add(frame(payload))
	}
	f.Fuzz(func(t *testing.T, bytes string) {
		if report, err := Receive[Report](receiving(t, bytes), Timeout); err == nil && report.Roster.Majority() > len(report.Roster.Members)+1 {
			t.Errorf("%+v has no majority", report)
		}
		if serveLink(t, receiving(t, bytes), func(*pb.Message) {}) == nil {
			t.Error("the link has ended with no cause")
		}
	})
}
