package web_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/test/rig"
)

const (
	put     = "POST /v1/queues/orders/messages"
	batch   = "POST /v1/queues/orders/batch"
	group   = "POST /v1/queues/orders/group"
	receive = "POST /v1/queues/orders/receive"
	peek    = "GET /v1/queues/orders/messages"
)

func noise(size int) string {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return string(b)
}

func array(n int) string { return "[" + strings.Repeat(`{"body":"x"},`, n-1) + `{"body":"last"}]` }

func TestBodiesAndFieldsArriveAsTheyWereSent(t *testing.T) {
	s := start(t, "")
	s.do(201, put, "\x00\xff")
	s.do(201, put, "")
	s.says(201, put+"?id=a&priority=9&ttl=1h&name=n&type=t&key=%E9%94%AE&header=k=v=w&reply_to=small", "你好\x00", `{"id":"a"}`)
	s.messages(3, peek+"?n=9")
	s.messages(0, receive+"?key=other")
	got := s.messages(3, receive+"?n=9")
	m := got[0]
	equal(t, fmt.Sprintln(*m.Body, m.Priority, m.TTLSeconds, m.Name, m.Type, m.Key, m.Headers, m.ReplyTo, m.Attempts),
		"你好\x00 9 3600 n t 键 map[k:v=w] small@hq 1\n")
	equal(t, string(got[1].BodyBase64), "\x00\xff")
	equal(t, *got[2].Body, "")
	s.do(204, "POST /v1/leases/"+m.Lease+","+got[1].Lease+"/ack", "")
	s.do(410, "POST /v1/leases/"+m.Lease+","+got[2].Lease+"/ack", "")
	s.messages(0, "GET /v1/admin/find?queue=orders")
}

func TestEachWayOfEndingALease(t *testing.T) {
	s := start(t, "")
	s.do(201, put, "x")
	m := s.receive("orders")
	s.messages(0, receive+"?wait=10ms")
	s.settle(204, "extend", m)
	s.settle(204, "release", m)
	s.settle(410, "extend", m)
	equal(t, s.receive("orders").Attempts, 1)
	s.do(201, put, "y")
	s.settle(204, "nack", s.receive("orders"))
	m = s.receive("orders")
	equal(t, m.Attempts, 2)
	s.settle(204, "reject?reason=bad", m)
	equal(t, s.receive("sys.dead").Dead.Reason, "rejected: bad")

	s.do(201, "POST /v1/queues/hasty/messages", "x")
	m = s.receive("hasty")
	rig.Until(t, func() error { // a lease that ends before the node has handed it out is no attempt
		if attempts := s.receive("hasty").Attempts; attempts != 2 {
			return fmt.Errorf("it came back as attempt %d", attempts)
		}
		return nil
	})
	s.settle(410, "ack", m)
	s.eventually("GET /v1/admin/queue.ls", `"name":"hasty","kind":"local","unit":"default","messages":1`, `"consumers":0,"leased":0`)
}

// eventually waits until a JSON object in the answer has both parts.
func (s *site) eventually(request, first, second string) {
	s.t.Helper()
	rig.Until(s.t, func() error {
		answer := s.do(200, request, "")
		_, rest, _ := strings.Cut(answer, first)
		if object, _, _ := strings.Cut(rest, "}"); !strings.Contains(object, second) {
			return fmt.Errorf("no %s with %s in %s", first, second, answer)
		}
		return nil
	})
}

func TestALongPollTakesNothingAfterItsAnswer(t *testing.T) {
	s := start(t, "")
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		s.messages(1, receive+"?n=10&wait=30s")
	}()
	s.eventually("GET /v1/admin/queue.ls", `"name":"orders"`, `"consumers":1`)
	s.do(201, put, "first")
	<-answered
	s.do(201, batch, array(5))
	s.messages(5, receive+"?n=10")
}

