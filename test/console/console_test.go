package console

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/password"
	"github.com/postroad-mq/postroad/test/rig"
)

const watched = `network: acme
topology: tree
roles:
  any: {queues: {orders: {}}}
nodes:
  hq: {role: any, listen: $HQ, client: $hq, http: $WEB}
  north: {role: any, parent: hq, listen: $NORTH, client: $north}
  oslo: {role: any, parent: north, client: $oslo}
  kiosk: {role: any, parent: hq, listen: $KIOSK, client: $kiosk, uplink: {mode: on_demand, idle: 1s}}
`

const hostileBody = `<script>document.title = "taken"</script><img src=x onerror="document.title = 'taken'">`

func TestConsoleThroughAnOutage(t *testing.T) {
	network, nodes := rig.StartAll(t, watched, "hq", "north", "oslo", "kiosk")
	hq, north := nodes[0], nodes[1]
	b := openConsole(t, network)
	b.See("h1", "Nothing needs attention")
	b.See(`.node.ok[data-key="oslo"]`, "up")
	b.See(`.node.idle[data-key="kiosk"]`, "idle")

	north.Stop()
	b.See(`.edge.down[data-key="north hq"]`, "")
	b.See(`.node.bad[data-key="north"]`, "last seen")
	b.See(`.node.unknown[data-key="oslo"]`, "last seen")
	hq.PutLines("orders@oslo", rig.Numbered("a", 3), "-q")
	b.See(".label.down", "3 waiting")
	hq.PutLines("orders@oslo", rig.Numbered("b", 1200), "-q")
	b.See(".label.down", "1,203 waiting")
	b.See("h1", "messages are held up at hq")
	b.See(".problems li:first-child", "Check that north is running")
	b.See("h1", "north is unreachable, with 1 node cut off")
	b.inspect("network")
	b.Use(".node", "north")
	b.See(".panel:focus", "Last seen")
	b.inspect("node")
	b.Press("Escape")
	b.See(".node:focus", "north")
	b.Press("Enter")
	b.Use(".panel a", "Trace")
	b.See(".hops .bad", "The channel to north has been down for")
	b.See(".hops .remedy", "Check that north is running")
	b.inspect("trace")
	b.visit("#/trace?node=oslo")
	b.See(".hops .idle", "osloNot reached, as it lies behind north")

	hq.Run("put", "orders", hostileBody, "--header", "note=<b>bold</b>")
	hq.Run("put", "orders", "stays dead")
	hq.Run("get", "orders", "--reject", "-n", "2")
	b.Press("3")
	b.Use(".summary", hostileBody)
	b.See(".detail pre", hostileBody)
	b.See(".detail dd", "<b>bold</b>")
	if got := b.Eval(`document.querySelectorAll("main script, main img, main b").length + document.title`); !strings.HasPrefix(got, "0Dead letters") {
		t.Fatalf("a message became markup: %s", got)
	}
	b.Use(".messages li:has(.detail) button", "Redrive")
	b.See("#notice", "Sent 1 message back")
	rig.Drain(t, hq, "orders", []string{hostileBody})
	b.See(".caption", "1 message in sys.dead")
	b.Use(".messages button", "Discard")
	b.Use("dialog[open] button", "Discard")
	b.See(".empty", "No dead letters")

	b.Use("nav a", "Send")
	b.Fill("[name=to]", "orders")
	b.Fill("[name=body]", "grüße 你好")
	b.Use("button", "Send message")
	b.See("#notice", "Confirmed for orders")
	b.Use("nav a", "Queues")
	b.See("tr", "The channel to north is down")
	b.inspect("queues")
	b.Use(`tr[data-key^="local orders"] a`, "orders")
	b.See(".preview", "grüße 你好")

	rig.RandomFile(t, network.Path("stock.bin"), 2<<20)
	hq.Run("put", "orders@north", "--file", "stock.bin")
	b.Use("nav a", "Transfers")
	b.See("tr", "2.0 MiBWaiting The channel to north is down")
	hq.Try(nil, "sub", "prices.*", "--consumer", "tills", "--all")
	hq.Run("pub", "prices.tea", "3", "4")
	b.Use("nav a", "Topics")
	b.See(`tr[data-key="tills"] [data-label="Lag"]`, "2")
	b.See("td", "prices.tea")
	b.inspect("topics")
	b.Use("nav a", "Events")
	b.See("tr:has(~ tr .badge.bad)", "purged") // above the outage, which came first

	north.Start()
	b.Press("1")
	b.See("h1", "Nothing needs attention")
	hq.Stop()
	b.See(".banner", "hq does not answer")
}

