package gateways

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

// Debian's Python sees the modules that apt installs, which another one on the path may not.
const python = "/usr/bin/python3"

const clientExamples = "../../examples/clients"

func needsPython(t *testing.T, module string) {
	rig.Needs(t, "python3-"+module, python, "-c", "import "+module)
}

func needsNodeModules(t *testing.T) {
	rig.Needs(t, "node, and npm ci in examples/clients/javascript",
		"node", "-e", "require('fs').accessSync('"+clientExamples+"/javascript/node_modules/rhea')")
}

// clientCommand allows a program the time for several waits, and for a slow start or a compiler before them.
func clientCommand(t *testing.T, dir string, args ...string) (_ *exec.Cmd, stderr *strings.Builder) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*rig.Patience)
	t.Cleanup(cancel)
	cmd, stderr := exec.CommandContext(ctx, args[0], args[1:]...), new(strings.Builder)
	cmd.Dir, cmd.Stderr, cmd.Env = dir, stderr, append(os.Environ(), "PYTHONUTF8=1", "no_proxy=127.0.0.1")
	return cmd, stderr
}

func runClient(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd, stderr := clientCommand(t, dir, args...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", args[0], err, out, stderr)
	}
	return string(out)
}

func TestClientExamples(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(clientExamples + "/network.yaml")
	rig.Must(t, err)
	network := rig.New(t, strings.NewReplacer("127.0.0.1:7401", "$hq", "127.0.0.1:7402", "$http", "127.0.0.1:61613", "$stomp",
		"127.0.0.1:5672", "$amqp", "127.0.0.1:5559", "$xsub", "127.0.0.1:5560", "$xpub", "127.0.0.1:9999", "$hub").Replace(string(text)))
	network.Start("hq")
	greets := func(t *testing.T, language, listener string, program ...string) {
		out := runClient(t, clientExamples, append(program, network.Address(listener), "orders")...)
		if want := "héllo from " + language + "\n"; out != want {
			t.Fatalf("it printed %q, want %q", out, want)
		}
		rig.Until(t, func() error {
			if depth := network.Node("hq").Depth("orders"); depth != 0 {
				return fmt.Errorf("it left %d messages", depth)
			}
			return nil
		})
	}
	t.Run("go", func(t *testing.T) { greets(t, "Go", "hq", "go", "run", "./go") })
	t.Run("curl", func(t *testing.T) {
		rig.Needs(t, "curl", "curl", "--version")
		rig.Needs(t, "jq", "jq", "--version")
		greets(t, "curl", "http", "sh", "curl/queue.sh")
	})
	t.Run("stomp.py", func(t *testing.T) {
		needsPython(t, "stomp")
		greets(t, "Python", "stomp", python, "python/stomp_queue.py")
	})
	t.Run("stompjs", func(t *testing.T) {
		needsNodeModules(t)
		greets(t, "JavaScript", "http", "node", "javascript/stomp.js")
	})
	t.Run("proton", func(t *testing.T) {
		needsProton(t)
		greets(t, "Proton", "amqp", python, "python/amqp_queue.py")
	})
	t.Run("c", func(t *testing.T) {
		rig.Needs(t, "gcc and libqpid-proton11-dev", "cc", "-E", "-include", "proton/proactor.h", "-x", "c", os.DevNull)
		program := filepath.Join(t.TempDir(), "amqp_queue")
		runClient(t, clientExamples, "cc", "-Wall", "-Wextra", "-Werror", "c/amqp_queue.c", "-o", program, "-lqpid-proton")
		greets(t, "C", "amqp", program)
	})
	t.Run("rhea", func(t *testing.T) {
		needsNodeModules(t)
		greets(t, "rhea", "amqp", "node", "javascript/amqp.js")
	})
	t.Run("pyzmq", func(t *testing.T) {
		needsPython(t, "zmq")
		runClient(t, clientExamples, python, "python/zeromq_pub.py", network.Address("xsub"), "prices.eur,1.08", "news,no", "prices.gbp,1.27")
		out := runClient(t, clientExamples, python, "python/zeromq_sub.py", network.Address("xpub"), "prices.", "2")
		rig.SameLines(t, strings.Fields(out), []string{"prices.eur,1.08", "prices.gbp,1.27"})
	})
}

