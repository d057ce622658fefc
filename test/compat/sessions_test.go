package compat

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

// A recording is what a caller sent to a node, with the answers that it had by then. The framing is spelt out here
// and not taken from the product, so that the two cannot change together.
type recording []turn

// A turn is a frame to send, or else the gist of an answer to wait for.
type turn struct {
	Connection int    `json:"connection,omitempty"`
	Send       []byte `json:"send,omitempty"`
	Await      string `json:"await,omitempty"`
}

// A framing says enough about frames to record and replay them.
type framing struct {
	read func(*bufio.Reader) (frame []byte, err error)
	// kept reports whether a caller's frame makes sense in another session.
	kept func(frame []byte) bool
	// gist returns the part of an answer that every release must give again, or nothing.
	gist func(frame []byte) string
	// heartbeat returns what a frame from the node must be answered with at once, or nothing.
	heartbeat func(frame []byte) []byte
}

func readFrame(in *bufio.Reader, headBytes int, length func(head []byte) int) ([]byte, error) {
	head, err := in.Peek(headBytes)
	if err != nil {
		return nil, err
	}
	frame := make([]byte, length(head))
	_, err = io.ReadFull(in, frame)
	return frame, err
}

// numbers returns the first n varints.
func numbers(b []byte, n int) (values []uint64) {
	for range n {
		value, size := binary.Uvarint(b)
		values, b = append(values, value), b[max(size, 0):]
	}
	return values
}

var clientFraming = framing{
	read: func(in *bufio.Reader) ([]byte, error) {
		return readFrame(in, 4, func(head []byte) int {
			if string(head) == "POST" {
				return len("POSTROAD")
			}
			return 4 + int(binary.LittleEndian.Uint32(head))
		})
	},
	kept:      func([]byte) bool { return true },
	heartbeat: func([]byte) []byte { return nil },
	gist: func(frame []byte) string {
		// How many fields count: the version; the request and its code; the consumer.
		if fields, ok := map[byte]int{64: 1, 66: 2, 67: 2, 68: 1}[frame[4]]; ok {
			return fmt.Sprint("frame ", frame[4], numbers(frame[5:], fields))
		}
		return ""
	},
}

const (
	linkHeadBytes                      = 12
	linkWelcome, linkJoin, linkControl = 2, 3, 4
	linkQuietPiece, linkPing, linkPong = 6, 8, 9
	channelHello, channelReply         = 1, 4
	channelMark, channelOpened         = 32, 33
	channelAck, channelFetch           = 34, 37
)

// channelFraming keeps what the caller says as a sender. Its answers to the node's own flows and calls name epochs
// and numbers that the node draws anew.
var channelFraming = framing{
	read: func(in *bufio.Reader) ([]byte, error) {
		return readFrame(in, 4, func(head []byte) int { return linkHeadBytes + int(binary.BigEndian.Uint32(head)&0xffffff) })
	},
	kept: func(frame []byte) bool {
		if frame[0] == linkControl {
			return frame[linkHeadBytes] != channelReply && frame[linkHeadBytes] < channelMark
		}
		return frame[0] <= linkQuietPiece
	},
	heartbeat: func(frame []byte) []byte {
		if frame[0] != linkPing {
			return nil
		}
		return append([]byte{linkPong}, frame[1:]...)
	},
	gist: func(frame []byte) string {
		if frame[0] == linkWelcome {
			return "welcome"
		} else if frame[0] != linkControl {
			return ""
		}
		// How many fields count: the flow, the position, and the number of a body.
		kind := frame[linkHeadBytes]
		if fields, ok := map[byte]int{channelHello: 0, channelOpened: 1, channelAck: 2, channelFetch: 3}[kind]; ok {
			return fmt.Sprint("frame ", kind, numbers(frame[linkHeadBytes+1:], fields))
		}
		return ""
	},
}

// A caller makes the connections of one session to a node.
type caller struct {
	framing
	dial  func() (net.Conn, error)
	conns []net.Conn
}

// send writes a frame on the session's nth connection, which it opens if need be.
func (c *caller) send(n int, frame []byte) error {
	if n == len(c.conns) {
		conn, err := c.dial()
		if err != nil {
			return err
		}
		c.conns = append(c.conns, conn)
		if first, ok := c.conns[0].(*tls.Conn); ok && frame[0] == linkJoin { // a stripe shows a secret of the first connection
			state := first.ConnectionState()
			token, err := state.ExportKeyingMaterial("EXPORTER-postroad-stripe", nil, len(frame)-linkHeadBytes)
			if err != nil {
				return err
			}
			frame = append(frame[:linkHeadBytes:linkHeadBytes], token...)
		}
	}
	_, err := c.conns[n].Write(frame)
	return err
}

func (c *caller) close() {
	for _, conn := range c.conns {
		conn.Close()
	}
}