func TestConsoleLogin(t *testing.T) {
	hash := strings.ReplaceAll(password.Argon2id("sésame"), "$", "$$")
	network, nodes := rig.StartAll(t, fmt.Sprintf(`network: acme
nodes:
  hq: {client: $hq, http: $WEB, queues: {orders: {}, salaries: {}, tasks: {}}}
users:
  root: {password_hash: "%s", admin: true}
  till: {password_hash: "%[1]s", allow: [{put: orders@hq}, {put: tasks@hq, get: tasks@hq}, {get: sys.replies@hq}]}
`, hash), "hq")
	b := openConsole(t, network)
	b.logIn("till", "wrong")
	b.See(".banner", "password is wrong")
	b.inspect("login")
	b.logIn("till", "sésame")
	b.See("td a", "orders")
	if got := b.Eval(`[...document.querySelectorAll("nav a, td a")].map(a => a.textContent)`); got != "Queues,Send,orders,tasks,sys.replies" {
		t.Fatalf("a limited user is offered %s", got)
	}
	b.Use("td a", "orders")
	b.See(".empty", "user till may not get")
	b.visit("#/queues?name=salaries")
	b.See(".heading", "no such queue that your login may use")

	rig.Must(t, os.WriteFile(network.Path("password"), []byte("sésame"), 0o600))
	nodes[0].PutLines("tasks", rig.Numbered("task", 51), "-q", "--delay", "1h", "--user", "till", "--password-file", "password")
	b.visit("#/queues?name=tasks")
	b.Reload()
	b.Use(".pager a", "Next")
	b.Use("li:only-child .summary", "Delayed for")
	b.See(".detail", "Attempts made0")
	if stored := b.Eval("JSON.stringify([sessionStorage, localStorage])"); strings.Contains(stored, "sésame") {
		t.Fatalf("the password is stored: %s", stored)
	}
	b.Use("button", "Log out till")
	b.logIn("root", "sésame")
	b.Use("nav a", "Network")
	b.See("h1", "Nothing needs attention")

	for path, want := range map[string]int{"/": 200, "/console/main.js": 200, "/console/views": 404, "/v1/admin/survey": 401} {
		r, err := http.Get("http://" + network.Address("WEB") + path)
		rig.Must(t, err)
		r.Body.Close()
		if policy := r.Header.Get("Content-Security-Policy"); r.StatusCode != want || want == 200 && !strings.Contains(policy, "default-src 'none'") {
			t.Errorf("%s gives %d with the policy %q, want %d", path, r.StatusCode, policy, want)
		}
	}

	// Logging out needs no node.
	b.visit("#/queues?name=tasks")
	b.Use(".summary", "task")
	b.See(".detail pre", "task")
	nodes[0].Stop()
	b.Use("button", "Log out root")
	b.See(".login", "Log in")
	b.Holds(`!document.querySelector(".detail, nav a") && sessionStorage.length === 0`)
}

