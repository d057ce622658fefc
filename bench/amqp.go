//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/Azure/go-amqp"

	"github.com/postroad-mq/postroad/cmd/internal/load"
	"github.com/postroad-mq/postroad/test/rig"
)

const artemisVersion = "2.40.0"

var amqpRows = []row{{
	name: "amqp", needs: []need{{"Java", installed("java")}, {"Maven", installed("mvn")}},
	sides: []side{
		{"postroad", func(t *trial) figures { return overAMQP(t, newAMQPNode(t)) }},
		{"artemis", func(t *trial) figures { return overAMQP(t, newArtemis(t)) }},
	},
	lines: []line{
		{"AMQP 1.0 at one node: 1 KiB messages", "postroad.rate", perSecond, "artemis.rate", "Artemis, syncing", atLeast(1.25), ""},
	},
}}

// overAMQP measures the second of two equal streams. The first lets Java compile the broker.
func overAMQP(t *trial, address string) figures {
	sender, err := t.amqpSession(address).NewSender(t.ctx, "orders", nil)
	t.must(err)
	receiver, err := t.amqpSession(address).NewReceiver(t.ctx, "orders", &amqp.ReceiverOptions{Credit: load.InFlight})
	t.must(err)
	producers, consumers := []load.Producer{&amqpProducer{sender: sender}}, []load.Consumer{&amqpConsumer{receiver: receiver}}
	count, got := t.scaled(100_000), figures{}
	for _, name := range []string{"cold", "rate"} {
		elapsed, err := load.NewStream(1024).Throughput(t.ctx, producers, consumers, count)
		t.must(err)
		got[name] = float64(count) / elapsed.Seconds()
	}
	return got
}

func (t *trial) amqpSession(address string) *amqp.Session {
	conn, err := amqp.Dial(t.ctx, "amqp://"+address, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	t.must(err)
	t.Cleanup(func() { conn.Close() })
	session, err := conn.NewSession(t.ctx, nil)
	t.must(err)
	return session
}

func newAMQPNode(t *trial) (address string) {
	n := rig.New(t, "network: bench\ntopology: tree\nnodes:\n  hq: {listen: $listen, client: $hq, amqp: $amqp, queues: {orders: {}}}\n")
	t.start(n, "hq")
	return n.Address("amqp")
}

// newArtemis starts a broker as `artemis create` sets it up, which syncs before it settles a durable message.
// It has one listener, on loopback.
func newArtemis(t *trial) (address string) {
	address, dir := rig.Address(), filepath.Join(t.TempDir(), "broker")
	host, port, err := net.SplitHostPort(address)
	t.must(err)
	t.execute(filepath.Join(fetchArtemis(t), "bin", "artemis"), "create", dir, "--silent", "--allow-anonymous",
		"--user", "bench", "--password", "bench", "--host", host, "--default-port", port, "--queues", "orders", "--no-web",
		"--no-amqp-acceptor", "--no-hornetq-acceptor", "--no-mqtt-acceptor", "--no-stomp-acceptor")
	t.daemon("Server is now active", filepath.Join(dir, "bin", "artemis"), "run")
	return address
}

// fetchArtemis returns the folder of its distribution, which is kept in .bin.
func fetchArtemis(t *trial) string {
	bin, err := filepath.Abs(".bin")
	t.must(err)
	home := filepath.Join(bin, "apache-artemis-"+artemisVersion)
	if _, err := os.Stat(home); err != nil {
		t.execute("mvn", "--batch-mode", "--quiet", "dependency:copy", "-DoutputDirectory="+bin,
			"-Dartifact=org.apache.activemq:apache-artemis:"+artemisVersion+":tar.gz:bin")
		t.execute("tar", "-xzf", home+"-bin.tar.gz", "-C", bin)
	}
	return home
}

func (t *trial) execute(args ...string) {
	if out, err := exec.CommandContext(t.ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", args[0], err, out)
	}
}

type amqpProducer struct {
	sender  *amqp.Sender
	pending []amqp.SendReceipt
}

func (p *amqpProducer) Send(ctx context.Context, body []byte) error {
	if err := p.confirm(ctx, load.InFlight-1); err != nil {
		return err
	}
	m := &amqp.Message{Header: &amqp.MessageHeader{Durable: true, Priority: 4}, Data: [][]byte{body}}
	receipt, err := p.sender.SendWithReceipt(ctx, m, nil)
	p.pending = append(p.pending, receipt)
	return err
}

func (p *amqpProducer) Flush(ctx context.Context) error { return p.confirm(ctx, 0) }

// confirm waits until only so many messages are unconfirmed.
func (p *amqpProducer) confirm(ctx context.Context, left int) error {
	for ; len(p.pending) > left; p.pending = p.pending[1:] {
		state, err := p.pending[0].Wait(ctx)
		if err != nil {
			return err
		}
		if _, accepted := state.(*amqp.StateAccepted); !accepted {
			return fmt.Errorf("a message was not accepted: %v", state)
		}
	}
	return nil
}

type amqpConsumer struct {
	receiver *amqp.Receiver
	latest   *amqp.Message
}

func (c *amqpConsumer) Next(ctx context.Context) (body []byte, err error) {
	c.latest, err = c.receiver.Receive(ctx, nil)
	if err != nil {
		return nil, err
	}
	return c.latest.GetData(), nil
}

func (c *amqpConsumer) Ack() error { return c.receiver.AcceptMessage(context.Background(), c.latest) }

// Flush has nothing to wait for: an acceptance is sent settled, as JMS sends it, and gets no answer.
func (c *amqpConsumer) Flush(context.Context) error { return nil }