// record passes a session of so many connections from the listener on to the node. The function that it returns
// waits for their end, and writes the fixture.
func (c *caller) record(t *testing.T, listener net.Listener, connections int, path string) (finish func()) {
	var mu sync.Mutex
	var turns recording
	var passing sync.WaitGroup
	answer := func(node, program net.Conn) {
		in := bufio.NewReader(node)
		for frame, err := c.read(in); err == nil; frame, err = c.read(in) {
			mu.Lock()
			if gist := c.gist(frame); gist != "" {
				turns = append(turns, turn{Await: gist})
			}
			mu.Unlock()
			_, _ = program.Write(frame) // it may have hung up
		}
		program.Close()
	}
	call := func(n int, program net.Conn) {
		in := bufio.NewReader(program)
		for frame, err := c.read(in); err == nil; frame, err = c.read(in) {
			mu.Lock()
			if c.kept(frame) {
				turns = append(turns, turn{Connection: n, Send: frame})
			}
			if opens := n == len(c.conns); c.send(n, frame) == nil && opens {
				node := c.conns[n]
				passing.Go(func() { answer(node, program) })
			}
			mu.Unlock()
		}
	}
	passing.Go(func() {
		defer listener.Close()
		for n := range connections {
			if program, err := listener.Accept(); err == nil {
				passing.Go(func() { call(n, program) })
			}
		}
	})
	return func() {
		passing.Wait()
		c.close()
		text, err := json.MarshalIndent(turns, "", " ")
		rig.Must(t, err)
		writeCompressed(t, path, text)
	}
}

func (c *caller) replay(t *testing.T, path string) {
	defer c.close()
	var turns recording
	rig.Must(t, json.Unmarshal(readCompressed(t, path), &turns))
	rig.Must(t, c.send(0, turns[0].Send))
	rig.Must(t, c.conns[0].SetDeadline(time.Now().Add(rig.Patience)))
	in, heard := bufio.NewReader(c.conns[0]), map[string]bool{"": true}
	var last []byte
	for i, turn := range turns[1:] {
		err := c.send(turn.Connection, turn.Send)
		for err == nil && !heard[turn.Await] {
			var frame []byte
			frame, err = c.read(in)
			if err == nil {
				last, heard[c.gist(frame)] = frame, true
				err = c.send(0, c.heartbeat(frame))
			}
		}
		if err != nil {
			t.Fatalf("turn %d of %d, awaiting %q: %v; the node last said %.300q, and in all %v", i+2, len(turns), turn.Await, err, last, heard)
		}
	}
}

const recordedNetwork = `network: acme
topology: tree
nodes:
  hq:
    listen: $HQ
    client: $hq
    queues: {orders: , fields: , bodies: , feed: , taken: }
    subscriptions: [{topic: "prices.**", to: feed}]
  shop: {parent: hq, client: $shop}
channels: [{from: shop, to: hq, lines: [$RELAY], transport: tcp, max_stripes: 1, compression: zstd}]
`

// sendEveryKind puts messages for hq through c, and calls arrived after each that should arrive by itself.
func sendEveryKind(t *testing.T, network *rig.Network, c *client.Client, arrived func(queue string, depth int)) {
	put := func(m client.Message, queue string, depth int) {
		_, err := c.Put(t.Context(), m)
		rig.Must(t, err)
		arrived(queue, depth)
	}
	put(client.Message{
		Queue: "fields@hq", Body: []byte("body"), ID: "own", Name: "name", Type: "type", Key: "key", Producer: "producer",
		Headers: map[string]string{"k": "v"}, CorrelationID: "correlation", ReplyTo: "orders@hq", TTL: time.Hour, Priority: new(7),
	}, "fields", 1)
	put(client.Message{Queue: "orders@hq", Body: []byte("urgent"), Priority: new(9)}, "orders", 1)
	put(client.Message{Queue: "orders@hq", Body: []byte("transient"), Priority: new(8), Transient: true}, "orders", 2)
	_, err := c.Commit(t.Context(), client.Transaction{Puts: []client.Message{
		{Queue: "orders@hq", Body: []byte(compressible)}, {Queue: "orders@hq", Body: []byte("in a transaction")},
	}})
	rig.Must(t, err)
	arrived("orders", 4)
	id, err := c.Prepare(t.Context(), client.Message{Queue: "orders@hq", Body: []byte("prepared"), Producer: "bank"})
	rig.Must(t, errors.Join(err, c.Decide(t.Context(), id, client.Commit)))
	arrived("orders", 5)

	rig.Must(t, os.WriteFile(network.Path("large"), []byte(largeBody), 0o600))
	put(client.Message{Queue: "bodies@hq", File: network.Path("large")}, "bodies", 1)
	var group client.Group
	defer group.Close()
	rig.Must(t, errors.Join(group.Add(client.Message{Body: []byte("first member")}), group.Add(client.Message{Body: []byte("second member")})))
	put(client.Message{Queue: "bodies@hq", Group: &group}, "bodies", 3)
	put(client.Message{Topic: "prices.tea", Body: []byte("published")}, "feed", 1)
}

