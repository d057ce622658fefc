package cli

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
)

// offline runs a command that needs no node, checks its exit code and that it
// says each of words, and returns its standard output.
func offline(t *testing.T, line string, code int, words ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	tty := &terminal.Terminal{Stdin: strings.NewReader(""), Stdout: &stdout, Stderr: &stderr}
	got := execute(t.Context(), tty, strings.Fields(line))
	said := stdout.String() + stderr.String()
	if got != code || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(said, word) }) {
		t.Fatalf("postroad %s: exit %d, want %d and %q\n%s", line, got, code, words, said)
	}
	return stdout.String()
}

func inEmptyFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("POSTROAD_CONFIG", "")
}

func writeNetworkFile(t *testing.T, text string) {
	if err := os.WriteFile("network.yaml", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestInitWritesFilesThatCheck(t *testing.T) {
	inEmptyFolder(t)
	for _, topology := range []string{"tree", "star", "mesh", "custom"} {
		offline(t, "init --name 网络 --topology "+topology+" -c sub/"+topology, exit.Done, "postroad up")
		offline(t, "config check -c sub/"+topology, exit.Done, "ok: network 网络 ("+topology+") has 3 nodes", "shop -> ")
	}
	offline(t, "init -c sub/tree", exit.Failed, "already exists")
	offline(t, "init --topology ring", exit.Usage, "tree, star")
	offline(t, "config check", exit.Usage, "network.yaml: no such network file")

	offline(t, "config graph -c sub/custom", exit.Done, `"shop" -> "hq" [style=dashed, label="cost 5"];`)
	offline(t, "config graph -c sub/mesh --format mermaid", exit.Done, `n1["hq"]`, "n1 <--> n2")
	offline(t, "config check -c sub/tree --json", exit.Done, `{"from":"shop","to":"hq","cost":2,"path":["shop","region","hq"]}`)
	if !json.Valid([]byte(offline(t, "config schema", exit.Done, "max_stripes"))) {
		t.Error("the schema is not JSON")
	}
	writeNetworkFile(t, "network: n\nnodes:\n  a: {clinet: 1, rate: 5}\n")
	offline(t, "config check", exit.Usage, "network.yaml:3:7: unknown key", "\nnetwork.yaml:3:24: rate")
}

func TestCheckSumsUpALargeNetwork(t *testing.T) {
	inEmptyFolder(t)
	text := "network: n\ntopology: tree\nnodes:\n  n0: {listen: 1}\n"
	for i := 1; i < 100; i++ {
		text += fmt.Sprintf("  n%d: {listen: 1, parent: n%d}\n", i, i-1)
	}
	writeNetworkFile(t, text)
	offline(t, "config check", exit.Done, "100 nodes, 99 channels", "and 39 more", "is 99 hops from")
	offline(t, "config check --node n98", exit.Done, "n98 -> n99")
	offline(t, "config check --node n100", exit.Usage, "did you mean")
}

func TestCertificateCommands(t *testing.T) {
	inEmptyFolder(t)
	text := offline(t, "init -c -", exit.Done)
	writeNetworkFile(t, text)
	offline(t, "cert ls", exit.Done, "missing")
	offline(t, "cert renew", exit.Failed, "cert init")
	offline(t, "cert init --valid-for 2d", exit.Done, "ca.crt", "shop.crt")
	offline(t, "cert init --json", exit.Done, "[]", "exists already")
	offline(t, "cert ls", exit.Done, "expiring", "cert renew hq")
	offline(t, "cert renew shpo", exit.Usage, `"shop"?`)
	offline(t, "cert renew", exit.Done, "hq.crt", "reload")
	if list := offline(t, "cert ls --json", exit.Done); strings.Count(list, `"state":"valid"`) != 4 {
		t.Errorf("after renewing: %s", list)
	}

	old, err := os.ReadFile("pki/shop.crt")
	if err != nil {
		t.Fatal(err)
	}
	writeNetworkFile(t, text+offline(t, "cert replace shop", exit.Done, "revoked: ["))
	offline(t, "config bundle --node shop", exit.Done)
	if err := os.WriteFile("pki/shop.crt", old, 0o600); err != nil {
		t.Fatal(err)
	}
	offline(t, "cert ls", exit.Done, "is revoked")
	offline(t, "cert renew", exit.Done, "Skipping shop")
}

func TestBundleHoldsOneSiteAndNoOtherKey(t *testing.T) {
	inEmptyFolder(t)
	offline(t, "init", exit.Done)
	offline(t, "config bundle", exit.Usage, "--node")
	offline(t, "config bundle --node shop", exit.Usage, "cert init")
	offline(t, "cert init", exit.Done)
	offline(t, "config bundle --node shop", exit.Done, "shop.tar.gz")
	offline(t, "config bundle --node shop", exit.Failed, "already exists")
	checked := offline(t, "config check --json", exit.Done)
	zipped, err := gzip.NewReader(strings.NewReader(offline(t, "config bundle --node shop -o -", exit.Done)))
	if err != nil {
		t.Fatal(err)
	}

	inEmptyFolder(t)
	var files []string
	archive := tar.NewReader(zipped)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		data, err := io.ReadAll(archive)
		if err == nil {
			err = errors.Join(os.MkdirAll(filepath.Dir(header.Name), 0o700), os.WriteFile(header.Name, data, 0o600))
		}
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, fmt.Sprintf("%s %o", header.Name, header.Mode))
	}
	if want := []string{"network.yaml 644", "pki/ca.crt 644", "pki/shop.crt 644", "pki/shop.key 600"}; !slices.Equal(files, want) {
		t.Errorf("the bundle holds %q, want %q", files, want)
	}
	offline(t, "config check --json", exit.Done, checked) // The same digest as at head office.
	offline(t, "cert ls --json", exit.Done, `"name":"shop","state":"valid"`)
}