func TestPrivateRepliesStayPrivate(t *testing.T) {
	network, nodes := rig.StartAll(t, oneNode+fmt.Sprintf(`users:
  root: {password_hash: "%s", admin: true}
  clerk: {password_hash: "%[1]s", allow: [{get: sys.replies}, {get: sys.dead}]}
`, quickHash(t)), "hq")
	rig.Must(t, os.WriteFile(network.Path("password"), []byte("secret"), 0o600))
	as := func(user string, args ...string) string {
		return nodes[0].Run(append(args, "--user", user, "--password-file", "password")...).Out
	}
	for queue, body := range map[string]string{"sys.private.0123456789abcdef": "private", "sys.replies": "public"} {
		as("root", "put", queue, body, body, "--id", body)
		as("root", "get", queue, "--reject")
	}
	p := openConsole(t, network)
	p.logIn("clerk", "secret")
	for queue, id := range map[string]string{"sys.replies": "private.2", "sys.dead": "private.1"} {
		p.visit("#/queues?name=" + queue)
		p.See(fmt.Sprintf(`[data-key*=%q] .messages li:only-child`, queue), "public")

		var hidden admin.Found
		rig.Must(t, json.Unmarshal([]byte(as("root", "find", queue, "--id", id, "--json")), &hidden))
		p.Eval(fmt.Sprintf(`import("./console/api.js").then(api => api.operations().ask("queue.read", {queue: %q, ref: %q}))
			.catch(refusal => document.body.dataset.refusal = refusal.message)`, queue, hidden.Ref))
		p.See(fmt.Sprintf(`body[data-refusal*="no longer in %s"]`, queue), "")
	}
	if clerks, roots := as("clerk", "get", "sys.dead", "--all"), as("root", "get", "sys.dead", "--all"); clerks != "public\n" || roots != "private\n" {
		t.Fatalf("of the dead letters, the clerk gets %q and then the admin %q", clerks, roots)
	}
}

func TestNetworkStatus(t *testing.T) {
	_, nodes := rig.StartAll(t, watched, "hq", "north", "oslo", "kiosk")
	hq, north, oslo := nodes[0], nodes[1], nodes[2]
	await := func(at *rig.Node, want string) (s admin.Survey) {
		t.Helper()
		rig.Until(t, func() error {
			s = admin.Survey{}
			rig.Must(t, json.Unmarshal([]byte(at.Run("status", "--network", "--json").Out), &s))
			var states []string
			for _, n := range s.Nodes {
				states = append(states, strings.TrimSpace(n.Name+" "+n.State+" "+n.Behind))
			}
			if got := strings.Join(states, ", "); got != want {
				return fmt.Errorf("%s sees %s, want %s", at.Name, got, want)
			}
			return nil
		})
		return s
	}
	s := await(oslo, "hq up, kiosk idle, north up, oslo up")
	if c := hq.Channel("kiosk"); c.State != "idle" || c.SentBytes > 0 {
		t.Fatalf("the survey woke an idle channel: %+v", c)
	}
	if !slices.ContainsFunc(s.Links, func(l admin.Link) bool { return l.Forward.BytesPerSecond > 0 }) {
		t.Fatalf("no link shows the survey's own traffic: %+v", s.Links)
	}

	// hq has made no survey yet, so it has only its channel to tell it when north was there.
	north.Stop()
	hq.AwaitChannel("north", "down")
	hq.PutLines("orders@oslo", rig.Numbered("m", 7), "-q")
	s = await(hq, "hq up, kiosk idle, north unreachable, oslo unreachable north")
	if s.Nodes[2].LastSeenSeconds <= 0 || s.Nodes[3].LastSeenSeconds != 0 || s.Links[1].Back.Messages != 7 || s.Links[2].State != admin.LinkUnknown {
		t.Fatalf("the survey of an outage is %+v", s)
	}
	r := hq.Try(nil, "status", "--network", "--check")
	rig.Mentions(t, r.Out, "4 nodes: 1 up, 1 idle, 2 unreachable", "* hq: The channel to north has been down", "behind north cannot be seen from hq: oslo")
	if r.Code != 1 {
		t.Fatalf("--check exits with %d while messages are held up", r.Code)
	}

	north.Start()
	await(hq, "hq up, kiosk idle, north up, oslo up")
	north.Signal(syscall.SIGSTOP)
	s = await(hq, "hq up, kiosk idle, north unreachable, oslo unreachable north")
	if s.Nodes[3].LastSeenSeconds <= 0 {
		t.Fatalf("hq has forgotten when it saw oslo: %+v", s.Nodes[3])
	}
}