const pyzmqPrelude = `
import os, sys, threading, zmq
from zmq.utils.monitor import recv_monitor_message
xsub, xpub = ("tcp://" + address for address in sys.argv[1:])
context = zmq.Context()

def socket(kind, address, *prefixes, **options):
    s = context.socket(kind)
    for name, value in dict(rcvtimeo=50000, linger=0, **options).items():
        setattr(s, name, value)
    for prefix in prefixes:
        s.subscribe(prefix)
    if address:
        s.connect(address)
    return s

def expect(s, messages):
    for want in messages:
        got = s.recv_multipart()
        assert got == want, (str(got)[:200], str(want)[:200])

def publisher(topic, **options):
    "Returns a PUB socket once its messages come through."
    pub, sub = socket(zmq.PUB, xsub, **options), socket(zmq.SUB, xpub, topic, **options)
    while not sub.poll(20):
        pub.send(topic + b",hello")
    sub.close()
    return pub
`

func TestPyZMQ(t *testing.T) {
	needsPython(t, "zmq")
	hq, shop := gateways(t, gatewaySites, "hq", "shop")
	out := runClient(t, "", python, "-c", pyzmqPrelude+`
pub = publisher(b"hello", heartbeat_ivl=20, heartbeat_timeout=50000)
early = [[b"p.a,1,2"], [b"p.a", b"\0", b"", "路".encode() * 100000], [b"p is no topic"], [b"p\xff", b"\0"], [b"p.a,"]]
for frames in early:
    pub.send_multipart(frames)
    pub.send(b"other,x")
first = socket(zmq.SUB, xpub, b"p")
expect(first, early)

# A proxy downstream asks for history once, however many of its own subscribers name the prefix.
front, back = socket(zmq.XSUB, xpub), socket(zmq.XPUB, None, xpub_verbose=1)
back.bind("inproc://proxy")
threading.Thread(target=zmq.proxy, args=(front, back), daemon=True).start()
behind = socket(zmq.SUB, "inproc://proxy", b"p")
expect(behind, early)
second = socket(zmq.SUB, "inproc://proxy", b"p", b"other")
expect(second, [[b"other,x"]] * len(early))

pub.send(b"p.b,live")
for s in first, behind, second:
    expect(s, [[b"p.b,live"]])
print("done", flush=True)
os._exit(0)
`, shop.address("xsub"), hq.address("xpub"))
	rig.Mentions(t, out, "done")
}

func TestPyZMQLogsInWithPlain(t *testing.T) {
	needsPython(t, "zmq")
	hq, _ := gateways(t, gatewaySites+gatewayUsers(t), "hq", "shop")
	out := runClient(t, "", python, "-c", pyzmqPrelude+`
app = dict(plain_username=b"app", plain_password=b"open sesame")
pub = publisher(b"open.hello", **app)
pub.send(b"open.a,1")
expect(socket(zmq.SUB, xpub, b"open.a", **app), [[b"open.a,1"]])

for login in {}, dict(app, plain_password=b"wrong"):
    s = socket(zmq.SUB, None, b"", **login)
    # Under PLAIN, libzmq 4.3.4 takes a well-formed ERROR for an unexpected command.
    failed = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL if login else 0
    monitor = s.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | failed)
    s.connect(xpub)
    print("in" if recv_monitor_message(monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED else "refused", flush=True)
    s.disable_monitor()  # libzmq blocks on an event that nobody takes
os._exit(0)
`, hq.address("xsub"), hq.address("xpub"))
	rig.SameLines(t, strings.Fields(out), []string{"refused", "refused"})
}