var compressible = strings.Repeat("worth compressing ", 200)

func holdsEveryKind(t *testing.T, network *rig.Network, origin string) {
	hq := network.Node("hq")
	hasEveryField(t, rig.Views(t, hq, "get", "fields", "--all"), origin)
	rig.Drain(t, hq, "orders", []string{"urgent", "transient", compressible, "in a transaction", "prepared"})
	rig.Drain(t, hq, "bodies", []string{"large", "first member", "second member"})
	holdsText(t, network.Path("large"), largeBody)
	rig.Drain(t, hq, "feed", []string{"published"})
}

func asClient(n *rig.Node) *caller {
	return &caller{framing: clientFraming, dial: func() (net.Conn, error) { return net.Dial("tcp", n.Client) }}
}

func TestWriteClientFixture(t *testing.T) {
	path := newFixture(t, "client-1.json.zst")
	network := rig.New(t, recordedNetwork)
	network.Start("hq")
	hq := network.Node("hq")
	listener, err := net.Listen("tcp", network.Address("RELAY"))
	rig.Must(t, err)
	finish := asClient(hq).record(t, listener, 1, path)
	c, err := client.Dial(t.Context(), network.Address("RELAY"), client.Options{})
	rig.Must(t, err)
	subscription, err := c.Subscribe(t.Context(), []string{"prices.*"}, client.SubscribeOptions{})
	rig.Must(t, err)
	rig.Must(t, errors.Join(subscription.Add(t.Context(), client.FromNew(), "news"), subscription.WaitKnown(t.Context())))
	rig.Must(t, c.AnswerChecks(t.Context(), "other", nil))
	sendEveryKind(t, network, c, hq.AwaitDepth)
	for _, outcome := range []string{"acknowledged", "rejected"} {
		_, err = c.Put(t.Context(), client.Message{Queue: "taken", Body: []byte(largeBody), Name: outcome})
		rig.Must(t, err)
		receiver, err := c.OpenReceiver(t.Context(), "taken", client.ReceiveOptions{Name: outcome, Limit: 1})
		rig.Must(t, err)
		d, err := receiver.Receive(t.Context())
		rig.Must(t, err)
		if outcome == "acknowledged" {
			rig.Must(t, d.Ack(t.Context()))
		} else {
			rig.Must(t, d.Reject(t.Context(), "the recorded reason"))
		}
		rig.Must(t, receiver.Close())
	}
	rig.Must(t, c.Close())
	finish()
}

func TestClientOfVersion1IsServed(t *testing.T) {
	network, nodes := rig.StartAll(t, recordedNetwork, "hq")
	asClient(nodes[0]).replay(t, fixture("client-1.json.zst"))
	holdsEveryKind(t, network, "hq")
	rig.Mentions(t, rig.Views(t, nodes[0], "get", "sys.dead")[0].Dead.Reason, "the recorded reason")
	nodes[0].AwaitDepth("taken", 0)
}

// linkTLS speaks as a node, with the certificate that this test has just made for it.
func linkTLS(t *testing.T, network *rig.Network, node string) *tls.Config {
	own, err := tls.LoadX509KeyPair(network.Path("pki", node+".crt"), network.Path("pki", node+".key"))
	rig.Must(t, err)
	return &tls.Config{Certificates: []tls.Certificate{own}, NextProtos: []string{"postroad-link/1"}, InsecureSkipVerify: true}
}

func asShop(t *testing.T, network *rig.Network) *caller {
	config := linkTLS(t, network, "shop")
	return &caller{framing: channelFraming, dial: func() (net.Conn, error) { return tls.Dial("tcp", network.Address("HQ"), config) }}
}

func TestWriteChannelFixture(t *testing.T) {
	path := newFixture(t, "channel-1.json.zst")
	network := rig.New(t, recordedNetwork)
	network.Start("hq")
	hq, shop := network.Node("hq"), network.Node("shop")
	listener, err := tls.Listen("tcp", network.Address("RELAY"), linkTLS(t, network, "hq"))
	rig.Must(t, err)
	finish := asShop(t, network).record(t, listener, 2, path)
	shop.Start()
	hq.AwaitChannel("shop", "up")
	subscription, err := hq.Dial().Subscribe(t.Context(), []string{"prices.*"}, client.SubscribeOptions{})
	rig.Must(t, err)
	rig.Must(t, subscription.WaitKnown(t.Context()))
	sendEveryKind(t, network, shop.Dial(), func(queue string, depth int) {
		hq.AwaitDepth(queue, depth)
		shop.AwaitDepth(queue+"@hq", 0)
	})
	shop.Stop()
	finish()
}

func TestNeighbourOfVersion1IsServed(t *testing.T) {
	network, _ := rig.StartAll(t, recordedNetwork, "hq")
	asShop(t, network).replay(t, fixture("channel-1.json.zst"))
	holdsEveryKind(t, network, "shop")
}
