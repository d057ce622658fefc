package gateways

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

// amqpRefusal gives an error the form that a protocol's must have.
func amqpRefusal(err error) error {
	if refusal, ok := errors.AsType[*amqp.Error](err); ok {
		return errors.New(refusal.Description)
	} else if link, ok := errors.AsType[*amqp.LinkError](err); ok && link.RemoteErr != nil {
		return errors.New(link.RemoteErr.Description)
	} else if err != nil && strings.Contains(err.Error(), "SASL") {
		return fmt.Errorf("login: %w", err)
	}
	return err
}

type amqpPeer struct {
	*amqp.Session
	t    *testing.T
	raw  net.Conn
	conn *amqp.Conn
}

func (d door) amqp(options amqp.ConnOptions) (p amqpPeer, err error) {
	p = amqpPeer{t: d.t, raw: d.dial("amqp").conn}
	options.SASLType = amqp.SASLTypeAnonymous()
	if d.user != "" {
		options.SASLType = amqp.SASLTypePlain(d.user, d.password)
	}
	p.conn, err = amqp.NewConn(rig.Patient(d.t), p.raw, &options)
	if err == nil {
		p.Session, err = p.conn.NewSession(rig.Patient(d.t), nil)
	}
	return p, amqpRefusal(err)
}

func (d door) mustAMQP() amqpPeer {
	d.t.Helper()
	p, err := d.amqp(amqp.ConnOptions{})
	rig.Must(d.t, err)
	return p
}

func durable(body string) *amqp.Message {
	return &amqp.Message{Header: &amqp.MessageHeader{Durable: true, Priority: 4}, Data: [][]byte{[]byte(body)}}
}

func (p amqpPeer) send(to string, m *amqp.Message) error {
	sender, err := p.NewSender(rig.Patient(p.t), to, nil)
	if err == nil {
		err = sender.Send(rig.Patient(p.t), m, nil)
	}
	return amqpRefusal(err)
}

func (p amqpPeer) receiver(from string, options amqp.ReceiverOptions) *amqp.Receiver {
	p.t.Helper()
	r, err := p.NewReceiver(rig.Patient(p.t), from, &options)
	rig.Must(p.t, err)
	return r
}

func amqpBody(m *amqp.Message) string {
	if text, ok := m.Value.(string); ok {
		return text
	}
	return string(m.GetData())
}

func (p amqpPeer) want(r *amqp.Receiver, body string, deliveryCount uint32) *amqp.Message {
	p.t.Helper()
	m, err := r.Receive(rig.Patient(p.t), nil)
	rig.Must(p.t, err)
	if amqpBody(m) != body || m.Header.DeliveryCount != deliveryCount {
		p.t.Fatalf("got %.80q after %d deliveries, want %.80q after %d", amqpBody(m), m.Header.DeliveryCount, body, deliveryCount)
	}
	return m
}

func amqpSend(d door, to, body string) error {
	p, err := d.amqp(amqp.ConnOptions{})
	if err != nil {
		return err
	}
	return p.send(to, durable(body))
}

func amqpReceive(d door, from string, options amqp.ReceiverOptions) (bodies, error) {
	p, err := d.amqp(amqp.ConnOptions{})
	if err != nil {
		return nil, err
	}
	r, err := p.NewReceiver(rig.Patient(d.t), from, &options)
	return func() (string, error) {
		ctx := rig.Patient(d.t)
		m, err := r.Receive(ctx, nil)
		if err != nil {
			return "", err
		}
		err = r.AcceptMessage(ctx, m)
		if !strings.HasPrefix(from, "/topic/") {
			err = errors.Join(err, p.conn.Close())
		}
		return amqpBody(m), err
	}, amqpRefusal(err)
}

var amqpProtocol = protocol{
	name:    "amqp",
	publish: func(d door, topic, body string) error { return amqpSend(d, "/topic/"+topic, body) },
	put:     amqpSend,
	subscribe: func(d door, topic string) (bodies, error) {
		return amqpReceive(d, "/topic/"+topic, amqp.ReceiverOptions{Credit: 100, Properties: map[string]any{"postroad:from": "retained"}})
	},
	get: func(d door, queue string) (string, error) {
		next, err := amqpReceive(d, queue, amqp.ReceiverOptions{SettlementMode: amqp.ReceiverSettleModeSecond.Ptr()})
		if err != nil {
			return "", err
		}
		return next()
	},
}

