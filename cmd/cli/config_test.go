package cli

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

// offline runs a command that needs no node, checks its exit code and that it
// says each of words, and returns its standard output.
func offline(t *testing.T, line string, code int, words ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	a := &app{stdin: strings.NewReader(""), stdout: &stdout, stderr: &stderr}
	got := a.execute(t.Context(), strings.Fields(line))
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
	for topology := range starterFiles {
		offline(t, "init --name 网络 --topology "+topology+" -c sub/"+topology, exitDone, "postroad up")
		offline(t, "config check -c sub/"+topology, exitDone, "ok: network 网络 ("+topology+") has 3 nodes", "shop -> ")
	}
	offline(t, "init -c sub/tree", exitFailed, "already exists")
	offline(t, "init --topology ring", exitUsage, "tree, star")
	offline(t, "config check", exitUsage, "network.yaml: no such network file")

	offline(t, "config graph -c sub/custom", exitDone, `"shop" -> "hq" [style=dashed, label="cost 5"];`)
	offline(t, "config graph -c sub/mesh --format mermaid", exitDone, `n1["hq"]`, "n1 <--> n2")
	offline(t, "config check -c sub/tree --json", exitDone, `{"from":"shop","to":"hq","cost":2,"path":["shop","region","hq"]}`)
	if !json.Valid([]byte(offline(t, "config schema", exitDone, "max_stripes"))) {
		t.Error("the schema is not JSON")
	}
	writeNetworkFile(t, "network: n\nnodes:\n  a: {clinet: 1, rate: 5}\n")
	offline(t, "config check", exitUsage, "network.yaml:3:7: unknown key", "\nnetwork.yaml:3:24: rate")
}

func TestCheckSumsUpALargeNetwork(t *testing.T) {
	inEmptyFolder(t)
	text := "network: n\ntopology: tree\nnodes:\n  n0: {listen: 1}\n"
	for i := 1; i < 100; i++ {
		text += fmt.Sprintf("  n%d: {listen: 1, parent: n%d}\n", i, i-1)
	}
	writeNetworkFile(t, text)
	offline(t, "config check", exitDone, "100 nodes, 99 channels", "and 39 more", "is 99 hops from")
	offline(t, "config check --node n98", exitDone, "n98 -> n99")
	offline(t, "config check --node n100", exitUsage, "did you mean")
}

func TestCertificateCommands(t *testing.T) {
	inEmptyFolder(t)
	text := offline(t, "init -c -", exitDone)
	writeNetworkFile(t, text)
	offline(t, "cert ls", exitDone, "missing")
	offline(t, "cert renew", exitFailed, "cert init")
	offline(t, "cert init --valid-for 2d", exitDone, "ca.crt", "shop.crt")
	offline(t, "cert init --json", exitDone, "[]", "exists already")
	offline(t, "cert ls", exitDone, "expiring", "cert renew hq")
	offline(t, "cert renew shpo", exitUsage, `"shop"?`)
	offline(t, "cert renew", exitDone, "hq.crt", "reload")
	if list := offline(t, "cert ls --json", exitDone); strings.Count(list, `"state":"valid"`) != 4 {
		t.Errorf("after renewing: %s", list)
	}

	old, err := os.ReadFile("pki/shop.crt")
	if err != nil {
		t.Fatal(err)
	}
	writeNetworkFile(t, text+offline(t, "cert replace shop", exitDone, "revoked: ["))
	offline(t, "config bundle --node shop", exitDone)
	if err := os.WriteFile("pki/shop.crt", old, 0o600); err != nil {
		t.Fatal(err)
	}
	offline(t, "cert ls", exitDone, "is revoked")
	offline(t, "cert renew", exitDone, "Skipping shop")
}

func TestBundleHoldsOneSiteAndNoOtherKey(t *testing.T) {
	inEmptyFolder(t)
	offline(t, "init", exitDone)
	offline(t, "config bundle", exitUsage, "--node")
	offline(t, "config bundle --node shop", exitUsage, "cert init")
	offline(t, "cert init", exitDone)
	offline(t, "config bundle --node shop", exitDone, "shop.tar.gz")
	offline(t, "config bundle --node shop", exitFailed, "already exists")
	checked := offline(t, "config check --json", exitDone)
	zipped, err := gzip.NewReader(strings.NewReader(offline(t, "config bundle --node shop -o -", exitDone)))
	if err != nil {
		t.Fatal(err)
	}

	inEmptyFolder(t)
	var files []string
	archive := tar.NewReader(zipped)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		data, err := io.ReadAll(archive)
		if err == nil {
			err = createFile(header.Name, data, 0o600, "")
		}
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, fmt.Sprintf("%s %o", header.Name, header.Mode))
	}
	if want := []string{"network.yaml 644", "pki/ca.crt 644", "pki/shop.crt 644", "pki/shop.key 600"}; !slices.Equal(files, want) {
		t.Errorf("the bundle holds %q, want %q", files, want)
	}
	offline(t, "config check --json", exitDone, checked) // The same digest as at head office.
	offline(t, "cert ls --json", exitDone, `"name":"shop","state":"valid"`)
}
