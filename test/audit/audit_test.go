package audit

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const twoSites = `network: acme
topology: tree
managed_from: hq
units: {bulk: }
nodes:
  hq:
    listen: $LISTEN
    client: $hq
    http: $HTTP
    queues:
      sales: {inbox: in, unit: bulk}
      orders: {audit: true}
      spare: {audit: true}
      plain:
  shop:
    parent: hq
    client: $shop
    queues:
      sales: {remote: sales@hq, outbox: out}
`

func decode[T any](t *testing.T, r rig.Result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.Out), &value); err != nil {
		t.Fatalf("%v in %q; exit %d: %s", err, r.Out, r.Code, r.Err)
	}
	return value
}

func records(t *testing.T, n *rig.Node, flags ...string) []admin.AuditRecord {
	t.Helper()
	return decode[[]admin.AuditRecord](t, n.Run(append([]string{"audit", "ls", "--json"}, flags...)...))
}

// last returns the last of some records, or an empty one.
func last(records []admin.AuditRecord) (r admin.AuditRecord) {
	if len(records) > 0 {
		r = records[len(records)-1]
	}
	return r
}

func same(got, want []string) error {
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("got %q, want %q", got, want)
	}
	return nil
}

// awaitRecords waits until the matching records are exactly those wanted, each written as "node event queue".
func awaitRecords(t *testing.T, n *rig.Node, flags []string, want ...string) (found []admin.AuditRecord) {
	t.Helper()
	rig.Until(t, func() error {
		found = records(t, n, flags...)
		var got []string
		for _, r := range found {
			got = append(got, strings.TrimSpace(r.Node+" "+r.Event+" "+r.Queue))
		}
		return same(got, want)
	})
	return found
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	rig.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func get(t *testing.T, url, user string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	rig.Must(t, err)
	if user != "" {
		request.SetBasicAuth(user, password)
	}
	response, err := http.DefaultClient.Do(request)
	rig.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return response.StatusCode, string(text)
}

func TestAFileIsRecordedFromOutboxToInbox(t *testing.T) {
	network, nodes := rig.StartAll(t, twoSites, "hq", "shop")
	hq, shop := nodes[0], nodes[1]
	const name = "=1+1;@SUM(A1).csv"
	write(t, network.Path("out", name), "hello")
	found := awaitRecords(t, hq, []string{"--name", name}, "shop put sales@hq", "hq arrived sales", "hq landed sales")
	for _, r := range found {
		const hash = "ea8f163db38682925e4491c5e58d4bb3506ef8c14eb78a86e908c5624a67200f"
		if r.ID != found[0].ID || *r.Size != 5 || r.BLAKE3 != hash || r.Origin != "shop" || r.Time.IsZero() || r.Received.Before(r.Time) {
			t.Errorf("record %+v", r)
		}
	}
	awaitRecords(t, shop, []string{"--id", found[0].ID}, "shop put sales@hq")
	awaitRecords(t, hq, []string{"--name", "*.csv", "--node", "hq", "--since", "1h", "-n", "1"}, "hq landed sales")
	awaitRecords(t, hq, []string{"--until", "1h"})

	table, err := csv.NewReader(strings.NewReader(hq.Run("audit", "ls", "--csv", "--event", "landed").Out)).ReadAll()
	rig.Must(t, err)
	if got := table[1][slices.Index(table[0], "name")]; len(table) != 2 || got != "'=1+1;'@SUM(A1).csv" {
		t.Errorf("the CSV is %q", table)
	}
	status, body := get(t, "http://"+network.Address("HTTP")+"/v1/admin/audit.ls?event=landed&since=2020-01-01T00:00:00Z", "")
	if status != http.StatusOK || !strings.Contains(body, found[0].ID) {
		t.Errorf("HTTP gave %d: %s", status, body)
	}
	rig.Mentions(t, hq.Run("audit", "verify").Out, "4 chains: intact")
	rig.Refused(t, hq.Try(nil, "audit", "ls", "--event", "lnded"), 1, "no event", "landed")
	rig.Refused(t, hq.Try(nil, "audit", "ls", "--node", "shpo"), 1, "unknown node", "shop")
	rig.Refused(t, shop.Try(nil, "audit", "ls", "--node", "hq"), 1, "does not get the records of hq", "ask hq")
	if status, body := get(t, "http://"+network.Address("HTTP")+"/v1/admin/audit.ls?since=2020-01-01", ""); status != http.StatusBadRequest {
		t.Errorf("HTTP gave %d: %s", status, body)
	} else {
		rig.Mentions(t, body, "a time such as")
	}
	rig.Refused(t, hq.Try(nil, "audit", "ls", "--name", ""), 2, "every record")
	rig.Refused(t, hq.Try(nil, "audit", "ls", "--since", "soon"), 2, "not a time")
}

func TestByteMessagesAreRecordedOnlyWhereAsked(t *testing.T) {
	_, nodes := rig.StartAll(t, twoSites, "hq", "shop")
	hq, shop := nodes[0], nodes[1]
	shop.Run("put", "plain@hq", "secret body", "--id", "plain")
	hq.Run("get", "plain", "--wait", "40s")
	shop.Run("put", "orders@hq", "secret body", "--id", "taken")
	hq.Run("get", "orders", "--wait", "40s")
	awaitRecords(t, hq, []string{"--id", "taken"}, "shop put orders@hq", "hq arrived orders", "hq consumed orders")
	awaitRecords(t, hq, []string{"--id", "plain"})
	awaitTrack(t, hq, []string{"taken"}, 0, "hq orders consumed")
	rig.Refused(t, hq.Try(nil, "track", "plain"), 4, "audit: true")

	hq.Run("put", "orders", "x", "--id", "brief", "--ttl", "50ms")
	awaitTrack(t, hq, []string{"brief"}, 0, "hq orders expired")

	hq.Run("put", "orders", "x", "--id", "bad", "--retries", "0")
	hq.Try(nil, "get", "orders", "--exec", "exit 1")
	awaitTrack(t, hq, []string{"bad"}, 0, "hq orders dead")
	hq.Run("queue", "redrive")
	awaitTrack(t, hq, []string{"bad"}, 0, "hq orders arrived")
	hq.Run("queue", "move", "orders", "spare")
	awaitTrack(t, hq, []string{"bad"}, 0, "hq spare arrived")
	hq.Run("queue", "purge", "spare")
	rig.Mentions(t, awaitTrack(t, hq, []string{"bad"}, 0, "hq spare dead")[0].Reason, "purged it at hq")

	shop.PutLines("plain@hq", []string{"a", "b"}, "--group", "--id", "both")
	awaitTrack(t, hq, []string{"both.2"}, 0, "hq plain arrived")
	awaitRecords(t, hq, []string{"--id", "both.2"}, "shop put plain@hq", "hq arrived plain")
	if all := hq.Run("audit", "ls", "--json").Out; strings.Contains(all, "secret") {
		t.Errorf("a body is in the trail: %s", all)
	}
}

func TestStartsAndStopsAreRecorded(t *testing.T) {
	_, nodes := rig.StartAll(t, twoSites, "hq", "shop")
	hq, shop := nodes[0], nodes[1]
	shop.Stop()
	shop.Start()
	shop.Kill()
	shop.Start()
	found := awaitRecords(t, hq, []string{"--node", "shop"}, "shop start", "shop stop", "shop start", "shop start")
	rig.Mentions(t, found[0].Detail, "new data folder")
	rig.Mentions(t, found[2].Detail, "after a clean stop")
	rig.Mentions(t, found[3].Detail, "not clean")
	awaitEvent(t, shop, "started", "not clean")
}

func awaitEvent(t *testing.T, n *rig.Node, kind, text string, flags ...string) (user string) {
	t.Helper()
	rig.Until(t, func() error {
		out := n.Try(nil, append([]string{"find", "sys.events", "--json", "--name", kind}, flags...)...)
		for _, line := range out.Lines() {
			body := decode[struct{ Body string }](t, rig.Result{Out: line}).Body
			if e := decode[struct{ Text, User string }](t, rig.Result{Out: body}); strings.Contains(e.Text, text) {
				user = e.User
				return nil
			}
		}
		return fmt.Errorf("no event %s with %q: %s%s", kind, text, out.Out, out.Err)
	})
	return user
}
