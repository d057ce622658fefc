package replicas

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestNothingIsLostWithTheLeader(t *testing.T) {
	t.Parallel()
	n, hq := start(t, usual)
	n.Start("shop")
	c, shop := hq.Dial(), n.Node("shop")
	before := append(numbered("before-", 500), large(1))
	put(t, c, "orders", before...)
	put(t, shop.Dial(), "files@hq", "one", large(2))
	awaitDepth(t, hq[0], "files", 2)

	leader := hq.Leader()
	leader.Kill()
	after := append(numbered("after-", 500), large(3))
	put(t, c, "orders", after...)
	put(t, c, "prices@shop", "price", large(4))
	put(t, shop.Dial(), "files@hq", "two")
	rest := hq.Without(leader)
	awaitProblem(t, rest[0], "one more failure would stop the node")
	awaitDepth(t, rest[0], "files", 3)
	awaitDepth(t, shop, "prices", 2)

	// The old leader catches up from the log, bodies too, and then has all of it to serve.
	leader.Start()
	hq.AwaitLevel()
	hq.HandOver(leader)
	mustHold(t, c, "orders", slices.Concat(before, after)...)
	mustHold(t, c, "files", "one", large(2), "two")
	mustHold(t, shop.Dial(), "prices", "price", large(4))
	mustNotLog(t, "peer_reset", append(hq, shop)...)
	mustNotLog(t, "unit_failed", hq...)
	hq[0].Run("audit", "verify")
}

func httpText(t *testing.T, method, url, body string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	rig.Must(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(text), err)
}

func awaitHTTP(t *testing.T, url, mentions string) {
	t.Helper()
	rig.Until(t, func() error {
		if text := httpText(t, "GET", url, ""); !strings.Contains(text, mentions) {
			return fmt.Errorf("%s lacks %q: %.300s", url, mentions, text)
		}
		return nil
	})
}

func TestEveryProtocolWorksAtAFollower(t *testing.T) {
	t.Parallel()
	n, hq := start(t, usual)
	leader := hq.Leader()
	follower := hq.Without(leader)[0]
	web := func(r *rig.Node) string { return "http://" + n.Address("hq_"+r.Replica+"_http") }

	follower.Run("put", "orders", "native")
	if text := httpText(t, "POST", web(follower)+"/v1/queues/orders/messages", "http"); !strings.HasPrefix(text, "20") {
		t.Fatal(text)
	}
	stomp, err := net.Dial("tcp", n.Address("hq_"+follower.Replica+"_stomp"))
	rig.Must(t, err)
	defer stomp.Close()
	_, err = io.WriteString(stomp, "CONNECT\naccept-version:1.2\nhost:hq\n\n\x00SEND\ndestination:/queue/orders\nreceipt:1\n\nstomp\x00")
	rig.Must(t, err)
	for in, frame := bufio.NewReader(stomp), ""; !strings.Contains(frame, "RECEIPT"); {
		frame, err = in.ReadString(0)
		rig.Must(t, err)
	}
	mustHold(t, follower.Dial(), "orders", "native", "http", "stomp")

	awaitHTTP(t, web(leader)+"/metrics", `postroad_replicas_spare{node="hq"} 1`)
	awaitHTTP(t, web(follower)+"/metrics", fmt.Sprintf(`postroad_replica_has_leader{node="hq",replica=%q} 1`, follower.Replica))
	awaitHTTP(t, web(follower)+"/readyz", "200 ready")

	// Alone, a replica is alive and not ready, and says why.
	for _, r := range hq.Without(follower) {
		r.Kill()
	}
	awaitHTTP(t, web(follower)+"/readyz", "503")
	awaitHTTP(t, web(follower)+"/healthz", "200 ok")
	mustFail(t, follower.Try(nil, "status"), "a majority must run")
}
