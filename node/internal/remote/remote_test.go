package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/sitetest"
)

const file = `network: test
topology: tree
managed_from: hq
nodes:
  hq: {listen: 127.0.0.1:1}
  shop: {parent: hq}
  other: {parent: hq}
users:
  root: {password_hash: $HASH, admin: true}
  local: {password_hash: $HASH, admin: true, nodes: [hq]}
  till: {password_hash: $HASH, allow: [{put: sys.events}]}
`

// A world is three nodes with real certificates, whose calls go through a relay that a test plays.
type world struct {
	parts   map[string]Parts
	agent   *Agent // shop's
	relay   func(name string, request []byte, deliver func([]byte) ([]byte, error)) ([]byte, error)
	purges  int
	records []admin.Record // shop's
	events  []event.Event
}

type line struct {
	*world
	self string
}

func (line) Connect(context.Context, string)    {}
func (line) NextHop(node string) (string, bool) { return node, true }
func (line) Behind(string, string) bool         { return true }

func (l line) Call(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	deliver := func(request []byte) ([]byte, error) { return l.parts[peer].Calls.Answer(ctx, l.self, name, request) }
	var envelope struct{ Name string }
	if err := json.Unmarshal(request, &envelope); err != nil || l.relay == nil {
		return deliver(request)
	}
	return l.relay(envelope.Name, request, deliver)
}

var (
	purge = admin.Op[admin.QueueName, string]{Name: "purge", Changes: true}
	// slowAndLong takes longer than a call may, and answers with more than one holds.
	slowAndLong = admin.Op[int, string]{Name: "slow"}
)

func newWorld(t testing.TB) *world {
	network := sitetest.Load(t, strings.ReplaceAll(file, "$HASH", `"$2a$04$`+strings.Repeat("a", 53)+`"`))
	if _, err := pki.Init(network, 1000*time.Hour); err != nil {
		t.Fatal(err)
	}
	w := &world{parts: map[string]Parts{}}
	for _, name := range network.NodeNames() {
		identity, err := pki.Load(network, name)
		if err != nil {
			t.Fatal(err)
		}
		ops := admin.Mux{}
		purge.Handle(ops, func(_ context.Context, q admin.QueueName) (string, error) {
			w.purges++
			return name + " " + q.Queue, nil
		})
		slowAndLong.Handle(ops, func(_ context.Context, size int) (string, error) {
			time.Sleep(3 * call.Timeout)
			return strings.Repeat("x", size), nil
		})
		w.parts[name] = Parts{
			Self: name, Network: func() *plan.Network { return network }, Identity: identity,
			Calls: call.NewExchange(name, line{w, name}, line{w, name}), Event: func(e event.Event) { w.events = append(w.events, e) },
			Gate: admin.NewGate(ops, func(r admin.Record) {
				if name == "shop" {
					w.records = append(w.records, r)
				}
			}),
		}
		RegisterManager(ops, w.parts[name])
	}
	w.agent = NewAgent(w.parts["shop"])
	t.Cleanup(w.agent.Close)
	return w
}

// atShop is a user at a node who operates shop.
func (w *world) atShop(node, user string) admin.Caller {
	return admin.Caller(func(ctx context.Context, name string, args []byte) ([]byte, error) {
		return w.parts[node].Gate.Run(ctx, admin.Who{User: user, Address: "127.0.0.1:9"}, name, args)
	}).At("shop")
}

// signed returns a good request, changed by edit and signed by a node.
func (w *world) signed(t testing.TB, node, purpose string, edit func(*request)) pki.Signed {
	r := request{Network: "test", Target: "shop", User: "root", Operation: "purge", Nonce: w.agent.nonces.issue()}
	edit(&r)
	text, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	signed, err := w.parts[node].Identity.Sign(purpose, text)
	if err != nil {
		t.Fatal(err)
	}
	return signed
}

func TestOnlyANamedAdminAtTheManagingNodeOperatesAnother(t *testing.T) {
	w := newWorld(t)
	for _, c := range [][2]string{{"hq", ""}, {"hq", "till"}, {"hq", "local"}, {"hq", "nobody"}, {"other", "root"}} {
		if _, err := purge.Call(t.Context(), w.atShop(c[0], c[1]), admin.QueueName{}); !errors.Is(err, fault.Denied) || w.purges > 0 {
			t.Errorf("%v: %v", c, err)
		}
	}
	if got, err := purge.Call(t.Context(), w.atShop("hq", "root"), admin.QueueName{Queue: "q"}); err != nil || got != "shop q" {
		t.Fatal(got, err)
	}
	if len(w.records) != 1 || w.records[0].Who != (admin.Who{User: "root", Address: "127.0.0.1:9", Node: "hq"}) {
		t.Errorf("%+v", w.records)
	}
}

func TestRequestsWithoutProofAreRefusedAndRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, same := newWorld(t), func(*request) {}
		send := func(s pki.Signed) error {
			_, err := askRun.Call(t.Context(), w.parts["other"].Calls.To("shop"), s)
			return err
		}
		heldBack := w.signed(t, "hq", requestPurpose, same)
		time.Sleep(nonceLife + time.Second)
		replayed, altered := w.signed(t, "hq", requestPurpose, same), w.signed(t, "hq", requestPurpose, same)
		if err := send(replayed); err != nil || w.purges != 1 {
			t.Fatal(err)
		}
		altered.Text = bytes.Replace(altered.Text, []byte("root"), []byte("till"), 1)
		for name, s := range map[string]pki.Signed{
			"unsigned":           {Text: heldBack.Text},
			"altered":            altered,
			"replayed":           replayed,
			"held back":          heldBack,
			"by another shop":    w.signed(t, "other", requestPurpose, same),
			"by another CA's hq": newWorld(t).signed(t, "hq", requestPurpose, func(r *request) { r.Nonce = w.agent.nonces.issue() }),
			"another purpose":    w.signed(t, "hq", answerPurpose, same),
			"another target":     w.signed(t, "hq", requestPurpose, func(r *request) { r.Target = "other" }),
			"another network":    w.signed(t, "hq", requestPurpose, func(r *request) { r.Network = "live" }),
			"before a restart":   w.signed(t, "hq", requestPurpose, func(r *request) { r.Nonce = newNonces().issue() }),
		} {
			w.records, w.events = nil, nil
			if err := send(s); !errors.Is(err, fault.Denied) || w.purges != 1 || len(w.records) != 1 || len(w.events) != 1 {
				t.Errorf("%s: %v, %d purges, %+v", name, err, w.purges, w.records)
			}
		}
		// The target checks the user by its own file, whatever the managing node made of it.
		w.records = nil
		err := send(w.signed(t, "hq", requestPurpose, func(r *request) { r.User = "local" }))
		if err != nil || w.purges != 1 || len(w.records) != 1 || !errors.Is(w.records[0].Err, fault.Denied) {
			t.Errorf("%v, %+v", err, w.records)
		}
	})
}

func TestAnswersWithoutProofAreRefused(t *testing.T) {
	w := newWorld(t)
	var earlier []byte
	for _, change := range []func(reply []byte) []byte{
		func(reply []byte) []byte {
			earlier = reply
			return bytes.Replace(reply, []byte("shop q"), []byte("shop z"), 1)
		},
		func([]byte) []byte { return earlier },
		func(reply []byte) []byte { // signed again by another node
			_, whole, _ := decodePage(reply)
			signed, _ := decodeSigned(whole)
			signed, _ = w.parts["other"].Identity.Sign(answerPurpose, signed.Text)
			return encodePage(encodeSigned(signed), 0)
		},
	} {
		w.events = nil
		w.relay = func(name string, request []byte, deliver func([]byte) ([]byte, error)) ([]byte, error) {
			reply, err := deliver(request)
			if name == askRun.Name {
				reply = change(reply)
			}
			return reply, err
		}
		got, err := purge.Call(t.Context(), w.atShop("hq", "root"), admin.QueueName{Queue: "q"})
		if !errors.Is(err, fault.Unreachable) || !strings.Contains(err.Error(), "may or may not") || len(w.events) != 1 {
			t.Errorf("%q, %v, %+v", got, err, w.events)
		}
	}
}

func TestASlowAndLongAnswerOutlastsADroppedLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, dropped := newWorld(t), false
		w.relay = func(name string, request []byte, deliver func([]byte) ([]byte, error)) ([]byte, error) {
			reply, err := deliver(request)
			if name == askRun.Name && !dropped {
				dropped = true
				return nil, fault.Closed
			}
			return reply, err
		}
		if got, err := slowAndLong.Call(t.Context(), w.atShop("hq", "root"), 2<<20); err != nil || len(got) != 2<<20 {
			t.Errorf("%d bytes, %v", len(got), err)
		}
		if _, err := slowAndLong.Call(t.Context(), w.atShop("hq", "root"), maxResultBytes); !errors.Is(err, fault.TooLarge) {
			t.Error(err)
		}
		for range 3 * maxJobs { // answers that were fetched take no room
			if _, err := purge.Call(t.Context(), w.atShop("hq", "root"), admin.QueueName{}); err != nil {
				t.Fatal(err)
			}
		}
	})
}

// FuzzDecoders gives the same bytes to everything that reads what another node sent. None may run an operation.
func FuzzDecoders(f *testing.F) {
	w := newWorld(f)
	forged := w.signed(f, "other", requestPurpose, func(*request) {})
	asJSON, err := json.Marshal(forged)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(asJSON)
	f.Add(encodeSigned(forged))
	f.Add([]byte(encodePage(encodeSigned(forged), 0)))
	f.Add([]byte(`{"request":"a","offset":-1}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, name := range []string{askRun.Name, askAnswer.Name} {
			if _, err := w.parts["shop"].Calls.Answer(t.Context(), "hq", name, data); err == nil || w.purges > 0 {
				t.Errorf("%s was answered", name)
			}
		}
		if size, _, _ := decodePage(data); size < 0 || size > maxAnswerBytes {
			t.Errorf("a page claims %d bytes", size)
		}
		if _, err := (&manager{Parts: w.parts["hq"]}).verify("shop", forged, data); err == nil || w.agent.nonces.use(data) {
			t.Error("it passed as an answer or a nonce")
		}
	})
}
