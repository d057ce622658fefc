package gateways

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/postroad-mq/postroad/test/rig"
)

// The peers here speak the gateways' protocols on raw sockets, and share no code with the node.

// A door is one node's listeners, and who comes in by them.
type door struct {
	t              *testing.T
	network        *rig.Network
	node           string
	user, password string
	split          bool // the start and the end of each frame are written a byte at a time
}

func (d door) address(listener string) string { return d.network.Address(d.node + "_" + listener) }

type peer struct {
	door
	conn net.Conn
	in   *bufio.Reader
}

func (d door) dial(listener string) *peer {
	conn, err := net.Dial("tcp", d.address(listener))
	rig.Must(d.t, err)
	return d.peerOf(conn)
}

func (d door) peerOf(conn net.Conn) *peer {
	d.t.Cleanup(func() { conn.Close() })
	return &peer{d, conn, bufio.NewReader(patient{conn})}
}

type patient struct{ net.Conn }

func (p patient) Read(b []byte) (int, error) {
	_ = p.SetReadDeadline(time.Now().Add(rig.Patience)) // the read reports a closed connection
	return p.Conn.Read(b)
}

// write ignores errors: the node may have refused and hung up, which the next read shows.
func (p *peer) write(text string) {
	const edge = 150
	for sent := 0; sent < len(text); {
		n := len(text) - sent
		if p.split && (sent < edge || n <= edge) {
			n = 1
		} else if p.split {
			n -= edge
		}
		_, _ = io.WriteString(p.conn, text[sent:sent+n])
		sent += n
	}
}

func (p *peer) line() (string, error) {
	line, err := p.in.ReadString('\n')
	return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), err
}

func (p *peer) bytes(n int) (string, error) {
	b := make([]byte, n)
	_, err := io.ReadFull(p.in, b)
	return string(b), err
}

func (p *peer) wantEnd() {
	p.t.Helper()
	if rest, err := io.ReadAll(p.in); err != nil || len(bytes.TrimSpace(rest)) > 0 {
		p.t.Fatalf("want the end of the connection, got %.200q, %v", rest, err)
	}
}

type hubPeer struct{ *peer }

func (d door) hub() hubPeer {
	p := hubPeer{d.dial("hub")}
	if d.user != "" {
		p.write("login " + d.user + " " + d.password + "\r\n")
	}
	return p
}

func (p hubPeer) next() (topic, content string, err error) {
	line, err := p.line()
	if err != nil {
		return "", "", err
	}
	topic, ok := strings.CutPrefix(line, "pub ")
	if !ok {
		return "", "", errors.New(strings.TrimPrefix(line, "error "))
	}
	content, err = p.line()
	return topic, content, err
}

func (p hubPeer) want(topic, content string) {
	p.t.Helper()
	if gotTopic, got, err := p.next(); gotTopic != topic || got != content || err != nil {
		p.t.Fatalf("got %q on %q (%v), want %q on %s", got, gotTopic, err, content, topic)
	}
}

type stompPeer struct{ *peer }

type stompFrame struct {
	command string
	headers map[string]string
	body    string
}

func (d door) stomp(headers ...string) (stompPeer, error) {
	return stompPeer{d.dial("stomp")}.connect(headers...)
}

func (d door) mustStomp(headers ...string) stompPeer {
	d.t.Helper()
	p, err := d.stomp(headers...)
	rig.Must(d.t, err)
	return p
}

func (d door) stompOverWebSocket() (stompPeer, error) {
	ws, _, err := websocket.Dial(d.t.Context(), "ws://"+d.address("http")+"/stomp", nil)
	rig.Must(d.t, err)
	ws.SetReadLimit(-1)
	conn := &anyMessages{Conn: websocket.NetConn(d.t.Context(), ws, websocket.MessageBinary), door: d, ws: ws}
	return stompPeer{d.peerOf(conn)}.connect()
}

// anyMessages reads text messages as well as binary ones.
type anyMessages struct {
	net.Conn
	door
	ws   *websocket.Conn
	rest []byte
}

func (m *anyMessages) Read(p []byte) (n int, err error) {
	if len(m.rest) == 0 {
		_, m.rest, err = m.ws.Read(rig.Patient(m.t))
	}
	n = copy(p, m.rest)
	m.rest = m.rest[n:]
	return n, err
}

func (m *anyMessages) Close() error { return m.ws.CloseNow() }

func (p stompPeer) connect(headers ...string) (stompPeer, error) {
	p.send("CONNECT", "", append(headers, "accept-version:1.2", "login:"+p.user, "passcode:"+p.password)...)
	_, err := p.next("CONNECTED")
	return p, err
}

func (p stompPeer) send(command, body string, headers ...string) {
	p.write(fmt.Sprintf("%s\n%s\n\n%s\x00", command, strings.Join(append(headers, "content-length:"+strconv.Itoa(len(body))), "\n"), body))
}

