package main

import (
	"bytes"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// The test binary is the program too, so that the test can run nodes and commands.
func TestMain(m *testing.M) {
	if os.Getenv("PLUGIN_EXAMPLE_RUN") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func command(args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), "PLUGIN_EXAMPLE_RUN=1")
	return cmd
}

func run(t *testing.T, input string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := command(args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v: %s", args, err, &stderr)
	}
	return string(out)
}

func TestMessagesCrossWithBothPlugins(t *testing.T) {
	text, err := os.ReadFile("network.yaml")
	if err != nil {
		t.Fatal(err)
	}
	address := map[string]string{}
	var held []net.Listener
	for _, port := range []string{"7400", "7401", "7411"} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		address[port], held = l.Addr().String(), append(held, l)
		text = bytes.Replace(text, []byte("127.0.0.1:"+port+"\n"), []byte(address[port]+"\n"), 1)
	}
	file := filepath.Join(t.TempDir(), "network.yaml")
	if err := os.WriteFile(file, text, 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, "", "cert", "init", "-c", file)
	for _, l := range held {
		l.Close()
	}
	for node, client := range map[string]string{"hq": address["7401"], "shop": address["7411"]} {
		cmd := command("run", "-c", file, "--node", node)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		})
		for deadline := time.Now().Add(30 * time.Second); command("status", "-s", client).Run() != nil; time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s does not start", node)
			}
		}
	}

	body := strings.Repeat("a line that shrinks well; ", 40_000)
	run(t, body, "put", "-s", address["7411"], "orders@hq")
	if got := run(t, "", "get", "-s", address["7401"], "--wait", "30s", "orders"); got != body+"\n" {
		t.Errorf("%d bytes arrived, of %d", len(got)-1, len(body))
	}
	var channels []struct {
		Sent int `json:"sent_bytes"`
	}
	rows := run(t, "", "channel", "ls", "--json", "-s", address["7411"])
	if err := json.Unmarshal([]byte(rows), &channels); err != nil || len(channels) != 1 || channels[0].Sent > len(body)/10 {
		t.Errorf("the body was not compressed: %s (%v)", rows, err)
	}
}

func TestLZ4RefusesAnotherLength(t *testing.T) {
	block := bytes.Repeat([]byte("abc"), 1000)
	small, err := lz4Codec{}.Compress(nil, block)
	if err != nil {
		t.Fatal(err)
	}
	for _, size := range []int{len(block) - 1, len(block), len(block) + 1} {
		if err := (lz4Codec{}).Decompress(make([]byte, size), small); (err == nil) != (size == len(block)) {
			t.Errorf("into %d bytes: %v", size, err)
		}
	}
}
