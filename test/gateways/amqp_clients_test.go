package gateways

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

const amqpSites = `network: acme
topology: tree
nodes:
  hq:
    listen: $LISTEN
    client: $hq
    amqp: $hq_amqp
    max_message_size: 1MiB
    queues:
      orders: {retry_delay: 1ms}
      questions:
      hasty: {ack_timeout: 1s, retries: 3, retry_delay: 1ms}
      small: {max_messages: 1}
  shop:
    parent: hq
    client: $shop
    amqp: $shop_amqp
    queues:
      till:
`

func needsProton(t *testing.T) { rig.Needs(t, "python3-qpid-proton", python, "-c", "import proton") }

// converse runs a program with the AMQP addresses of hq and shop, and returns the lines that it prints. One that starts
// with "! " asks the test to do something, and is answered on its input.
func converse(t *testing.T, dir string, program ...string) (lines []string) {
	hq, shop := gateways(t, amqpSites, "hq", "shop")
	cmd, stderr := clientCommand(t, dir, append(program, hq.address("amqp"), shop.address("amqp"))...)
	in, err := cmd.StdinPipe()
	rig.Must(t, err)
	out, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	for scanner := bufio.NewScanner(out); scanner.Scan(); {
		if request, ok := strings.CutPrefix(scanner.Text(), "! "); ok {
			fmt.Fprintln(in, oblige(hq, shop, request))
		} else {
			lines = append(lines, scanner.Text())
		}
	}
	if err := cmd.Wait(); err != nil || strings.Contains(fmt.Sprint(lines), "FAILED") {
		t.Fatalf("%v\n%s\n%.8000s", err, strings.Join(lines, "\n"), stderr)
	}
	hq.rig().AwaitDepth("orders", 0)
	return lines
}

func oblige(hq, shop door, request string) (answer string) {
	t, node := hq.t, hq.rig()
	switch request {
	case "kill":
		rig.Restart(node, shop.rig())
	case "depth of sys.replies at shop":
		return fmt.Sprint(shop.rig().Depth("sys.replies"))
	case "put a text, bytes, a file and a group":
		rig.Must(t, os.WriteFile(hq.network.Path("big.txt"), []byte(strings.Repeat("x", 3_000_000)), 0o600))
		node.Run("put", "orders", "路", "--header", "amount=150")
		rig.Must(t, nativePut(hq, client.Message{Queue: "orders", Body: []byte{0xff}}))
		node.Run("put", "orders", "--file", "big.txt")
		node.Run("put", "orders", "--group", "one", "two")
	case "request with the command line":
		return strings.Join(shop.rig().Run("request", "questions@hq", "tea", "--wait", "40s").Lines(), " ")
	case "answer with the Go client":
		questions, err := node.Dial().OpenReceiver(rig.Patient(t), "questions", client.ReceiveOptions{Where: "amount = 7"})
		rig.Must(t, err)
		d, err := questions.Receive(rig.Patient(t))
		rig.Must(t, err)
		_, err = d.Reply(rig.Patient(t), client.Message{Body: fmt.Appendf(nil, "%s %s", d.Body, d.Headers["amount"])})
		rig.Must(t, err)
		rig.Must(t, d.Ack(rig.Patient(t)))
	default:
		t.Fatalf("the program asks for %q", request)
	}
	return ""
}

func TestQpidJMSAndSpring(t *testing.T) {
	lib := filepath.Join(clientExamples, "java/target/lib")
	rig.Needs(t, "mvn package in examples/clients/java", "test", "-f", filepath.Join(lib, "postroad-clients-1.jar"))
	rig.Needs(t, "a JDK", "javac", "-version")
	lines := converse(t, "", "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8",
		"-cp", filepath.Join(lib, "*"), "testdata/JmsChecks.java")
	rig.SameLines(t, lines, []string{"héllo from JMS", "héllo from Spring"})
}

func TestQpidProtonThroughAKill(t *testing.T) {
	needsProton(t)
	rig.SameLines(t, converse(t, "", python, "testdata/proton_kill.py"), []string{"héllo 7"})
}

func TestRheaThroughAKill(t *testing.T) {
	needsNodeModules(t)
	script, err := os.ReadFile("testdata/rhea_kill.js")
	rig.Must(t, err)
	rig.SameLines(t, converse(t, clientExamples+"/javascript", "node", "--input-type=module", "-e", string(script)), nil)
}
