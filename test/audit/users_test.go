package audit

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/postroad-mq/postroad/test/rig"
)

const password = "correct horse"

func withUsers(t *testing.T) string {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	rig.Must(t, err)
	return twoSites + fmt.Sprintf(`users:
  alice: {password_hash: "%s", admin: true}
  auditor: {password_hash: "%[1]s", allow: [{read: audit}]}
  scraper: {password_hash: "%[1]s", allow: [{read: metrics}]}
  till: {password_hash: "%[1]s", allow: [{put: "orders@hq", get: "orders@hq"}]}
`, strings.ReplaceAll(string(hash), "$", "$$"))
}

func TestUsersAreNamedAndGrantsOnlyRead(t *testing.T) {
	network, nodes := rig.StartAll(t, withUsers(t), "hq", "shop")
	hq, secret := nodes[0], write(t, network.Path("password"), password)
	as := func(user string, args ...string) []string {
		return append(args, "--user", user, "--password-file", secret)
	}

	hq.Run(as("till", "put", "orders", "x")...)
	hq.Run(as("till", "get", "orders")...)
	awaitRecords(t, hq, as("auditor", "--by", "till"), "hq put orders", "hq consumed orders")

	hq.Run(as("alice", "queue", "purge", "sys.events")...)
	hq.Run(as("alice", "queue", "pause", "orders")...)
	hq.Run(as("alice", "queue", "resume", "orders")...)
	hq.Run(as("alice", "put", "orders", "x")...)
	hq.Run(as("alice", "queue", "move", "orders", "spare")...)
	hq.Run(as("alice", "backup", "hq.bak")...)
	for kind, text := range map[string]string{"purged": "sys.events", "paused": "orders", "resumed": "orders", "moved": "to spare", "backup": "backup"} {
		if user := awaitEvent(t, hq, kind, text, as("alice")...); user != "alice" {
			t.Errorf("the event %s names the user %q", kind, user)
		}
	}
	rig.Refused(t, hq.Try(nil, as("auditor", "queue", "purge", "orders")...), 1, "may not")
	hq.Run(as("alice", "queue", "pause", "sales@hq", "--at", "shop", "--at-wait", "40s")...)
	rig.Until(t, func() error {
		var got []string
		for _, r := range records(t, hq, as("auditor", "--event", "operation")...) {
			got = append(got, fmt.Sprint(r.Node, " ", r.User, " ", r.Operation, " ", r.Outcome == "done", " ", strings.HasPrefix(r.Address, "127.")))
		}
		return same(got, []string{
			"hq alice queue.purge true true", "hq alice queue.pause true true", "hq alice queue.resume true true", "hq alice queue.move true true",
			"hq alice backup true true", "hq auditor queue.purge false true", "hq alice queue.pause true true", "shop alice queue.pause true true",
		})
	})

	hq.Run(as("alice", "pub", "news", "x")...)
	hq.Run(as("alice", "topic", "purge", "news")...)
	if user := awaitEvent(t, hq, "purged", "history of news", as("alice")...); user != "alice" {
		t.Errorf("the purge of a topic names the user %q", user)
	}

	hq.Run(as("auditor", "audit", "verify")...)
	hq.Run(as("auditor", "expect", "ls")...)
	rig.Refused(t, hq.Try(nil, as("till", "audit", "ls")...), 1, "read: audit")
	rig.Refused(t, hq.Try(nil, as("auditor", "find", "orders")...), 1, "may not")
	rig.Refused(t, hq.Try(nil, as("scraper", "get", "sys.events")...), 1, "may not")
	for request, want := range map[[2]string]int{
		{"scraper", "/metrics"}: http.StatusOK, {"auditor", "/metrics"}: http.StatusForbidden,
		{"scraper", "/v1/admin/audit.ls"}: http.StatusForbidden, {"auditor", "/v1/admin/audit.ls"}: http.StatusOK,
	} {
		if status, body := get(t, "http://"+network.Address("HTTP")+request[1], request[0]); status != want {
			t.Errorf("%v gave %d: %s", request, status, body)
		}
	}
}
