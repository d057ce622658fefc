package gateways

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

const gatewayHQ = `network: acme
topology: tree
nodes:
  hq:
    listen: $LISTEN
    client: $hq
    http: $hq_http
    stomp: $hq_stomp
    amqp: $hq_amqp
    zeromq: {xsub: $hq_xsub, xpub: $hq_xpub, history: true}
    text_hub: $hq_hub
    max_message_size: 1MiB
    queues:
      orders: {retry_delay: 1ms}
      replies:
      secret:
`

const gatewaySites = gatewayHQ + `  shop:
    parent: hq
    client: $shop
    http: $shop_http
    stomp: $shop_stomp
    amqp: $shop_amqp
    zeromq: {xsub: $shop_xsub, xpub: $shop_xpub}
    text_hub: $shop_hub
`

// gatewayUsers gives every user the password "open sesame".
func gatewayUsers(t *testing.T) string {
	hash, err := bcrypt.GenerateFromPassword([]byte("open sesame"), bcrypt.MinCost)
	rig.Must(t, err)
	return strings.ReplaceAll(`users:
  root: {password_hash: HASH, admin: true}
  away: {password_hash: HASH, admin: true, nodes: [shop]}
  app:
    password_hash: HASH
    allow: [{put: orders}, {get: orders}, {pub: "open.*"}, {sub: "open.*"}, {pub: tied, as: other}, {sub: tied, as: other}]
`, "HASH", `"`+strings.ReplaceAll(string(hash), "$", "$$")+`"`)
}

// gateways starts the named nodes, and returns the doors of both.
func gateways(t *testing.T, file string, start ...string) (hq, shop door) {
	network, nodes := rig.StartAll(t, file, start...)
	if !strings.Contains(file, "users:") {
		rig.AwaitChannels(t, nodes...)
	}
	return door{t: t, network: network, node: "hq"}, door{t: t, network: network, node: "shop"}
}

func (d door) as(user string) door {
	d.user, d.password = user, "open sesame"
	return d
}

func (d door) in(t *testing.T) door {
	d.t = t
	return d
}

func (d door) rig() *rig.Node { return d.network.Node(d.node) }

func (d door) publish(topic, body string) {
	d.t.Helper()
	rig.Must(d.t, nativePut(d, client.Message{Topic: topic, Body: []byte(body)}))
}

func (next bodies) want(t *testing.T, who, want string) {
	t.Helper()
	if got, err := next(); err != nil || got != want {
		t.Fatalf("%s got %d bytes, %.60q (%v); want %d bytes, %.60q", who, len(got), got, err, len(want), want)
	}
}

// Frames are split across writes, and the bodies have zero bytes and multi-byte text. The last is too large to be inline.
func TestEachProtocolReachesEachOtherAcrossNodes(t *testing.T) {
	hq, shop := gateways(t, gatewaySites, "hq", "shop")
	hq.split, shop.split = true, true
	payloads := []string{"\x00路, é\x00\\n\xff:\x00", "", "ß", strings.Repeat("\x00路", 80_000)}
	for _, from := range protocols {
		t.Run(from.name, func(t *testing.T) {
			hq, shop, topic := hq.in(t), shop.in(t), "from."+from.name
			shop.publish(topic, "ready")
			var subscribers []bodies
			for _, to := range protocols {
				next, err := to.subscribe(hq, topic)
				rig.Must(t, err)
				next.want(t, to.name, "ready")
				subscribers = append(subscribers, next)
			}
			for _, body := range payloads {
				rig.Must(t, from.publish(shop, topic, body))
				for i, to := range protocols {
					subscribers[i].want(t, to.name, body)
					if from.put != nil && to.get != nil {
						rig.Must(t, from.put(shop, "orders@hq", body))
						bodies(func() (string, error) { return to.get(hq, "orders") }).want(t, to.name, body)
					}
				}
			}
			hq.rig().AwaitDepth("orders", 0)
		})
	}
}

// Each protocol has a node of its own, since too many wrong passwords would lock the others out.
func TestEachDeniedActionIsDeniedOnEveryProtocol(t *testing.T) {
	t.Parallel()
	for _, p := range protocols {
		t.Run(p.name, func(t *testing.T) { testDenials(t, p) })
	}
}

