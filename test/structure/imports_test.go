package structure

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

const module = "github.com/postroad-mq/postroad/"

// layers is the table of docs/architecture.md. A package may import only from its own row and those below.
var layers = []string{"cmd", "node", "client", "psbroker", "channel", "transfer", "queue", "config", "plugins", "internal"}

// nodeLayers is that page's table of node/internal, with each row's packages.
var nodeLayers = [][]string{
	{"gateway", "console", "metrics", "accept", "front"},
	{"operate", "remote", "logs", "rollout", "track", "expect"},
	{"session", "sitetest"},
	{"custodian", "resets", "trail"},
	{"router"},
	{"cluster", "linkstate"},
	{"events", "units"},
}

// onlyIn names the one place where a library may be used.
var onlyIn = map[string]string{
	"github.com/dgraph-io/badger": "internal/kv",
	"github.com/quic-go/quic-go":  "channel/internal/link",
	"gopkg.in/yaml.v3":            "config",
}

func goList(t *testing.T, format string, args ...string) []string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list", "-f", format}, args...)...)
	cmd.Dir = "../.."
	out, err := cmd.Output()
	rig.Must(t, err)
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func layer(path string) int {
	top, _, _ := strings.Cut(strings.TrimPrefix(path, module), "/")
	return slices.Index(layers, top)
}

func TestImportsPointDown(t *testing.T) {
	t.Parallel()
	for _, line := range goList(t, `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		words := strings.Fields(line)
		from := words[0]
		if layer(from) < 0 {
			continue // examples and tests
		}
		for _, to := range words[1:] {
			if strings.HasPrefix(to, module) && layer(to) < layer(from) {
				t.Errorf("%s imports %s, which lies above it", from, to)
			}
			for library, home := range onlyIn {
				if strings.HasPrefix(to, library) && from != module+home {
					t.Errorf("%s imports %s, which belongs to %s", from, to, home)
				}
			}
		}
	}
	for _, dependency := range goList(t, `{{join .Deps "\n"}}`, "./client") {
		for library := range onlyIn {
			if strings.HasPrefix(dependency, library) {
				t.Errorf("applications that use the client would need %s", dependency)
			}
		}
	}
}

// nodeLayer returns the row of a package under node/internal, or -1.
func nodeLayer(path string) int {
	name, _, _ := strings.Cut(strings.TrimPrefix(path, module+"node/internal/"), "/")
	return slices.IndexFunc(nodeLayers, func(row []string) bool { return slices.Contains(row, name) })
}

func TestTheNodesPartsImportDownwards(t *testing.T) {
	t.Parallel()
	for _, line := range goList(t, `{{.ImportPath}} {{join .Imports " "}}`, "./node/internal/...") {
		words := strings.Fields(line)
		from := words[0]
		if nodeLayer(from) < 0 {
			t.Errorf("%s has no row in nodeLayers; add it there and in docs/architecture.md", from)
		}
		for _, to := range words[1:] {
			if row := nodeLayer(to); row >= 0 && row < nodeLayer(from) {
				t.Errorf("%s imports %s, which lies above it", from, to)
			}
		}
	}
}

func TestOnlyTheStoreJoinsItsParts(t *testing.T) {
	t.Parallel()
	for _, line := range goList(t, `{{.ImportPath}} {{join .Imports " "}}`, "./internal/commitlog", "./internal/kv", "./internal/spool") {
		words := strings.Fields(line)
		for _, part := range []string{"store", "commitlog", "kv"} {
			if slices.Contains(words[1:], module+"internal/"+part) {
				t.Errorf("%s imports %s; only the store joins those", words[0], part)
			}
		}
	}
}