// do sends a frame and waits for its receipt.
func (p stompPeer) do(command, body string, headers ...string) error {
	p.send(command, body, append(headers, "receipt:r")...)
	_, err := p.next("RECEIPT")
	return err
}

func (p stompPeer) must(command, body string, headers ...string) {
	p.t.Helper()
	rig.Must(p.t, p.do(command, body, headers...))
}

// next reads a frame, which must have the given command.
func (p stompPeer) next(command string) (f stompFrame, err error) {
	for f.command == "" && err == nil {
		f.command, err = p.line()
	}
	f.headers = map[string]string{}
	for line := "?"; err == nil && line != ""; {
		line, err = p.line()
		name, value, _ := strings.Cut(line, ":")
		f.headers[name] = value
	}
	if err != nil {
		return f, err
	}
	size, _ := strconv.Atoi(f.headers["content-length"])
	f.body, err = p.bytes(size + 1)
	if err != nil || f.body[size] != 0 {
		return f, errors.Join(err, errors.New("the frame does not end"))
	}
	f.body = f.body[:size]
	if f.command != command {
		return f, fmt.Errorf("%s: %s came for %s: %.200s", f.headers["code"], f.command, command, f.body)
	}
	return f, nil
}

// want reads a MESSAGE with a body and with headers given as name:value, and returns all its headers.
func (p stompPeer) want(body string, headers ...string) map[string]string {
	p.t.Helper()
	f, err := p.next("MESSAGE")
	rig.Must(p.t, err)
	if f.body != body {
		p.t.Fatalf("got %.80q, want %.80q", f.body, body)
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ":"); f.headers[name] != value {
			p.t.Fatalf("want %s in %v", header, f.headers)
		}
	}
	return f.headers
}

// A zmqPeer speaks ZMTP 3.0, where libzmq speaks 3.1.
type zmqPeer struct{ *peer }

const zmtpMore, zmtpLong, zmtpCommand = 1, 2, 4

// zeromq connects a socket of the type PUB or SUB.
func (d door) zeromq(kind string) (p zmqPeer, err error) {
	p = zmqPeer{d.dial(map[string]string{"PUB": "xsub", "SUB": "xpub"}[kind])}
	short := func(text string) string { return string([]byte{byte(len(text))}) + text }
	metadata := short("Socket-Type") + "\x00\x00\x00" + short(kind)
	mechanism, commands := "NULL", []string{short("READY") + metadata}
	if d.user != "" {
		mechanism, commands = "PLAIN", []string{short("HELLO") + short(d.user) + short(d.password), short("INITIATE") + metadata}
	}
	p.write(("\xff" + strings.Repeat("\x00", 8) + "\x7f\x03\x00" + mechanism + strings.Repeat("\x00", 64))[:64])
	if _, err := p.bytes(64); err != nil {
		return p, err
	}
	for _, command := range commands {
		p.frame(zmtpCommand, command)
		if answer, err := p.next(); err != nil {
			return p, err
		} else if answer[0] == short("ERROR")+short("400") {
			return p, errors.New("login: status 400")
		}
	}
	if kind == "PUB" {
		p.want("\x01")
	}
	return p, nil
}

func (d door) mustZeroMQ(kind string) zmqPeer {
	d.t.Helper()
	p, err := d.zeromq(kind)
	rig.Must(d.t, err)
	return p
}

func (p zmqPeer) frame(flags byte, body string) {
	p.write(string(binary.BigEndian.AppendUint64([]byte{flags | zmtpLong}, uint64(len(body)))) + body)
}

func (p zmqPeer) send(frames ...string) {
	for i, frame := range frames {
		p.frame(byte(min(len(frames)-1-i, zmtpMore)), frame)
	}
}

func (p zmqPeer) next() (frames []string, err error) {
	for {
		head, err := p.bytes(2)
		if err != nil {
			return nil, err
		}
		size := uint64(head[1])
		if head[0]&zmtpLong != 0 {
			rest, _ := p.bytes(7) // the body's read fails too
			size = binary.BigEndian.Uint64([]byte(head[1:] + rest))
		}
		frame, err := p.bytes(int(size))
		frames = append(frames, frame)
		if err != nil || head[0]&zmtpMore == 0 {
			return frames, err
		}
	}
}

func (p zmqPeer) want(frames ...string) {
	p.t.Helper()
	got, err := p.next()
	rig.Must(p.t, err)
	rig.SameLines(p.t, got, frames)
}

// sync returns once the node has handled all that was sent.
func (p zmqPeer) sync() {
	p.t.Helper()
	p.frame(zmtpCommand, "\x04PING\x00\x00context")
	p.want("\x04PONGcontext")
}