func TestAMQPKeepsWhatItHasSettledThroughAKill(t *testing.T) {
	hq, shop := gateways(t, amqpSites, "hq", "shop")
	sender, err := shop.mustAMQP().NewSender(rig.Patient(t), "orders@hq", nil)
	rig.Must(t, err)
	sent := rig.Numbered("m", 3000) // several times a link's credit
	var receipts []amqp.SendReceipt
	for _, body := range sent {
		receipt, err := sender.SendWithReceipt(rig.Patient(t), durable(body), nil)
		rig.Must(t, err)
		receipts = append(receipts, receipt)
	}
	for _, receipt := range receipts {
		if state, err := receipt.Wait(rig.Patient(t)); err != nil || fmt.Sprintf("%T", state) != "*encoding.StateAccepted" {
			t.Fatalf("a send ends with %T, %v", state, err)
		}
	}
	rig.Restart(shop.rig())

	p := hq.mustAMQP()
	r := p.receiver("orders", amqp.ReceiverOptions{Credit: 500, SettlementMode: amqp.ReceiverSettleModeSecond.Ptr()})
	for _, body := range sent[:10] {
		rig.Must(t, r.AcceptMessage(rig.Patient(t), p.want(r, body, 0)))
	}
	rig.Restart(hq.rig())
	rig.Drain(t, hq.rig(), "orders", sent[10:])
}

func TestAMQPOutcomes(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	node, p, ctx := hq.rig(), hq.mustAMQP(), rig.Patient(t)
	node.PutLines("orders", []string{"m"})
	r := p.receiver("/queue/orders", amqp.ReceiverOptions{})
	rig.Must(t, r.ReleaseMessage(ctx, p.want(r, "m", 0)))
	rig.Must(t, r.ModifyMessage(ctx, p.want(r, "m", 0), &amqp.ModifyMessageOptions{DeliveryFailed: true}))
	rig.Must(t, r.RejectMessage(ctx, p.want(r, "m", 1), &amqp.Error{Condition: "app:bad", Description: "no such shop"}))
	dead := p.want(p.receiver("sys.dead", amqp.ReceiverOptions{RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr()}), "m", 0)
	rig.Mentions(t, fmt.Sprint(dead.ApplicationProperties), "no such shop")
	node.AwaitDepth("sys.dead", 0)
	rig.Must(t, r.Close(ctx))

	// A crash costs an attempt only of the message that the client was most likely at work on.
	node.PutLines("orders", []string{"a", "b"})
	r = p.receiver("orders", amqp.ReceiverOptions{Credit: 10})
	p.want(r, "a", 0)
	p.want(r, "b", 0)
	p.raw.Close()
	got := map[string]int{}
	for _, m := range rig.Views(t, node, "get", "orders", "-n", "2", "--wait", "40s") {
		got[*m.Body] = m.Attempts
	}
	if got["a"] != 2 || got["b"] != 1 {
		t.Fatalf("the attempts are %v", got)
	}
}

func TestAMQPGroupsNeedCreditAndAcceptanceForEachMember(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	node, p, ctx := hq.rig(), hq.mustAMQP(), rig.Patient(t)
	node.Run("put", "orders", "--group", "one", "two", "three")
	r := p.receiver("orders", amqp.ReceiverOptions{Credit: 1})
	rig.Must(t, r.AcceptMessage(ctx, p.want(r, "one", 0)))
	rig.Must(t, r.ModifyMessage(ctx, p.want(r, "two", 0), &amqp.ModifyMessageOptions{DeliveryFailed: true}))
	for _, body := range []string{"one", "two", "three"} {
		node.AwaitDepth("orders", 3)
		rig.Must(t, r.AcceptMessage(ctx, p.want(r, body, 1)))
	}
	node.AwaitDepth("orders", 0)
}

func TestAMQPReceiversGetAddressesThatTheyCanUse(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	p, private := hq.mustAMQP(), client.PrivateQueue()
	prices := p.receiver("/topic/prices.*", amqp.ReceiverOptions{})
	rig.Must(t, p.send("/topic/prices/eur", durable("1.08")))
	if got := p.want(prices, "1.08", 0).Properties; got == nil || *got.To != "/topic/prices.eur" {
		t.Fatalf("a subscriber to a pattern gets %+v", got)
	}

	request := durable("question")
	request.Properties = &amqp.MessageProperties{ReplyTo: &private}
	rig.Must(t, p.send("queue:///orders", request))
	replyTo := *p.want(p.receiver("orders", amqp.ReceiverOptions{}), "question", 0).Properties.ReplyTo
	rig.Mentions(t, replyTo, "sys.replies.") // and not the secret name
	rig.Must(t, p.send(replyTo, durable("answer")))
	p.want(p.receiver(private, amqp.ReceiverOptions{}), "answer", 0)
}

