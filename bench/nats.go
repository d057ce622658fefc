//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/postroad-mq/postroad/cmd/internal/load"
	"github.com/postroad-mq/postroad/test/rig"
)

// Whether NATS syncs every write. By default it does so every two minutes.
const (
	natsDefault = ""
	natsSyncing = "sync_interval: always"
)

// natsRetry is how soon a server is asked again.
const natsRetry = 5 * time.Millisecond

// A natsServer has its own JetStream domain, and takes leaf nodes.
type natsServer struct {
	t                    *trial
	pid, readers         int
	domain, client, leaf string
}

// newNATSServer starts a server, as a leaf node of hub unless that is nil.
func newNATSServer(t *trial, domain, sync string, hub *natsServer) *natsServer {
	s := &natsServer{t: t, domain: domain, client: rig.Address(), leaf: rig.Address()}
	s.start(sync, hub)
	return s
}

// start runs the server, by way of a command such as `ip netns exec` if one is given.
func (s *natsServer) start(sync string, hub *natsServer, under ...string) {
	t, dir := s.t, s.t.TempDir()
	ready, remotes := "Server is ready", ""
	if hub != nil {
		ready, remotes = "JetStream using domains", fmt.Sprintf(`remotes: [{url: "nats://%s"}]`, hub.leaf)
	}
	file := filepath.Join(dir, "nats.conf")
	t.must(os.WriteFile(file, fmt.Appendf(nil,
		"server_name: %s\nlisten: %q\njetstream {\nstore_dir: %q\ndomain: %[1]s\n%[4]s\n}\nleafnodes {\nlisten: %q\n%s\n}\n",
		s.domain, s.client, dir, sync, s.leaf, remotes), 0o600))
	s.pid = t.daemon(ready, append(under, t.binary(natsPackage), "-c", file)...).Pid
}

func (s *natsServer) connect() jetstream.JetStream {
	conn, err := nats.Connect(s.client, nats.RetryOnFailedConnect(true), nats.ReconnectWait(natsRetry))
	s.t.must(err)
	s.t.Cleanup(conn.Close)
	s.t.await("NATS", conn.IsConnected)
	js, err := jetstream.New(conn)
	s.t.must(err)
	return js
}

// addStream makes the file stream "orders", which producers write to if source is nil, or else copies source's.
func (s *natsServer) addStream(source *natsServer) {
	config := jetstream.StreamConfig{Name: "orders", Storage: jetstream.FileStorage, Subjects: []string{"orders"}}
	if source != nil {
		config.Subjects, config.Sources = nil, []*jetstream.StreamSource{{Name: "orders", Domain: source.domain}}
	}
	_, err := s.connect().CreateStream(s.t.ctx, config)
	s.t.must(err)
}

// natsChain is a line of leaf nodes, each with a stream whose source is the one before.
type natsChain struct{ from, to *natsServer }

func newNATSChain(t *trial, hops int, sync string) natsChain {
	servers := []*natsServer{newNATSServer(t, "hq", sync, nil)}
	for i := range hops {
		servers = append(servers, newNATSServer(t, fmt.Sprint("leaf", i), sync, servers[i]))
	}
	var source *natsServer
	for _, s := range slices.Backward(servers) {
		s.addStream(source)
		source = s
	}
	return natsChain{servers[hops], servers[0]}
}

func (c natsChain) producer(wait bool) load.Producer {
	return &natsProducer{js: c.from.connect(), wait: wait}
}

func (c natsChain) consumer() load.Consumer {
	t := c.to.t
	c.to.readers++
	// With the default limit on unacknowledged messages, a fetch of as many would wait for acknowledgements.
	consumer, err := c.to.connect().CreateConsumer(t.ctx, "orders", jetstream.ConsumerConfig{
		Durable: fmt.Sprint("reader", c.to.readers), AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1,
	})
	t.must(err)
	messages, err := consumer.Messages(jetstream.PullMaxMessages(load.InFlight))
	t.must(err)
	t.Cleanup(messages.Stop)
	return &natsConsumer{consumer: consumer, messages: messages}
}

type natsProducer struct {
	js      jetstream.JetStream
	wait    bool
	pending []jetstream.PubAckFuture
}

func (p *natsProducer) Send(ctx context.Context, body []byte) error {
	if p.wait {
		_, err := p.js.Publish(ctx, "orders", body)
		return err
	}
	if err := p.confirm(ctx, load.InFlight-1); err != nil {
		return err
	}
	// Without retries the library has no further use for the body.
	future, err := p.js.PublishAsync("orders", body, jetstream.WithRetryAttempts(0))
	p.pending = append(p.pending, future)
	return err
}

func (p *natsProducer) Flush(ctx context.Context) error { return p.confirm(ctx, 0) }

// confirm waits until only so many messages are unconfirmed.
func (p *natsProducer) confirm(ctx context.Context, left int) error {
	for ; len(p.pending) > left; p.pending = p.pending[1:] {
		select {
		case <-p.pending[0].Ok():
		case err := <-p.pending[0].Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

type natsConsumer struct {
	consumer jetstream.Consumer
	messages jetstream.MessagesContext
	latest   jetstream.Msg
}

func (c *natsConsumer) Next(ctx context.Context) (body []byte, err error) {
	c.latest, err = c.messages.Next(jetstream.NextContext(ctx))
	if err != nil {
		return nil, err
	}
	return c.latest.Data(), nil
}

func (c *natsConsumer) Ack() error { return c.latest.Ack() }

// Flush asks until the server has applied every acknowledgement.
func (c *natsConsumer) Flush(ctx context.Context) error {
	for {
		if info, err := c.consumer.Info(ctx); err != nil || info.NumAckPending == 0 {
			return err
		}
	}
}
