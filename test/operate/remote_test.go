package operate

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

// managed has a shop behind a relay, and a kiosk that only calls in.
const managed = `network: acme
topology: tree
managed_from: hq
nodes:
  hq: {listen: $LISTEN, client: $hq, http: $HTTP}
  relay: {parent: hq, listen: $RELAY, client: $relay}
  shop: {parent: relay, role: site, client: $shop}
  kiosk: {parent: hq, role: site, client: $kiosk, uplink: {mode: on_demand}}
roles:
  site: {queues: {prices: }}
users:
  root: {password_hash: "HASH", admin: true}
  till: {password_hash: "HASH", allow: [{put: prices}]}
`

// A desk is the managed network with its admin logged in.
type desk struct {
	*rig.Network
	t *testing.T
}

// startDesk starts all but the kiosk, and waits until hq reaches the shop.
func startDesk(t *testing.T) desk {
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	rig.Must(t, err)
	network, _ := rig.StartAll(t, strings.ReplaceAll(managed, "HASH", strings.ReplaceAll(string(hash), "$", "$$")), "hq", "relay", "shop")
	rig.Must(t, os.WriteFile(network.Path("password"), []byte("secret"), 0o600))
	d := desk{network, t}
	d.run("hq", "status --at shop --at-wait 45s")
	return d
}

func (d desk) args(node, line string) []string {
	return append([]string{"-s", d.Address(node), "--user", "root", "--password-file", "password"}, strings.Fields(line)...)
}

func (d desk) try(node, line string) rig.Result { return d.Try(nil, d.args(node, line)...) }

func (d desk) run(node, line string) string {
	d.t.Helper()
	return d.Run(d.args(node, line)...).Out
}

func (d desk) await(node, line, part string) {
	d.t.Helper()
	rig.Until(d.t, func() error {
		if r := d.try(node, line); !strings.Contains(r.Out, part) {
			return fmt.Errorf("%s lacks %q: %+v", line, part, r)
		}
		return nil
	})
}

func TestAShopsDeadLetterIsDealtWithFromTheDesk(t *testing.T) {
	d := startDesk(t)
	for _, node := range []string{"hq", "shop"} {
		d.run(node, "put sys.replies letter-of-"+node)
		d.run(node, "get sys.replies --reject")
	}
	d.await("hq", "status --network", "sys.dead --at shop")
	d.await("relay", "status --network", "On hq: See why with `postroad get sys.dead --peek --all --json --at shop`")
	var survey admin.Survey
	rig.Must(t, json.Unmarshal([]byte(d.run("hq", "status --network --json")), &survey))
	i := slices.IndexFunc(survey.Problems, func(p admin.NodeProblem) bool { return p.Node == "shop" })
	pasted := regexp.MustCompile("`postroad ([^`]*)`").FindAllStringSubmatch(survey.Problems[i].Remedy, -1)
	rig.Mentions(t, d.run("hq", "status --at shop"), "Node shop", pasted[2][0])
	rig.Mentions(t, d.run("hq", pasted[0][1]), "letter-of-shop")
	rig.Mentions(t, d.run("hq", pasted[1][1]), "redrove 1 message")
	rig.Mentions(t, d.run("hq", pasted[2][1]), "purged 0 messages")
	rig.Mentions(t, d.run("shop", "get sys.replies"), "letter-of-shop")
	rig.Mentions(t, d.run("hq", "get sys.dead"), "letter-of-hq")

	rig.Mentions(t, d.run("hq", "logs --at shop"), "msg=ready", "operation=queue.redrive", "user=root", "through=hq")
	follow := d.Command(d.args("hq", "logs --follow -n 1 --at shop")...)
	out, err := follow.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, follow.Start())
	defer time.AfterFunc(rig.Patience, func() { out.Close() }).Stop()
	lines := bufio.NewScanner(out)
	lines.Scan()
	d.run("hq", "reload --at shop")
	for lines.Scan() && !strings.Contains(lines.Text(), "event=reloaded") {
	}
	rig.Mentions(t, lines.Text(), "event=reloaded")
	rig.Must(t, follow.Process.Signal(os.Interrupt))
	rig.Must(t, follow.Wait())

	rig.Refused(t, d.try("hq", "queue ls --at shop --user till"), 1, "may not administer")
	rig.Refused(t, d.try("relay", "queue ls --at shop"), 1, "only hq operates")
	rig.Refused(t, d.try("hq", "queue ls --at shpo"), 1, `"shop"`)
	rig.Refused(t, d.try("hq", "queue purge sys.dead --at="), 2, "names no node")
	rig.Refused(t, d.try("hq", "queue purge sys.dead --at-wait 1s"), 2, "needs --at")
	rig.Refused(t, d.try("hq", "get prices --at shop"), 2, "--peek")
}

