package metrics

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

const examples = "../../../examples/monitoring/"

// scraped returns the metrics of a node that has one of everything, and so many more empty queues.
func scraped(t *testing.T, moreQueues int) string {
	status := admin.Status{
		Node: "总部", CertExpires: time.Unix(2e9, 0), TLSCertExpires: time.Unix(2e9, 0),
		Units:    []admin.Unit{{Name: "default", Commits: 4, CommitSeconds: 0.5}},
		Channels: []admin.Channel{{Peer: "shop", State: "down"}},
		Replicas: []admin.Replica{{Replica: "a", Role: admin.ReplicaLeader}},
	}
	for i := range moreQueues {
		status.Queues = append(status.Queues, admin.Queue{Name: fmt.Sprint("q", i), Kind: "local"})
	}
	status.Queues = append(status.Queues, admin.Queue{Name: "sys.dead", Kind: "local", Unit: "default", Messages: 2},
		admin.Queue{Name: "orders@shop", Kind: "send", Via: "shop", Unit: "default", Messages: 7})
	ops := admin.Mux{}
	admin.GetStatus.Handle(ops, func(context.Context, admin.None) (admin.Status, error) { return status, nil })
	admin.ListConsumers.Handle(ops, func(context.Context, admin.None) ([]admin.Consumer, error) {
		return []admin.Consumer{{Name: "billing", Lag: 3}}, nil
	})
	admin.CountLate.Handle(ops, func(context.Context, admin.None) ([]admin.LateCount, error) {
		return []admin.LateCount{{Queue: "sales", Late: 1}}, nil
	})
	w := httptest.NewRecorder()
	Handler(ops).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if w.Code != http.StatusOK {
		t.Fatal(w.Body)
	}
	return w.Body.String() + OfFollower("总部", "b", true, true)
}

func TestTheFullestQueuesAreKept(t *testing.T) {
	text := scraped(t, maxRows)
	for _, line := range []string{
		`postroad_queue_messages{kind="send",node="总部",queue="orders@shop",unit="default",via="shop"} 7`,
		`postroad_metrics_omitted{node="总部",of="queues"} 2`, `postroad_dead_letters{node="总部",unit="default"} 2`,
		`postroad_channel_state{node="总部",peer="shop",state="down"} 1`, `postroad_consumer_lag{consumer="billing",node="总部"} 3`,
	} {
		if !strings.Contains(text, line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
	if n := strings.Count(text, "postroad_queue_messages{"); n != maxRows {
		t.Errorf("%d queues, want %d", n, maxRows)
	}
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(text)
}

func TestExamplesAndManualNameTheRealMetrics(t *testing.T) {
	text, manual := scraped(t, 0), read(t, "../../../docs/guides/monitoring.md")
	for _, name := range regexp.MustCompile(`postroad_\w+`).FindAllString(read(t, examples+"alerts.yml")+read(t, examples+"dashboard.json"), -1) {
		if !strings.Contains(text, "\n"+name+"{") {
			t.Errorf("the examples use %s, which is no metric", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE postroad_(\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("the manual lacks %s", match[1])
		}
	}
}

func TestPromtoolAcceptsMetricsRulesAndDashboard(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("needs: promtool, from Debian's prometheus")
	}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	rig.Must(t, json.Unmarshal([]byte(read(t, examples+"dashboard.json")), &dashboard))
	rules, queries := "groups:\n- name: dashboard\n  rules:\n", filepath.Join(t.TempDir(), "queries.yml")
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: 'panel:%d_%d', expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	rig.Must(t, os.WriteFile(queries, []byte(rules), 0o600))
	for _, args := range [][]string{{"check", "metrics"}, {"check", "config", examples + "prometheus.yml"}, {"check", "rules", queries}} {
		cmd := exec.Command("promtool", args...)
		cmd.Stdin = strings.NewReader(scraped(t, 0))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}
