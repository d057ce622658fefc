package gateways

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/test/rig"
)

// A protocol is one way in. The text of a refusal starts with its code.
type protocol struct {
	name    string
	publish func(d door, topic, body string) error
	// subscribe starts at the topic's retained message, whose arrival shows that the subscription is in place.
	subscribe func(d door, topic string) (next bodies, err error)
	// put and get are nil on a protocol without queues.
	put func(d door, queue, body string) error
	get func(d door, queue string) (string, error)
}

type bodies func() (string, error)

var protocols = []protocol{
	{
		name: "native",
		publish: func(d door, topic, body string) error {
			return nativePut(d, client.Message{Topic: topic, Body: []byte(body)})
		},
		put: func(d door, queue, body string) error {
			return nativePut(d, client.Message{Queue: queue, Body: []byte(body)})
		},
		subscribe: nativeSubscribe,
		get:       nativeGet,
	},
	{
		name:      "http",
		publish:   func(d door, topic, body string) error { return httpPost(d, "/v1/topics/"+topic+"/messages", body) },
		put:       func(d door, queue, body string) error { return httpPost(d, "/v1/queues/"+queue+"/messages", body) },
		subscribe: httpSubscribe,
		get:       httpGet,
	},
	stompProtocol("stomp", func(d door) (stompPeer, error) { return d.stomp() }),
	stompProtocol("websocket", door.stompOverWebSocket),
	amqpProtocol,
	{name: "zeromq", publish: zeromqPublish, subscribe: zeromqSubscribe},
	{name: "hub", publish: hubPublish, subscribe: hubSubscribe},
}

func (d door) native() (*client.Client, error) {
	c, err := client.Dial(rig.Patient(d.t), d.network.Address(d.node), client.Options{User: d.user, Password: d.password})
	if err == nil {
		d.t.Cleanup(func() { c.Close() })
	}
	return c, coded(err)
}

func coded(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", fault.CodeOf(err), err)
}

func nativePut(d door, m client.Message) error {
	c, err := d.native()
	if err != nil {
		return err
	}
	_, err = c.Put(rig.Patient(d.t), m)
	return coded(err)
}

func nativeNext(d door, r *client.Receiver) (string, error) {
	m, err := r.Receive(rig.Patient(d.t))
	if err != nil {
		return "", coded(err)
	}
	return string(m.Body), m.Ack(rig.Patient(d.t))
}

func nativeSubscribe(d door, topic string) (bodies, error) {
	c, err := d.native()
	if err != nil {
		return nil, err
	}
	s, err := c.Subscribe(rig.Patient(d.t), []string{topic}, client.SubscribeOptions{From: client.FromRetained()})
	return func() (string, error) { return nativeNext(d, s.Receiver) }, coded(err)
}

func nativeGet(d door, queue string) (string, error) {
	c, err := d.native()
	if err != nil {
		return "", err
	}
	r, err := c.OpenReceiver(rig.Patient(d.t), queue, client.ReceiveOptions{Limit: 1})
	if err != nil {
		return "", coded(err)
	}
	return nativeNext(d, r)
}

// patientHTTP limits each wait and not the whole request, because a stream of events lasts as long as its test.
var patientHTTP = http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	return patient{conn}, err
}}}

func (d door) request(method, path, body string) (io.ReadCloser, error) {
	r, err := http.NewRequestWithContext(d.t.Context(), method, "http://"+d.address("http")+path, strings.NewReader(body))
	rig.Must(d.t, err)
	r.Close = true
	if d.user != "" {
		r.SetBasicAuth(d.user, d.password)
	}
	answer, err := patientHTTP.Do(r)
	rig.Must(d.t, err)
	d.t.Cleanup(func() { answer.Body.Close() })
	if answer.StatusCode >= 300 {
		text, _ := io.ReadAll(answer.Body)
		return nil, fmt.Errorf("%s: %s %s", map[int]string{401: "login", 403: "denied"}[answer.StatusCode], answer.Status, text)
	}
	return answer.Body, nil
}

func httpPost(d door, path, body string) error {
	_, err := d.request("POST", path, body)
	return err
}

type httpMessage struct {
	message.View
	BodyURL string `json:"body_url"`
	Lease   string
}

func (m *httpMessage) content(d door) (string, error) {
	if m.Body != nil {
		return *m.Body, nil
	} else if m.BodyURL == "" {
		return string(m.BodyBase64), nil
	}
	download, err := d.request("GET", m.BodyURL, "")
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(download)
	return string(body), err
}