func TestPeekingAtAnotherNodeShowsTheSame(t *testing.T) {
	d := startDesk(t)
	rig.Must(t, os.WriteFile(d.Path("list.csv"), []byte("a,b\n"), 0o600))
	put := func(input, options string) {
		if r := d.Try(strings.NewReader(input), d.args("shop", "put prices "+options)...); r.Code != 0 {
			t.Fatalf("%+v", r)
		}
	}
	put(strings.Join(rig.Numbered("price", 1200), "\n"), "--lines")
	put(strings.Repeat("large", 300_000), "")
	put("", "one two --group")
	put("", "--file list.csv")
	put("\xd5\xc5", "--transient --priority 9 --key \xd5\xc5")
	for _, options := range []string{"--all", "--all --json", "-n 3", "--key \xd5\xc5 --json"} {
		line := "get prices --peek " + options
		local := strings.ReplaceAll(d.run("shop", line), `\ufffd`, "\ufffd") // JSON may write that either way
		rig.SameLines(t, strings.Split(d.run("hq", line+" --at shop"), "\n"), strings.Split(local, "\n"))
	}
	rig.Refused(t, d.try("hq", "get prices --peek --key none --at shop"), 4)
}

func TestAPatternReachesEveryNodeThatAnswers(t *testing.T) {
	d := startDesk(t)
	d.run("shop", "put prices one --id 1")
	r := d.try("hq", "queue ls --at role:site,hq")
	rig.Refused(t, r, 3, "kiosk: kiosk did not answer, so nothing was done", "1 of 3 nodes")
	if !regexp.MustCompile(`(?s)^NODE +NAME .*\nhq +sys.dead .*\nshop +prices +local +1 `).MatchString(r.Out) {
		t.Fatal(r.Out)
	}
	var rows []struct{ Node, At, Name string }
	rig.Must(t, json.Unmarshal([]byte(d.run("hq", "queue ls --json --at sh*")), &rows))
	if rows[0].Node != "shop" || rows[0].Name != "prices" {
		t.Fatalf("%+v", rows)
	}
	rig.Mentions(t, d.run("hq", "find --id 1 --json --at hq,shop"), `"node":"shop"`)
	rig.Refused(t, d.try("hq", "find --id 2 --at hq,shop"), 4)

	waited := make(chan rig.Result)
	go func() { waited <- d.try("hq", "queue pause prices --at role:site --at-wait 45s") }()
	d.await("shop", "queue ls", "paused") // the kiosk holds up no other
	d.Start("kiosk")
	if r := <-waited; r.Code != 0 || r.Out != "kiosk: paused prices\nshop: paused prices\n" {
		t.Fatalf("%+v", r)
	}
}

func TestAPauseOfTheWayHomeEndsByItself(t *testing.T) {
	d := startDesk(t)
	rig.Mentions(t, d.run("hq", "channel pause relay --at shop"), "for 15m")
	d.await("shop", "channel ls", "paused")
	d.run("shop", "channel resume relay")

	d.run("hq", "channel pause relay --for 2s --at shop --at-wait 45s")
	rig.Restart(d.Node("shop"))
	d.await("hq", "channel ls --at shop", "relay  up")
	if out := d.run("hq", "channel pause shop --at relay"); out != "paused the channel to shop\n" {
		t.Fatal(out)
	}
}

func TestOperatingOverHTTPAndFromGo(t *testing.T) {
	d := startDesk(t)
	ask := func(status int, request, body string, parts ...string) {
		t.Helper()
		method, path, _ := strings.Cut(request, " ")
		r, err := http.NewRequestWithContext(rig.Patient(t), method, "http://root:secret@"+d.Address("HTTP")+"/v1/admin/"+path, strings.NewReader(body))
		rig.Must(t, err)
		response, err := http.DefaultClient.Do(r)
		rig.Must(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != status || !json.Valid(answer) {
			t.Fatalf("%s: %s, %v: %s", request, response.Status, err, answer)
		}
		rig.Mentions(t, string(answer), parts...)
	}
	d.run("shop", "put prices one two")
	ask(200, "GET status?at=shop", "", `{"node":"shop","network"`)
	ask(200, "GET find?queue=prices&at=role:site&limit=1", "", `{"node":"shop","result":[{`, `{"node":"kiosk","code":"unreachable"`)
	ask(504, "GET status?at=kiosk&at_wait=10ms", "", "unreachable")
	ask(405, "GET queue.purge?queue=prices&at=shop", "")
	ask(400, "POST queue.purge?queue=sys.dead&at=", "", "names no node")
	ask(200, "POST queue.purge?at=shop", `{"queue":"prices"}`, `{"messages":2}`)

	c, err := client.Dial(t.Context(), d.Address("hq"), client.Options{User: "root", Password: "secret"})
	rig.Must(t, err)
	defer c.Close()
	result, err := c.Operate(t.Context(), client.Operation{Name: "status", At: "shop"})
	rig.Must(t, err)
	rig.Mentions(t, string(result), `{"node":"shop"`)
	if _, err := c.Operate(t.Context(), client.Operation{Name: "status", At: "kiosk"}); !errors.Is(err, client.ErrUnreachable) {
		t.Error(err)
	}
	if _, err := c.Operate(t.Context(), client.Operation{Name: "queue.purge", Args: []byte(`{"queue":"none"}`)}); !errors.Is(err, client.ErrNotFound) {
		t.Error(err)
	}
}
