package web_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/postroad-mq/postroad/internal/password"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/test/rig"
)

var secretHash = password.Argon2id("secret")

func startWithUsers(t *testing.T) *site {
	cheap, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	rig.Must(t, err)
	return start(t, fmt.Sprintf(`    tls: true
    pprof: true
users:
  root: {password_hash: %[1]q, admin: true}
  app: {password_hash: %[2]q, allow: [{put: orders@hq}, {get: orders@hq}, {put: till@shop}]}
  monitor: {password_hash: %[1]q, allow: [{get: sys.events}]}
  elsewhere: {password_hash: %[1]q, admin: true, nodes: [shop]}
`, cheap, secretHash))
}

func (s *site) as(user, password string) *site {
	return s.with("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
}

func TestLogins(t *testing.T) {
	s := startWithUsers(t)
	for _, path := range []string{"/healthz", "/readyz", "/v1/openapi.json"} {
		s.do(200, "GET "+path, "")
	}
	for header, challenged := range map[string]bool{"": true, "fetch": false} {
		response := s.with("X-Requested-With", header).open(put, nil)
		response.Body.Close()
		equal(t, response.StatusCode, 401)
		equal(t, response.Header.Get("WWW-Authenticate") != "", challenged)
	}
	s.as("root", "secret").with("Host", "mq.example").says(200, "GET /v1/whoami", "", `"user":"root","admin":true`)
	s.as("app", "secret").says(200, "GET /v1/whoami", "", `"user":"app","admin":false`)
	wrong := s.as("app", "wrong").do(401, put, "")
	equal(t, s.as("nobody", "secret").do(401, put, ""), wrong)
	equal(t, s.as("elsewhere", "secret").do(401, put, ""), wrong)

	text, err := os.ReadFile(s.file)
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(s.file, bytes.Replace(text, []byte(secretHash), []byte(password.Argon2id("new")), 1), 0o600))
	s.as("root", "secret").do(200, "POST /v1/admin/reload", "")
	s.as("app", "secret").do(401, put, "")
	s.as("app", "new").do(201, put, "")
}

func TestGrants(t *testing.T) {
	s := startWithUsers(t)
	root, app, monitor := s.as("root", "secret"), s.as("app", "secret"), s.as("monitor", "secret")
	for _, request := range []string{
		"POST /v1/queues/small/messages", "POST /v1/queues/small/batch", "POST /v1/queues/small/group", "POST /v1/topics/a/messages",
	} {
		app.do(403, request, array(1))
	}
	for _, request := range []string{
		"POST /v1/queues/small/receive", "GET /v1/queues/small/messages", "GET /v1/topics/a/events",
		"POST /v1/topics/a/receive?consumer=c", "GET /v1/admin/status", "POST /v1/admin/queue.purge?queue=orders",
		"GET /v1/admin/find?queue=orders", "GET /v1/admin/find?id=a&key=k", "GET /v1/backup", "GET /metrics", "GET /debug/pprof/heap",
	} {
		app.do(403, request, "")
	}
	monitor.says(200, "GET /metrics", "", "postroad_info")
	root.says(200, "GET /debug/pprof/goroutine?debug=1", "", "goroutine profile")

	app.do(201, put+"?file=f", "x")
	m := app.receive("orders")
	root.settle(410, "ack", m)
	root.do(410, "GET "+m.BodyURL, "")
	app.settle(204, "ack", m)
}

func TestAUserSeesOnlyWhereItsMessagesAre(t *testing.T) {
	s := startWithUsers(t)
	root, app := s.as("root", "secret"), s.as("app", "secret")
	root.do(201, "POST /v1/queues/small/messages?id=a", "private")
	root.do(201, "POST /v1/queues/till@shop/messages?id=a&key=private&header=private=1", "private")
	equal(t, app.messages(1, "GET /v1/admin/find?id=a")[0].Queue, "till@shop")
	seen := app.do(200, "GET /v1/admin/find?id=a", "") + app.do(200, "GET /v1/admin/queue.ls", "")
	if strings.Contains(seen, "private") || strings.Contains(seen, "small") || !strings.Contains(seen, `"kind":"send"`) {
		t.Error(seen)
	}
}

func TestAWebPageCannotDriveTheNode(t *testing.T) {
	s := start(t, "")
	for _, header := range [][2]string{
		{"Host", "site.example"}, {"Host", "localhost.site.example"}, {"Origin", "http://site.example"}, {"Origin", "null"},
		{"Origin", "http://127.0.0.1:1"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"},
	} {
		s.with(header[0], header[1]).do(403, put, "x")
		s.with(header[0], header[1]).do(403, peek, "")
	}
	s.messages(0, peek)
	s.with("Origin", s.url).with("Sec-Fetch-Site", "same-origin").do(201, put, "x")
	s.with("Host", "LOCALHOST:7402").do(201, put, "x")
	s.with("Host", "[::1]:7402").do(201, put, "x")
}

func TestOperations(t *testing.T) {
	s := start(t, "")
	s.do(201, batch, `[{"id":"1"},{"id":"2"},{"id":"3"}]`)
	s.says(200, "GET /v1/admin", "", `{"name":"queue.pause","changes":true,"arguments":["queue"]}`)
	s.says(200, "GET /v1/admin/status", "", `"node":"hq"`)
	s.says(200, "GET /metrics", "", `postroad_queue_messages{kind="local",node="hq",queue="orders",unit="default",via=""} 3`)
	s.messages(2, "GET /v1/admin/find?queue=orders&limit=2")
	s.says(404, "GET /v1/admin/stauts", "", `did you mean \"status`)

	const purge = "POST /v1/admin/queue.purge"
	s.do(405, "GET /v1/admin/queue.purge?queue=orders", "")
	s.do(400, purge+"?queue=orders&di=1", "")
	s.do(400, purge+"?queue=orders&id=", "")
	s.do(400, purge+"?id=1", `{"queue":"orders"}`)
	s.says(200, purge+"?queue=orders&id=1", "", `{"messages":1}`)
	s.says(200, purge, `{"queue":"orders","id":"2"}`, `{"messages":1}`)
	equal(t, s.messages(1, peek+"?n=9")[0].ID, "3")
}

func TestABackupOverHTTPRestores(t *testing.T) {
	s := start(t, "")
	s.do(201, put+"?file=f", noise(1<<20))
	archive := s.do(200, "GET /v1/backup", "")
	equal(t, strings.Contains(archive, noise(64)), true)
	rig.Must(t, queue.Restore(strings.NewReader(archive), &plan.Node{Name: "hq", DataDir: filepath.Join(t.TempDir(), "hq")}))
}

func TestAConnectionPastTheLimitIsToldSo(t *testing.T) {
	s := start(t, "")
	var conns []net.Conn
	for range 4096 {
		conn, err := net.Dial("tcp", s.address)
		if errors.Is(err, syscall.EMFILE) {
			t.Skip("needs: 8,300 file descriptors")
		}
		rig.Must(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
		conns = append(conns, conn)
	}
	for _, conn := range conns { // only an answer shows that it has been accepted
		rig.Must(t, conn.SetReadDeadline(time.Now().Add(rig.Patience)))
		_, err := conn.Read(make([]byte, 1))
		rig.Must(t, err)
	}
	s.says(429, "GET /healthz", "", "4096 connections")
}