func testDenials(t *testing.T, p protocol) {
	hq, _ := gateways(t, gatewaySites+gatewayUsers(t), "hq", "shop")
	root := hq.as("root")
	for _, topic := range []string{"open.a", "closed", "tied"} {
		root.publish(topic, "before")
	}
	rig.Must(t, nativePut(root, client.Message{Queue: "secret", Body: []byte("before")}))
	auditor, err := root.native()
	rig.Must(t, err)

	actions := map[string]func(d door, name string) error{
		"pub": func(d door, topic string) error { return p.publish(d, topic, "after") },
		"sub": func(d door, topic string) error {
			next, err := p.subscribe(d, topic)
			if err == nil {
				_, err = next()
			}
			return err
		},
		"put": func(d door, queue string) error { return p.put(d, queue, "after") },
		"get": func(d door, queue string) error { _, err := p.get(d, queue); return err },
	}
	app, wrong := hq.as("app"), hq.as("root")
	wrong.password = "wrong"
	for _, c := range []struct {
		who                door
		action, name, want string
	}{
		{app, "pub", "open.a", ""}, {app, "sub", "open.a", ""}, {app, "put", "orders", ""}, {app, "get", "orders", ""},
		{app, "pub", "closed", "denied"}, {app, "sub", "closed", "denied"},
		{app, "pub", "tied", "denied"}, {app, "sub", "tied", "denied"},
		{app, "put", "secret", "denied"}, {app, "get", "secret", "denied"},
		{hq, "pub", "closed", "login"}, {hq, "sub", "closed", "login"},
		{hq, "put", "secret", "login"}, {hq, "get", "secret", "login"},
		{wrong, "pub", "closed", "login"}, {hq.as("away"), "sub", "closed", "login"},
	} {
		if p.put == nil && (c.action == "put" || c.action == "get") {
			continue
		}
		err := actions[c.action](c.who, c.name)
		if (err == nil) != (c.want == "") || !strings.HasPrefix(fmt.Sprint(err), c.want) {
			t.Errorf("%q: %s %s gives %v, want %q", c.who.user, c.action, c.name, err, c.want)
		}
	}

	// Nothing that was refused has left a trace.
	for _, topic := range []string{"closed", "tied"} {
		s, err := auditor.Subscribe(rig.Patient(t), []string{topic}, client.SubscribeOptions{From: client.FromRetained()})
		rig.Must(t, err)
		bodies(func() (string, error) { return nativeNext(hq, s.Receiver) }).want(t, topic, "before")
	}
	r, err := auditor.OpenReceiver(rig.Patient(t), "secret", client.ReceiveOptions{})
	rig.Must(t, err)
	if m, err := r.Receive(rig.Patient(t)); err != nil || string(m.Body) != "before" || m.Attempts != 1 {
		t.Fatalf("secret holds %+v, %v", m, err)
	}
	if m, err := r.TryReceive(rig.Patient(t)); err == nil {
		t.Fatalf("secret also holds %q", m.Body)
	}
	if strings.Contains(hq.rig().Log(), "sesame") {
		t.Fatal("the log has a password")
	}
}

// On each protocol, one of three subscribers stops reading. The others must get everything while it is frozen, and it
// must get everything afterwards.
func TestAFrozenSubscriberOnEachProtocol(t *testing.T) {
	const count, size = 1500, 32 << 10 // for each frozen one, many times what a socket buffers
	// It runs by itself, so that it ends well before any protocol gives up on its frozen subscriber.
	hq := door{t: t, network: rig.New(t, gatewayHQ), node: "hq"}
	hq.network.Start("hq")
	hq.publish("flood", "ready")
	var frozen, reading []bodies
	for _, p := range protocols {
		for i := range 3 {
			next, err := p.subscribe(hq, "flood")
			rig.Must(t, err)
			next.want(t, p.name, "ready")
			if i == 0 {
				frozen = append(frozen, next)
			} else {
				reading = append(reading, next)
			}
		}
	}
	publisher, padding := hq.rig().Dial(), strings.Repeat("x", size)
	const step = 50
	for start := 0; start < count; start += step {
		for n := start; n < start+step; n++ {
			rig.Must(t, publisher.Send(rig.Patient(t), client.Message{Topic: "flood", Body: fmt.Append(nil, n, padding)}))
		}
		rig.Must(t, publisher.Flush(rig.Patient(t)))
		for i, next := range reading {
			for n := start; n < start+step; n++ {
				next.want(t, protocols[i/2].name, fmt.Sprint(n, padding))
			}
		}
	}
	peak, owed := hq.rig().PeakResident(), int64(len(frozen)*count*size)
	t.Logf("peak %d MiB, owed %d MiB", peak>>20, owed>>20)
	if peak > owed*2/3 {
		t.Errorf("the node grew to %d MiB with %d MiB owed to frozen subscribers", peak>>20, owed>>20)
	}
	for i, next := range frozen {
		for n := range count {
			next.want(t, protocols[i].name+", thawed,", fmt.Sprint(n, padding))
		}
	}
}