func httpSubscribe(d door, topic string) (bodies, error) {
	stream, err := d.request("GET", "/v1/topics/"+topic+"/events?from=retained", "")
	in := bufio.NewReader(stream)
	return func() (string, error) {
		for previous := ""; ; {
			line, err := in.ReadString('\n')
			if err != nil {
				return "", err
			}
			if previous == "event: message\n" {
				var m httpMessage
				rig.Must(d.t, json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &m))
				return m.content(d)
			}
			previous = line
		}
	}, err
}

func httpGet(d door, queue string) (string, error) {
	answer, err := d.request("POST", "/v1/queues/"+queue+"/receive?wait=60s", "")
	if err != nil {
		return "", err
	}
	var got [1]httpMessage
	rig.Must(d.t, json.NewDecoder(answer).Decode(&got))
	body, err := got[0].content(d)
	return body, errors.Join(err, httpPost(d, "/v1/leases/"+got[0].Lease+"/ack", ""))
}

func stompProtocol(name string, connect func(door) (stompPeer, error)) protocol {
	do := func(d door, command, body string, headers ...string) (stompPeer, error) {
		p, err := connect(d)
		if err == nil {
			err = p.do(command, body, headers...)
		}
		return p, err
	}
	sender := func(prefix string) func(door, string, string) error {
		return func(d door, to, body string) error {
			_, err := do(d, "SEND", body, "destination:"+prefix+to)
			return err
		}
	}
	return protocol{
		name: name, publish: sender("/topic/"), put: sender("/queue/"),
		subscribe: func(d door, topic string) (bodies, error) {
			p, err := do(d, "SUBSCRIBE", "", "id:0", "destination:/topic/"+topic, "from:retained")
			return func() (string, error) {
				f, err := p.next("MESSAGE")
				return f.body, err
			}, err
		},
		get: func(d door, queue string) (string, error) {
			p, err := do(d, "SUBSCRIBE", "", "id:0", "destination:/queue/"+queue, "ack:client")
			if err != nil {
				return "", err
			}
			f, err := p.next("MESSAGE")
			return f.body, errors.Join(err, p.do("ACK", "", "id:"+f.headers["ack"]), p.do("DISCONNECT", ""))
		},
	}
}

// zeromqRefusal finds in the node's log what ZeroMQ has no way to tell a socket.
func zeromqRefusal(p zmqPeer) error {
	for line := range strings.Lines(p.network.Node(p.node).Log()) {
		if strings.Contains(line, "was refused") && strings.Contains(line, p.conn.LocalAddr().String()) && strings.Contains(line, "may not") {
			return errors.New("denied: " + line)
		}
	}
	return nil
}

// hangUp closes the sending side. The node closes its own once it has the outcome of every request.
func (p *peer) hangUp() { _ = p.conn.(*net.TCPConn).CloseWrite() } // it may have done so already

func zeromqPublish(d door, topic, body string) error {
	p, err := d.zeromq("PUB")
	if err != nil {
		return err
	}
	p.send(topic + "," + body)
	p.hangUp()
	p.wantEnd()
	return zeromqRefusal(p)
}

func zeromqSubscribe(d door, topic string) (bodies, error) {
	p, err := d.zeromq("SUB")
	if err != nil {
		return nil, err
	}
	p.send("\x01" + topic + ",")
	p.frame(zmtpCommand, "\x04PING\x00\x00")
	next := func() (string, error) {
		frames, err := p.next()
		return strings.TrimPrefix(strings.Join(frames, "|"), topic+","), err
	}
	// History comes before the PONG.
	var history []string
	for {
		body, err := next()
		if err != nil {
			return nil, err
		} else if body == "\x04PONG" {
			break
		}
		history = append(history, body)
	}
	if err := zeromqRefusal(p); err != nil && len(history) == 0 {
		return nil, err
	}
	return func() (body string, err error) {
		if len(history) == 0 {
			return next()
		}
		body, history = history[len(history)-1], nil
		return body, nil
	}, nil
}

func hubPublish(d door, topic, body string) error {
	p := d.hub()
	p.write("pub " + topic + "\r\n" + body + "\r\n")
	p.hangUp()
	if _, _, err := p.next(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func hubSubscribe(d door, topic string) (bodies, error) {
	p := d.hub()
	p.write("sub " + topic + "\r\n")
	return func() (string, error) {
		_, content, err := p.next()
		return content, err
	}, nil
}