func TestAMQPOverTLSWithSmallFrames(t *testing.T) {
	t.Parallel()
	hq := door{t: t, network: rig.New(t, strings.Replace(gatewayHQ, "    queues:", "    tls: true\n    queues:", 1)), node: "hq"}
	hq.network.Start("hq")
	ca, err := os.ReadFile(hq.network.Path("pki", "ca.crt"))
	rig.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	conn, err := amqp.Dial(rig.Patient(t), "amqps://"+hq.address("amqp"), &amqp.ConnOptions{TLSConfig: &tls.Config{RootCAs: roots}, MaxFrameSize: 512})
	rig.Must(t, err)
	defer conn.Close()
	p := amqpPeer{t: t}
	p.Session, err = conn.NewSession(rig.Patient(t), nil)
	rig.Must(t, err)

	sent := durable(strings.Repeat("路", 300_000))
	sent.Properties, sent.Footer = &amqp.MessageProperties{MessageID: uint64(7), CorrelationID: amqp.UUID{1}}, amqp.Annotations{"sum": int32(1)}
	rig.Must(t, p.send("orders", sent))
	got := p.want(p.receiver("orders", amqp.ReceiverOptions{}), amqpBody(sent), 0)
	if got.Properties.MessageID != sent.Properties.MessageID || got.Properties.CorrelationID != sent.Properties.CorrelationID || got.Footer["sum"] != int32(1) {
		t.Fatalf("it arrives with %+v and %v", got.Properties, got.Footer)
	}
}

func TestAMQPRefusals(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	p := hq.mustAMQP()
	for want, filter := range map[string]amqp.LinkFilter{
		"the selector needs": amqp.NewSelectorFilter("a =="), "not supported": amqp.NewLinkFilter("other", 7, "x"),
	} {
		_, err := p.NewReceiver(rig.Patient(t), "orders", &amqp.ReceiverOptions{Filters: []amqp.LinkFilter{filter}})
		rig.Mentions(t, fmt.Sprint(err), want)
	}
	misspelt := durable("x")
	misspelt.ApplicationProperties = map[string]any{"postroad_idd": "1"}
	rig.Mentions(t, fmt.Sprint(p.send("orders", misspelt)), "postroad_idd is unknown")
	rig.Mentions(t, fmt.Sprint(p.send("", durable("x"))), "has an address")
	rig.Must(t, p.send("orders", durable("the connection goes on")))

	old := hq.dial("amqp")
	old.write("AMQP\x00\x00\x09\x01")
	if header, err := old.bytes(8); header != "AMQP\x00\x01\x00\x00" {
		t.Fatalf("a client of AMQP 0-9-1 gets %q, %v", header, err)
	}
	old.wantEnd()
}

func TestOnlyItsOwnerRemovesOrReplacesASubscription(t *testing.T) {
	users := gatewayUsers(t)
	hq, _ := gateways(t, gatewaySites+users+strings.Replace(users[strings.Index(users, "  app:"):], "app", "other", 1), "hq", "shop")
	subscribe := func(user, topic string) (*amqp.Receiver, amqpPeer, error) {
		p, err := hq.as(user).amqp(amqp.ConnOptions{ContainerID: "till"})
		rig.Must(t, err)
		r, err := p.NewReceiver(rig.Patient(t), "/topic/"+topic, &amqp.ReceiverOptions{Name: "prices", SourceDurability: amqp.DurabilityUnsettledState})
		return r, p, amqpRefusal(err)
	}
	_, owner, err := subscribe("app", "open.a")
	rig.Must(t, err)
	_, _, err = subscribe("app", "open.a")
	rig.Mentions(t, fmt.Sprint(err), "has a consumer already")
	rig.Must(t, owner.conn.Close())
	hq.as("root").publish("open.a", "kept")

	_, _, err = subscribe("other", "open.b")
	rig.Mentions(t, fmt.Sprint(err), "conflict")
	r, _, err := subscribe("other", "open.a")
	rig.Must(t, err)
	rig.Must(t, r.Close(rig.Patient(t))) // It asks for the subscription's end, and go-amqp drops the refusal.

	c, err := hq.as("app").native()
	rig.Must(t, err)
	s, err := c.Subscribe(rig.Patient(t), []string{"open.a"}, client.SubscribeOptions{Consumer: "till.prices"})
	rig.Must(t, err)
	bodies(func() (string, error) { return nativeNext(hq, s.Receiver) }).want(t, "the group", "kept")

	rig.Must(t, s.Close())
	r, _, err = subscribe("app", "open.a")
	rig.Must(t, err)
	rig.Must(t, r.Close(rig.Patient(t)))
	r, p, err := subscribe("other", "open.b") // The name is free again.
	rig.Must(t, err)
	hq.as("root").publish("open.b", "new")
	p.want(r, "new", 0)
}
