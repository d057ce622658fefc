package config

import (
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/postroad-mq/postroad/internal/names"
)

// A shape reads one kind of YAML value into a V, and describes it for editors.
// Reading a mapping changes only the keys that it holds, which is how defaults,
// a role and a node's own keys are laid over each other.
type shape[V any] struct {
	schema schema
	read   func(p *parser, n *yaml.Node, into *V)
}

// schema is the part of JSON Schema that shapes need.
type schema struct {
	Dialect     string            `json:"$schema,omitempty"`
	Ref         string            `json:"$ref,omitempty"`
	Title       string            `json:"title,omitempty"`
	Description string            `json:"description,omitempty"`
	Type        []string          `json:"type,omitempty"`
	Examples    []string          `json:"examples,omitempty"`
	Minimum     *int64            `json:"minimum,omitempty"`
	Maximum     *int64            `json:"maximum,omitempty"`
	Required    []string          `json:"required,omitempty"`
	Properties  map[string]schema `json:"properties,omitempty"`
	Patterns    map[string]schema `json:"patternProperties,omitempty"`
	Open        *bool             `json:"additionalProperties,omitempty"`
	Items       *schema           `json:"items,omitempty"`
	AnyOf       []schema          `json:"anyOf,omitempty"`
	Definitions map[string]schema `json:"definitions,omitempty"`
}

func (s shape[V]) apply(p *parser, n *yaml.Node, into *V) {
	if n != nil && p.countValue() {
		p.source[into] = n
		s.read(p, unalias(n), into)
	}
}

// scalar makes a shape from a function that parses text.
func scalar[V any](s schema, parse func(text string) (V, error)) shape[V] {
	return shape[V]{s, func(p *parser, n *yaml.Node, into *V) {
		if text, ok := p.text(n); ok {
			value, err := parse(text)
			if err == nil {
				*into = value
				return
			}
			if cause := firstLookalike(text); cause != "" {
				p.fail(n, "%s: %s", p.key, cause)
			} else {
				p.fail(n, "%s: %s", p.key, strings.TrimPrefix(err.Error(), p.key+" "))
			}
		}
		p.refused[into] = true
	}}
}

// A field is one key of a mapping that is read into a T.
type field[T any] struct {
	name     string
	required bool
	schema   schema
	read     func(p *parser, n *yaml.Node, into *T)
}

func key[T, V any](name, doc string, s shape[V], part func(*T) *V) field[T] {
	s.schema.Description = doc
	return field[T]{name: name, schema: s.schema, read: func(p *parser, n *yaml.Node, into *T) {
		s.apply(p, n, part(into))
	}}
}

func required[T any](f field[T]) field[T] {
	f.required = true
	return f
}

func itself[T any](t *T) *T { return t }

// object is a mapping with fixed keys. what names it in messages: "a queue".
func object[T any](what string, fields ...field[T]) shape[T] {
	s := schema{Title: what, Type: []string{"object", "null"}, Properties: map[string]schema{}, Open: new(false)}
	var keys []string
	for _, f := range fields {
		keys, s.Properties[f.name] = append(keys, f.name), f.schema
		if f.required {
			s.Required = append(s.Required, f.name)
		}
	}
	return shape[T]{s, func(p *parser, n *yaml.Node, into *T) {
		missing, outer := slices.Clone(s.Required), p.key
		for _, entry := range p.pairs(n) {
			name := entry.key.Value
			if !slices.Contains(keys, name) {
				// Reading on with the likely key avoids complaints that only follow from this one.
				name = p.unknownKey(entry.key, what, keys)
				if name == "" || p.lookup(n, name) != nil {
					p.refused[into] = true
					continue
				}
			}
			p.key = name
			fields[slices.Index(keys, name)].read(p, entry.value, into)
			missing = slices.DeleteFunc(missing, func(key string) bool { return key == name })
		}
		p.key = outer
		if n.Kind != yaml.MappingNode && !isNull(n) {
			p.refused[into] = true
		} else if len(missing) > 0 {
			p.refused[into] = true
			p.fail(n, "%s needs `%s`", what, strings.Join(missing, "` and `"))
		}
	}}
}

