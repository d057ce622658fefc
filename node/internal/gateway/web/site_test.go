package web_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A site is an embedded node, and a client of its HTTP listener.
type site struct {
	t             *testing.T
	node          *node.Node
	file, address string
	url           string
	client        *http.Client
	header        http.Header
}

const network = `network: test
topology: tree
nodes:
  shop: {parent: hq, queues: {till: }}
  hq:
    listen: $listen
    http: $http
    max_message_size: 1MiB
    queues:
      orders: {retry_delay: 1ms}
      hasty: {ack_timeout: 50ms, retry_delay: 1ms}
      small: {max_messages: 1}
`

// start runs hq, with more lines at the end of the network file.
func start(t *testing.T, more string) *site {
	t.Parallel()
	return startAlone(t, more)
}

// startAlone is for a test of what is answered as the node stops, for which the node allows only a second.
func startAlone(t *testing.T, more string) *site {
	dir, transport := t.TempDir(), &http.Transport{ExpectContinueTimeout: rig.Patience}
	s := &site{
		t: t, file: filepath.Join(dir, "network.yaml"), address: rig.Address(), header: http.Header{},
		client: &http.Client{Transport: transport, Timeout: rig.Patience},
	}
	text := strings.NewReplacer("$listen", rig.Address(), "$http", s.address).Replace(network)
	rig.Must(t, os.WriteFile(s.file, []byte(text+more), 0o600))
	loaded, err := config.Load(s.file)
	rig.Must(t, err)
	_, err = pki.Init(plan.Open(loaded), 1000*time.Hour)
	rig.Must(t, err)
	s.url = "http://" + s.address
	if strings.Contains(more, "tls: true") {
		ca, err := os.ReadFile(filepath.Join(dir, "pki", "ca.crt"))
		rig.Must(t, err)
		s.url, transport.TLSClientConfig = "https://"+s.address, &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(ca)
	}
	s.node, err = node.Start(loaded, "hq", node.Options{ClientAddress: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	rig.Must(t, err)
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		rig.Must(t, s.node.Close())
	})
	return s
}

// with returns a client that sends one more header.
func (s site) with(name, value string) *site {
	s.header = s.header.Clone()
	s.header.Set(name, value)
	return &s
}

// open sends a request such as "GET /healthz".
func (s *site) open(request string, body io.Reader) *http.Response {
	s.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequest(method, s.url+path, body)
	rig.Must(s.t, err)
	r.Header, r.Host = s.header, s.header.Get("Host")
	response, err := s.client.Do(r)
	rig.Must(s.t, err)
	return response
}

// do returns the body of an answer that must have the given status.
func (s *site) do(status int, request, body string) string {
	s.t.Helper()
	response := s.open(request, strings.NewReader(body))
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	rig.Must(s.t, err)
	if response.StatusCode != status {
		s.t.Fatalf("%.200s: %s, want %d: %.500s", request, response.Status, status, answer)
	}
	return string(answer)
}

// says checks an answer's status, and a part of its body.
func (s *site) says(status int, request, body, part string) {
	s.t.Helper()
	if answer := s.do(status, request, body); !strings.Contains(answer, part) {
		s.t.Errorf("%.200s: no %s in %.2000s", request, part, answer)
	}
}

type delivery struct {
	message.View
	Members []delivery
	BodyURL string `json:"body_url"`
	Lease   string
}

func (s *site) messages(n int, request string) (list []delivery) {
	s.t.Helper()
	rig.Must(s.t, json.Unmarshal([]byte(s.do(200, request, "")), &list))
	if len(list) != n {
		s.t.Fatalf("%s: %d messages, want %d", request, len(list), n)
	}
	return list
}

func (s *site) receive(queue string) delivery {
	s.t.Helper()
	return s.messages(1, "POST /v1/queues/"+queue+"/receive?wait=30s")[0]
}

func (s *site) settle(status int, verb string, d delivery) {
	s.t.Helper()
	s.do(status, "POST /v1/leases/"+d.Lease+"/"+verb, "")
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %.300v, want %.300v", got, want)
	}
}
