package audit

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestRevisionsAndReloadsAreRecordedWithoutTheFile(t *testing.T) {
	network, nodes := rig.StartAll(t, twoSites, "hq", "shop")
	hq := nodes[0]
	nodes[1].Run("reload")
	rig.Mentions(t, awaitRecords(t, hq, []string{"--event", "revision"}, "shop revision")[0].Detail, "reloaded")

	network.WriteAs("next.yaml", strings.Replace(twoSites, "plain:", "plain: {retries: 3}", 1))
	hq.Run("config", "push", "-c", "next.yaml", "--yes", "--wait", "40s")
	found := awaitRecords(t, hq, []string{"--event", "revision"}, "shop revision", "hq revision", "shop revision")
	rig.Mentions(t, last(found).Detail, "applied revision 1")
	if push := last(records(t, hq, "--event", "operation", "--node", "hq")); push.Operation != "config.push" || push.Detail != "" {
		t.Errorf("the push is recorded as %+v", push)
	}
}

func TestPaddingHidesNoArgument(t *testing.T) {
	network, nodes := rig.StartAll(t, twoSites, "hq")
	body := `{"queue": "` + strings.Repeat("x", 10_000) + `",` + strings.Repeat(" ", 10_000) + `"queue": "orders"}`
	url := "http://" + network.Address("HTTP") + "/v1/admin/queue.purge"
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	rig.Must(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	rig.Must(t, err)
	rig.Must(t, response.Body.Close())
	if r := last(records(t, nodes[0], "--event", "operation")); r.Outcome != "done" || r.Detail != `{"queue":"orders"}` {
		t.Errorf("after %s, the purge is recorded as %+v", response.Status, r)
	}
}

func TestAPublicationThatNoOneWillGetHasAnEnd(t *testing.T) {
	network, nodes := rig.StartAll(t, `network: acme
topics: [{match: "lists.**", max_bytes: 64KiB, when_full: drop_oldest}]
nodes:
  hq:
    client: $hq
    queues: {files: {max_messages: 1}}
    subscriptions: [{topic: "lists.**", to: files}]
`, "hq")
	hq, file := nodes[0], write(t, network.Path("prices.csv"), strings.Repeat("x", 20_000))
	rig.Mentions(t, hq.Run("pub", "news", "--file", file, "--id", "unwanted").Out, "unwanted")
	rig.Mentions(t, hq.Run("track", "unwanted").Err, "no destination")

	sent := 0
	rig.Until(t, func() error { // the topic drops only once it has found its reader stuck
		hq.Try(nil, "pub", "lists.prices", "--file", file, "--id", fmt.Sprint("v", sent))
		sent++
		return same([]string{last(records(t, hq, "--event", "expired")).Name}, []string{"prices.csv"})
	})
	awaitTrack(t, hq, []string{"v0"}, 0, "hq files arrived")
	awaitTrack(t, hq, []string{last(records(t, hq, "--event", "expired")).ID}, 0, "hq files expired")

	hq.Try(nil, "sub", "news", "--consumer", "desk", "--wait", "1ms")
	hq.Run("pub", "news", "--file", file, "--id", "unread")
	hq.Try(nil, "sub", "news", "--consumer", "desk", "-n", "1", "--wait", "40s", "--exec", "exit 1")
	hq.Run("consumer", "rm", "desk")
	awaitTrack(t, hq, []string{"unread"}, 0, "hq #group/desk dead")
}