func TestStoppingAnswersALongPoll(t *testing.T) {
	s := startAlone(t, "")
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		s.says(503, receive+"?wait=5m", "", "stopping")
	}()
	s.eventually("GET /v1/admin/queue.ls", `"name":"orders"`, `"consumers":1`)
	rig.Must(t, s.node.Close())
	<-answered
}

func TestLeasesAreBounded(t *testing.T) {
	s := start(t, "")
	for range 17 {
		s.do(201, batch, array(256))
	}
	var held []delivery
	for _, n := range []int{1000, 1000, 1000, 1000, 96} {
		held = s.messages(n, receive+"?n=1000")
	}
	s.says(429, receive, "", "4096 leases")
	s.settle(204, "ack", held[0])
	s.messages(1, receive+"?n=5")
}

func TestIdempotencyKey(t *testing.T) {
	s := start(t, "")
	for _, key := range []string{"k", `"k"`} {
		s.with("Idempotency-Key", key).says(201, put, "x", `{"id":"k"}`)
		s.with("Idempotency-Key", "b").says(201, batch, array(2), `[{"id":"b.1"},{"id":"b.2"}]`)
		s.with("Idempotency-Key", "g").says(201, group, array(2), `{"id":"g"}`)
	}
	s.with("Idempotency-Key", "k").says(409, put, "y", "another body")
	for _, other := range []string{array(3), array(1), `[{"body":"y"},{"body":"z"}]`, `[{"id":"c"},{"id":"d"}]`} {
		s.with("Idempotency-Key", "b").says(409, batch, other, "other messages")
	}
	s.with("Idempotency-Key", "k").do(400, put+"?id=other", "x")
	s.messages(4, peek+"?n=9")
}

func TestABatchItemOverridesTheQueryForItselfOnly(t *testing.T) {
	s := start(t, "")
	s.do(201, batch+"?priority=5&key=k&header=a=1", `[{"priority":6,"key":"own","headers":{"b":"2"},"ttl":"1m"},{"body_base64":"/w=="}]`)
	var got string
	for _, m := range s.messages(2, receive+"?n=2") {
		got += fmt.Sprintln(m.Priority, m.Key, m.Headers, m.TTLSeconds, string(m.BodyBase64))
	}
	equal(t, got, "6 own map[a:1 b:2] 60 \n5 k map[a:1] 0 \xff\n")
}

func TestFilesAreStreamedAndDownloadedInRanges(t *testing.T) {
	s := start(t, "")
	for _, size := range []int{100, message.MaxInline, message.MaxInline + 1, 3 << 20} {
		content := noise(size)
		s.do(201, put+"?file=a/%E6%8A%A5%0D%0A.html", content)
		unsized := s.open(put+"?file=b", io.MultiReader(strings.NewReader(content)))
		unsized.Body.Close()
		equal(t, unsized.StatusCode, 201)
		for _, m := range s.messages(2, receive+"?n=2") {
			equal(t, s.do(200, "GET "+m.BodyURL, ""), content)
			equal(t, s.with("Range", "bytes=10-").with("If-Range", `"`+m.File.BLAKE3+`"`).do(206, "GET "+m.BodyURL, ""), content[10:])
			head := s.open("HEAD "+m.BodyURL, nil)
			head.Body.Close()
			equal(t, strings.HasPrefix(head.Header.Get("Content-Disposition"), "attachment; filename"), true)
			s.settle(204, "ack", m)
			s.do(410, "GET "+m.BodyURL, "")
		}
	}
	s.do(201, put, noise(1<<20))
	equal(t, s.do(200, "GET "+s.messages(1, peek)[0].BodyURL, ""), noise(1<<20))
}