// unknownKey reports n and returns the key that was likely meant, or "".
func (p *parser) unknownKey(n *yaml.Node, what string, keys []string) string {
	if cause := firstLookalike(n.Value); cause != "" {
		p.fail(n, "unknown key %.40q: %s", n.Value, cause)
		return ""
	}
	if key, _, glued := strings.Cut(n.Value, ":"); glued && slices.Contains(keys, key) {
		p.fail(n, "put a space after %q", key+":")
		return ""
	}
	nearest := names.Nearest(n.Value, keys)
	if nearest == "" {
		p.fail(n, "unknown key %.40q in %s, whose keys are %s", n.Value, what, strings.Join(keys, ", "))
	} else {
		p.fail(n, "unknown key %.40q in %s; did you mean %q?", n.Value, what, nearest)
	}
	return nearest
}

// listOf is a list, which replaces any that an earlier layer gave. One item may
// stand without the brackets.
func listOf[V any](item shape[V]) shape[[]V] {
	s := schema{AnyOf: []schema{{Type: []string{"array", "null"}, Items: &item.schema}, item.schema}}
	return shape[[]V]{s, func(p *parser, n *yaml.Node, into *[]V) {
		items := n.Content
		if n.Kind != yaml.SequenceNode && !isNull(n) {
			items = []*yaml.Node{n}
		}
		*into = nil
		if len(items) == 0 || !p.countValue() {
			return
		}
		*into = make([]V, len(items))
		for i, n := range items {
			item.apply(p, n, &(*into)[i])
		}
	}}
}

// named is a mapping from the user's own names to values that read handles.
func named[T any](value schema, check func(string) error, read func(p *parser, name, value *yaml.Node, into *T)) shape[T] {
	s := schema{Type: []string{"object", "null"}, Patterns: map[string]schema{".": value}}
	return shape[T]{s, func(p *parser, n *yaml.Node, into *T) {
		outer := p.key
		for _, entry := range p.pairs(n) {
			if !p.countValue() {
				break
			}
			if err := check(entry.key.Value); err != nil {
				if cause := firstLookalike(entry.key.Value); cause != "" {
					p.fail(entry.key, "%.40q: %s", entry.key.Value, cause)
					continue
				}
				p.fail(entry.key, "%v", err)
			}
			p.key = entry.key.Value
			read(p, entry.key, entry.value, into)
		}
		p.key = outer
	}}
}

// either reads a scalar with short and anything else with long.
func either[V any](short, long shape[V]) shape[V] {
	return shape[V]{schema{AnyOf: []schema{short.schema, long.schema}}, func(p *parser, n *yaml.Node, into *V) {
		if n.Kind == yaml.ScalarNode {
			short.read(p, n, into)
		} else {
			long.read(p, n, into)
		}
	}}
}

// startingFrom gives a value its defaults before s reads it.
func startingFrom[V any](start func(*V), s shape[V]) shape[V] {
	return shape[V]{s.schema, func(p *parser, n *yaml.Node, into *V) {
		start(into)
		s.read(p, n, into)
	}}
}

// pointerTo reads into what a pointer points at, making that first if need be.
func pointerTo[V any](fresh func() *V, s shape[V]) shape[*V] {
	return shape[*V]{s.schema, func(p *parser, n *yaml.Node, into **V) {
		if *into == nil {
			*into = fresh()
		}
		s.apply(p, n, *into)
	}}
}

// later keeps a value unread, for when what it builds on is known.
func later(s schema) shape[*yaml.Node] {
	return shape[*yaml.Node]{s, func(_ *parser, n *yaml.Node, into **yaml.Node) { *into = n }}
}

// shortFor reads one value into the main part of a T.
func shortFor[T, V any](s shape[V], part func(*T) *V) shape[T] {
	return shape[T]{s.schema, func(p *parser, n *yaml.Node, into *T) { s.apply(p, n, part(into)) }}
}

// neverBlank refuses a list left without a value, where that could mean all or none.
func neverBlank[V any](list shape[[]V]) shape[[]V] {
	return shape[[]V]{list.schema, func(p *parser, n *yaml.Node, into *[]V) {
		if isNull(n) {
			p.fail(n, `%s has no value; write ["*"] for all, or [] for none`, p.key)
		}
		list.read(p, n, into)
	}}
}
