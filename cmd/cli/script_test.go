package cli

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"postroad": Main})
}

// twoSites is the network of the scripts that bring none of their own.
const twoSites = `network: acme
topology: tree
nodes:
  hq:
    listen: $LISTEN
    client: $HQ
    queues:
      orders: {retry_delay: 1ms}
      replies:
      small: {max_messages: 2}
      strict: {ordered: true}
      inbox: {inbox: {dir: in, path: "{origin}/{name}"}}
  shop:
    parent: hq
    client: $SHOP
    queues:
      orders: {remote: orders@hq}
      replies:
      outbox: {remote: inbox@hq, outbox: {dir: out, settle: 50ms}}
`

// TestScripts runs testdata/*.txtar. Each script has free addresses in $LISTEN, $HQ, $SHOP and $SPARE, talks to $HQ by
// default, and has these commands:
//
//	network [FILE]       write network.yaml from FILE, or twoSites, with variables filled in; make certificates
//	start NODE...        run nodes, logging to NODE.log, and wait until they are ready
//	signal NAME NODE...  send HUP, or send TERM or KILL and wait for the end
//	exits CODE CMD...    run a command that must end with that exit code
//	await REGEXP CMD...  run a command again and again, until its output matches
func TestScripts(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the scripts need a Unix shell and signals")
	}
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			for _, name := range []string{"LISTEN", "HQ", "SHOP", "SPARE"} {
				env.Setenv(name, rig.Address())
			}
			env.Setenv("POSTROAD_SERVER", env.Getenv("HQ"))
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Values[nodesKey{}] = map[string]*testNode{}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"network": scriptNetwork, "start": scriptStart, "signal": scriptSignal, "exits": scriptExits, "await": scriptAwait,
		},
	})
}

func scriptNetwork(ts *testscript.TestScript, _ bool, args []string) {
	text := twoSites
	if len(args) > 0 {
		text = ts.ReadFile(args[0])
	}
	ts.Check(os.WriteFile(ts.MkAbs("network.yaml"), []byte(os.Expand(text, ts.Getenv)), 0o666))
	ts.Check(ts.Exec("postroad", "cert", "init"))
}

type nodesKey struct{}

type testNode struct {
	process *os.Process
	ended   chan struct{}
	err     error
}

// startNode runs a node in dir, and learns that it is ready the way systemd does.
func startNode(dir, name string) (*testNode, error) {
	socketDir, err := os.MkdirTemp("", "n") // A socket's path must be short.
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(socketDir)
	socket, err := net.ListenPacket("unixgram", socketDir+"/s")
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	log, err := os.OpenFile(dir+"/"+name+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command("postroad", "run", "--node", name)
	cmd.Dir, cmd.Stderr = dir, log
	cmd.Env = append(os.Environ(), "NOTIFY_SOCKET="+socketDir+"/s", "GORACE=atexit_sleep_ms=0")
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	n := &testNode{process: cmd.Process, ended: make(chan struct{})}
	go func() {
		n.err = cmd.Wait()
		socket.Close()
		close(n.ended)
	}()
	state := make([]byte, len("READY=1"))
	err = socket.SetDeadline(time.Now().Add(time.Minute))
	if _, _, readErr := socket.ReadFrom(state); string(state) != "READY=1" {
		n.kill()
		logged, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("%s did not become ready: %w\n%s", name, errors.Join(err, readErr), logged)
	}
	return n, nil
}

func (n *testNode) kill() {
	_ = n.process.Kill() // It may have ended already.
	<-n.ended
}

func scriptStart(ts *testscript.TestScript, _ bool, names []string) {
	for _, name := range names {
		n, err := startNode(ts.MkAbs("."), name)
		ts.Check(err)
		ts.Defer(n.kill)
		ts.Value(nodesKey{}).(map[string]*testNode)[name] = n
	}
}

func scriptSignal(ts *testscript.TestScript, _ bool, args []string) {
	signal := map[string]syscall.Signal{"HUP": syscall.SIGHUP, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL}[args[0]]
	for _, name := range args[1:] {
		n := ts.Value(nodesKey{}).(map[string]*testNode)[name]
		ts.Check(n.process.Signal(signal))
		if signal == syscall.SIGHUP {
			continue
		}
		<-n.ended
		if signal == syscall.SIGTERM && n.err != nil {
			ts.Fatalf("%s ended with %v\n%s", name, n.err, ts.ReadFile(name+".log"))
		}
	}
}

func scriptExits(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(2 * rig.Patience); ; time.Sleep(25 * time.Millisecond) {
		// Not ts.Exec, which would log every try.
		cmd := exec.Command(args[1], args[2:]...)
		cmd.Dir = ts.MkAbs(".")
		cmd.Env = append(os.Environ(), "POSTROAD_SERVER="+ts.Getenv("POSTROAD_SERVER"), "GORACE=atexit_sleep_ms=0")
		out, _ := cmd.CombinedOutput() // Failing is one way of not matching yet.
		if pattern.Match(out) {
			_, err := ts.Stdout().Write(out)
			ts.Check(err)
			return
		} else if time.Now().After(deadline) {
			ts.Fatalf("`%s` never matched; its last output:\n%s", strings.Join(args[1:], " "), out)
		}
	}
}
