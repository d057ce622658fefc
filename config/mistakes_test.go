package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

func mistakeFiles(t testing.TB) *txtar.Archive {
	archive, err := txtar.ParseFile("testdata/mistakes.txtar")
	if err != nil {
		t.Fatal(err)
	}
	return archive
}

func report(text string) string {
	_, problems := parse("f", []byte(text))
	return (&Error{File: "f", Problems: problems}).Error()
}

func TestMistakes(t *testing.T) {
	archive := mistakeFiles(t)
	for files := range slices.Chunk(archive.Files, 2) {
		got := report(string(files[0].Data)) + "\n"
		if got == "\n" || got != string(files[1].Data) && !*update {
			t.Errorf("%s reports:\n%swant:\n%s", files[0].Name, got, files[1].Data)
		}
		files[1].Data = []byte(got)
	}
	golden(t, "testdata/mistakes.txtar", txtar.Format(archive))
}

func TestFilesThatAreNotText(t *testing.T) {
	for text, want := range map[string]string{
		"network: n\nnodes:\n  \xd7\xdc\xb2\xbf:\n":      "f:3:3: " + saveAsUTF8,
		"network: n\ndata: caf\xe9\nnodes: {a: }\n":      "f:2:7: " + saveAsUTF8,
		"network: n\nnodes: {a: }\ndata: a\x00\x00\x00b": "f:3:8: the control character U+0000",
	} {
		if got := report(text); !strings.HasPrefix(got, want) {
			t.Errorf("%q reports %q, want %q", text, got, want)
		}
	}
}

func TestUnreadableFiles(t *testing.T) {
	dir := t.TempDir()
	huge := filepath.Join(dir, "huge.yaml")
	if err := os.WriteFile(huge, make([]byte, maxFileBytes+1), 0o600); err != nil {
		t.Fatal(err)
	}
	absent := filepath.Join(dir, "absent.yaml")
	for path, want := range map[string]string{absent: "postroad init", dir: "cannot read", huge: "larger than 16 MiB"} {
		_, err := Load(path)
		if _, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(err.Error(), path+": ") || !strings.Contains(err.Error(), want) {
			t.Errorf("Load(%s) = %v, want an *Error with %q", path, err, want)
		}
		if errors.Is(err, fs.ErrNotExist) != (path == absent) {
			t.Errorf("Load(%s) = %v: wrong about fs.ErrNotExist", path, err)
		}
	}
}

func repeat(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	for want, text := range map[string]string{
		"a mesh may have 256 nodes":  "network: n\ntopology: mesh\nnodes:\n" + repeat(maxMeshNodes+1, "  n%d: {listen: 1}\n"),
		"a network may have 20000":   "network: n\nnodes:\n" + repeat(maxNodes+1, "  n%d:\n"),
		"stopped after 200 mistakes": "network: n\ntopology: tree\nnodes:\n" + repeat(1000, "  n%[1]d: {parent: m%[1]d}\n"),
		"and may have 1000":          "network: n\nnodes: {a: }\ntopics:\n" + repeat(maxTopicEntries+1, "  - match: t%d\n"),
		"over 2000000 values": "network: n\nroles: {r: {queues: {q: {accept_from: [" + repeat(2000, "n%d,") + "]}}}}\nnodes:\n" +
			repeat(2000, "  n%d: {role: r}\n"),
	} {
		if got := report(text); !strings.Contains(got, want) || strings.Count(got, "\n") > maxProblems {
			t.Errorf("want %q, got %.300q", want, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f))
	for files := range slices.Chunk(mistakeFiles(f).Files, 2) {
		f.Add(string(files[0].Data))
	}
	f.Fuzz(func(t *testing.T, text string) {
		network, problems := parse("f", []byte(text))
		if (network == nil) == (len(problems) == 0) {
			t.Fatalf("got a network (%t) and %d problems", network != nil, len(problems))
		}
		for _, p := range problems {
			if p.Line < 1 || p.Column < 1 || p.Cause == "" {
				t.Errorf("problem without a position or a cause: %+v", p)
			}
		}
		if network == nil {
			return
		}
		for _, c := range network.Channels {
			if len(c.Lines) == 0 || network.Node(c.To).Listen == "" {
				t.Errorf("no one can dial %+v", c)
			}
		}
		for _, node := range network.Nodes {
			for _, q := range node.Queues {
				if d, err := network.Resolve(node.Name, q.Name); err != nil || network.Unit(d.Unit) == nil {
					t.Errorf("%s@%s leads to %+v, %v", q.Name, node.Name, d, err)
				}
			}
		}
	})
}
