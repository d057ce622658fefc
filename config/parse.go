package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"gopkg.in/yaml.v3"

	"github.com/postroad-mq/postroad/internal/plan"
)

const (
	maxProblems = 200
	// maxProblemsAtOnePlace keeps a mistake in a role from being reported for each of its nodes.
	maxProblemsAtOnePlace = 3
	// maxValues bounds the file once its roles and aliases are written out.
	maxValues = 2_000_000
)

// parser reads one file. It goes on after a mistake, so as to report them all.
type parser struct {
	top      *yaml.Node
	file     *file
	roles    map[string]*yaml.Node
	problems []Problem
	reported map[*yaml.Node][]string

	key    string // The key being read, for messages.
	values int
	merged map[*yaml.Node][]pair

	// source and refused are keyed by a pointer to a part of the model. They say
	// where its value was written, and whether that value could not be used, so
	// that later checks have a position and do not pile onto an earlier mistake.
	source  map[any]*yaml.Node
	refused map[any]bool
}

func parse(path string, data []byte) (*plan.Network, []Problem) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, []Problem{{Cause: unreadable(err)}}
	}
	text, err := plainText(data)
	if err != nil {
		return nil, []Problem{{1, 1, saveAsUTF8}}
	}
	top, problems := document(text)
	if top == nil {
		return nil, problems
	}
	p := &parser{
		top: top, file: newFile(absolute), key: "the file",
		reported: map[*yaml.Node][]string{}, merged: map[*yaml.Node][]pair{},
		source: map[any]*yaml.Node{}, refused: map[any]bool{},
	}
	network := p.build()
	if len(p.problems) == 0 {
		return network, nil
	}
	sortProblems(p.problems[:min(len(p.problems), maxProblems)])
	return nil, p.problems
}

func sortProblems(problems []Problem) {
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
}

// fail reports a mistake at n.
func (p *parser) fail(n *yaml.Node, format string, args ...any) {
	cause := fmt.Sprintf(format, args...)
	if !p.canReport(n) || slices.Contains(p.reported[n], cause) {
		return
	}
	if len(p.problems) == maxProblems {
		cause = fmt.Sprintf("stopped after %d mistakes; correct them and check again", maxProblems)
	}
	p.reported[n] = append(p.reported[n], cause)
	p.problems = append(p.problems, Problem{n.Line, n.Column, cause})
}

// canReport says whether a mistake at n would still be reported. Checks ask before
// they search many names for a suggestion.
func (p *parser) canReport(n *yaml.Node) bool {
	return len(p.problems) <= maxProblems && len(p.reported[n]) < maxProblemsAtOnePlace
}

// silence ends the reports at n. A role's mistake reads the same for each of its
// nodes, so one search for a suggestion is enough.
func (p *parser) silence(n *yaml.Node) { p.reported[n] = make([]string, maxProblemsAtOnePlace) }

// at returns where the first of these parts that the file sets was written.
func (p *parser) at(parts ...any) *yaml.Node {
	for _, part := range parts {
		if n := p.source[part]; n != nil {
			return n
		}
	}
	return p.top
}

// countValue counts one value against maxValues.
func (p *parser) countValue() bool {
	p.values++
	if p.values == maxValues {
		p.fail(p.top, "the file has over %d values once roles and aliases are written out; make it smaller", maxValues)
	}
	return p.values < maxValues
}

type pair struct{ key, value *yaml.Node }

// pairs returns the entries of a mapping, with merge keys applied. An empty
// value counts as an empty mapping.
func (p *parser) pairs(n *yaml.Node) []pair {
	n = unalias(n)
	if isNull(n) {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		if len(p.reported[n]) == 0 {
			p.fail(n, "%s must hold `key: value` entries, not %s", p.key, describe(n))
		}
		return nil
	}
	if done, ok := p.merged[n]; ok {
		if done == nil {
			p.fail(n, "this mapping is merged into itself; remove the <<")
		}
		return done
	}
	p.merged[n] = nil
	all, first := make([]pair, 0, len(n.Content)/2), map[string]*yaml.Node{}
	var merges []*yaml.Node
	for entry := range slices.Chunk(n.Content, 2) {
		key, value := unalias(entry[0]), entry[1]
		switch {
		case key.Kind != yaml.ScalarNode:
			p.fail(key, "a key must be a name, not %s", describe(key))
		case strings.ContainsRune(key.Value, utf8.RuneError):
			p.fail(key, saveAsUTF8)
		case key.Tag == "!!merge" && unalias(value).Kind == yaml.SequenceNode:
			merges = append(merges, unalias(value).Content...)
		case key.Tag == "!!merge":
			merges = append(merges, value)
		case first[key.Value] != nil:
			p.fail(key, "duplicate key %q, first on line %d; join the two or remove one", key.Value, first[key.Value].Line)
		default:
			first[key.Value] = key
			all = append(all, pair{key, value})
		}
	}
	for _, merge := range merges {
		for _, entry := range p.pairs(merge) {
			if !p.countValue() {
				break
			}
			if first[entry.key.Value] == nil {
				first[entry.key.Value] = entry.key
				all = append(all, entry)
			}
		}
	}
	p.merged[n] = all
	return all
}

// lookup returns the value of one key of a mapping, or nil.
func (p *parser) lookup(n *yaml.Node, key string) *yaml.Node {
	if unalias(n).Kind != yaml.MappingNode {
		return nil
	}
	for _, entry := range p.pairs(n) {
		if entry.key.Value == key {
			return unalias(entry.value)
		}
	}
	return nil
}

// text returns a scalar as it was typed, so that 007 and no stay names.
func (p *parser) text(n *yaml.Node) (string, bool) {
	switch {
	case n.Kind == yaml.MappingNode && len(n.Content) == 2 && isNull(n.Content[1]) && n.Style == yaml.FlowStyle:
		p.fail(n, "%s: YAML reads braces as a mapping; put the value in quotes", p.key)
	case n.Kind != yaml.ScalarNode:
		p.fail(n, "%s must be one value, not %s", p.key, describe(n))
	case isNull(n):
		p.fail(n, "%s has no value; give it one or remove the key", p.key)
	case strings.ContainsRune(n.Value, utf8.RuneError):
		p.fail(n, saveAsUTF8)
	case n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str" && n.Tag != "!!int" && n.Tag != "!!bool":
		p.fail(n, "%s: the YAML tag %q is not supported; write the value itself", p.key, n.Tag)
	case n.Style == 0 && strings.IndexAny(n.Value, "“”‘’") == 0:
		p.fail(n, "%s: %s", p.key, firstLookalike(n.Value))
	default:
		return n.Value, true
	}
	return "", false
}

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// describe says what stands where something else should.
func describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case n.Kind == yaml.MappingNode:
		return "`key: value` entries"
	case firstLookalike(n.Value) != "":
		return fmt.Sprintf("%.40q: %s", n.Value, firstLookalike(n.Value))
	case strings.Contains(n.Value, ":"):
		return fmt.Sprintf("%.40q; put a space after the key's colon", n.Value)
	}
	return fmt.Sprintf("%.40q; a key ends in a colon", n.Value)
}