func TestStompPy(t *testing.T) {
	needsPython(t, "stomp")
	hq, _ := gateways(t, gatewaySites+gatewayUsers(t), "hq", "shop")
	out := runClient(t, "", python, "-c", `
import queue, sys, stomp
host, port = sys.argv[1].split(":")
for kind in stomp.Connection11, stomp.Connection12:
    messages, answers, beats = queue.Queue(), queue.Queue(), queue.Queue()
    class Listener(stomp.ConnectionListener):
        on_message = staticmethod(messages.put)
        on_receipt = on_error = staticmethod(answers.put)
        def on_heartbeat(self):
            beats.put(1)
    def ack(verb, frame, **more):
        names = [frame.headers["ack"]] if kind is stomp.Connection12 else [frame.headers["message-id"], "s"]
        verb(*names, **more)

    c = kind([(host, int(port))], auto_decode=False, heartbeats=(0, 200), heart_beat_receive_scale=300)
    c.set_listener("", Listener())
    c.connect("app", "open sesame", wait=True)
    body, note = "\0路\0".encode() * 1000, "a:b\\c\nd"
    c.send("/queue/orders", "aborted", transaction=c.begin("t"))
    c.abort("t")
    c.send("/queue/orders", body, transaction=c.begin("t"), note=note, priority=7)
    c.commit("t")
    c.subscribe("/queue/orders", "s", ack="client-individual")
    for attempt, verb in ("1", c.nack), ("2", c.ack):
        frame = messages.get(timeout=50)
        assert frame.body == body, frame.body[:50]
        assert [frame.headers[h] for h in ("note", "priority", "attempts")] == [note, "7", attempt], frame.headers
        ack(verb, frame, receipt="r")
        assert answers.get(timeout=50).cmd == "RECEIPT"
    beats.get(timeout=50)
    c.send("/queue/secret", "x")
    print(answers.get(timeout=50).headers["code"])
`, hq.address("stomp"))
	rig.SameLines(t, strings.Fields(out), []string{"denied", "denied"})
}

func TestStompJS(t *testing.T) {
	needsNodeModules(t)
	hq, _ := gateways(t, gatewaySites+gatewayUsers(t), "hq", "shop")
	out := runClient(t, clientExamples+"/javascript", "node", "--input-type=module", "-e", `
import { Client } from "@stomp/stompjs";
import { WebSocket } from "ws";
const url = "ws://" + process.argv[1] + "/stomp";
await new Promise((done) => new WebSocket(url, { origin: "http://other.example" }).on("error", (e) => done(console.log(e.message))));

const bodies = [Buffer.from("路".repeat(100000)), Buffer.from([0, 255, 0, 10, 10]), Buffer.from("text")];
const client = new Client({
  webSocketFactory: () => new WebSocket(url, ["v12.stomp"]),
  connectHeaders: { login: "app", passcode: "open sesame" },
  heartbeatIncoming: 0, heartbeatOutgoing: 0, reconnectDelay: 0, // or a stalled machine would start it all again
  onStompError: (frame) => { console.log(frame.headers.code); client.deactivate(); },
  onConnect: () => {
    let n = 0;
    client.subscribe("/topic/open.*", (m) => {
      console.log(m.headers.destination, m.headers.note, bodies[n].equals(m.binaryBody));
      if (++n == bodies.length) client.subscribe("/topic/closed", () => {});
    });
    for (const binaryBody of bodies) client.publish({ destination: "/topic/open.a", binaryBody, headers: { note: "é:1" } });
  },
});
client.activate();
`, hq.address("http"))
	rig.SameLines(t, strings.Split(strings.TrimSpace(out), "\n"), []string{
		"Unexpected server response: 403", "/topic/open.a é:1 true", "/topic/open.a é:1 true", "/topic/open.a é:1 true", "denied",
	})
}
