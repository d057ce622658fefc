package config

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the JSON Schema and the expected mistakes")

// golden holds got against a file, or rewrites the file under -update.
func golden(t *testing.T, path string, got []byte) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, bytes.ReplaceAll(want, []byte("\r\n"), []byte("\n"))) {
		t.Errorf("%s differs; run `go test ./config -update` and read the diff", path)
	}
}

func TestPublishedSchemaIsCurrent(t *testing.T) {
	definitions := map[string]schema{}
	s := fileShape.schema.withReferences(definitions)
	s.Definitions = definitions
	s.Dialect, s.Description = "http://json-schema.org/draft-07/schema#", "A Postroad network file."
	data, err := json.MarshalIndent(s, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	golden(t, "../cmd/cli/internal/setup/network.schema.json", append(data, '\n'))
}

// withReferences returns a copy of s whose nested objects lie in definitions.
func (s schema) withReferences(definitions map[string]schema) schema {
	refer := func(inner schema) schema {
		inner = inner.withReferences(definitions)
		if inner.Title == "" {
			return inner
		}
		name := strings.NewReplacer("'s ", "_", " ", "_").Replace(regexp.MustCompile(`^(an?|the) `).ReplaceAllString(inner.Title, ""))
		reference := schema{Ref: "#/definitions/" + name, Description: inner.Description}
		inner.Description = ""
		definitions[name] = inner
		return reference
	}
	s.Properties, s.Patterns, s.AnyOf = maps.Clone(s.Properties), maps.Clone(s.Patterns), slices.Clone(s.AnyOf)
	for _, group := range []map[string]schema{s.Properties, s.Patterns} {
		for name, inner := range group {
			group[name] = refer(inner)
		}
	}
	for i, inner := range s.AnyOf {
		s.AnyOf[i] = refer(inner)
	}
	if s.Items != nil {
		s.Items = new(refer(*s.Items))
	}
	return s
}

func (s schema) keys(into map[string]bool) {
	for name, property := range s.Properties {
		into[name] = true
		property.keys(into)
	}
	for _, value := range s.Patterns {
		value.keys(into)
	}
	for _, option := range s.AnyOf {
		option.keys(into)
	}
}

func TestSampleAndManualHaveEveryKey(t *testing.T) {
	keys := map[string]bool{}
	fileShape.schema.keys(keys)
	for path, form := range map[string]string{"../examples/network.yaml": "KEY:", "../docs/reference/configuration.md": "KEY`"} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for key := range keys {
			if !strings.Contains(string(text), strings.Replace(form, "KEY", key, 1)) {
				t.Errorf("%s does not show the key %s", path, key)
			}
		}
	}
}