func TestGroups(t *testing.T) {
	s := start(t, "")
	s.do(201, group+"?id=g&key=k", `[{"body":"a"},{"file":"f","body":"content","key":"own"}]`)
	m := s.receive("orders")
	a, f := m.Members[0], m.Members[1]
	equal(t, fmt.Sprintln(a.ID, *a.Body, a.Key, f.Key, f.Group.ID, f.Group.Index, f.Group.Count), "g.1 a k own g 2 2\n")
	equal(t, s.with("Range", "bytes=3-").do(206, "GET "+f.BodyURL, ""), "tent")
	s.do(404, "GET "+m.BodyURL+"?member=3", "")

	s.do(201, group, array(40_000))
	m = s.receive("orders")
	equal(t, *s.messages(40_000, "GET "+m.BodyURL)[39_999].Body, "last")
	equal(t, s.do(200, "GET "+m.BodyURL+"?member=40000", ""), "last")
}

func TestTheLibraryAndHTTPShareAQueue(t *testing.T) {
	s := start(t, "")
	s.do(201, put+"?key=k", "a\x00b")
	c, err := client.Dial(t.Context(), s.node.ClientAddress(), client.Options{})
	rig.Must(t, err)
	defer c.Close()
	_, err = c.Put(t.Context(), client.Message{Queue: "orders", Body: []byte("native")})
	rig.Must(t, err)
	got := s.messages(2, receive+"?n=2")
	equal(t, *got[0].Body+*got[1].Body, "a\x00bnative")
}

func TestBadRequestsAreExplainedAndStoreNothing(t *testing.T) {
	s := start(t, "")
	s.do(201, "POST /v1/queues/small/messages", "x")
	for _, c := range []struct {
		status              int
		request, body, part string
	}{
		{404, "POST /v1/queues/ordres/messages", "x", `did you mean \"orders`},
		{429, "POST /v1/queues/small/messages", "x", `"code":"full"`},
		{403, "POST /v1/queues/sys.dead/messages", "x", "only the node"},
		{400, put + "?priorty=1", "x", `did you mean \"priority`},
		{400, put + "?priority=256", "x", "0 to 9"},
		{400, put + "?ttl=5", "x", "unit"},
		{400, put + "?key=a&key=b", "x", "give it once"},
		{400, put + "?key=%ff", "x", "UTF-8"},
		{400, put + "?header=k", "x", "NAME=VALUE"},
		{400, put + "?file=../f", "x", "relative path"},
		{409, put + "?blake3=" + strings.Repeat("ab", 32), "x", "does not match"},
		{400, batch, `[]`, "JSON array"},
		{400, batch, `{"body":"x"}`, "JSON array"},
		{400, batch, `[{"body":"x"}] [{}]`, "JSON array"},
		{400, batch, `[{"body":"x"},{"bdy":"y"}]`, "message 2"},
		{413, batch, array(257), "at most 256"},
		{413, batch, `[{"body":"` + strings.Repeat("x", 8<<20), "8MiB"},
		{400, group, strings.TrimSuffix(array(40_000), "]"), ""},
		{400, group, `[{"priority":1}]`, "message 1"},
		{400, receive + "?n=0", "", "between 1 and 1000"},
		{400, receive, `{"wait":"1s"}`, "in the query"},
		{400, "POST /v1/queues/till@shop/receive", "", "connect to shop"},
		{405, "GET /v1/queues/orders/receive", "", "use POST"},
		{404, "GET /v1/queue", "", "openapi.json"},
		{404, "GET /debug/pprof/", "", ""},
	} {
		s.says(c.status, c.request, c.body, c.part)
	}
	crowded := s
	for i := range 100 {
		crowded = crowded.with(fmt.Sprint("H", i), "x")
	}
	crowded.says(400, put, "x", "headers")
	s.with("Content-Encoding", "gzip").do(400, put, "x")

	for size, want := range map[int]string{10: "400", 1 << 20: "400", 1<<20 + 1: "413"} {
		conn, err := net.Dial("tcp", s.address)
		rig.Must(t, err)
		fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\ncut", put, size)
		rig.Must(t, conn.(*net.TCPConn).CloseWrite())
		answer, _ := io.ReadAll(conn)
		conn.Close()
		equal(t, strings.Fields(string(answer))[1], want)
	}
	s.messages(0, peek)
}
