package topiclog

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/postroad-mq/postroad/internal/names"
)

func TestTrieAgreesWithMatchTopic(t *testing.T) {
	path := func(levels ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(levels), 1, 5), func(l []string) string { return strings.Join(l, ".") })
	}
	rapid.Check(t, func(t *rapid.T) {
		var tr trie
		readers := map[string]*position{}
		for _, pattern := range rapid.SliceOfN(path("a", "b", "*", "**"), 1, 40).Draw(t, "toggled") {
			if p := readers[pattern]; p != nil {
				tr.remove(pattern, p)
				delete(readers, pattern)
			} else {
				readers[pattern] = &position{}
				tr.add(pattern, readers[pattern], want{})
			}
			topic, found := path("a", "b", "c").Draw(t, "topic"), map[*position]int{}
			for _, branch := range tr.match(topic) {
				for p := range branch.wants {
					found[p]++
				}
			}
			for pattern, p := range readers {
				if matches := names.MatchTopic(pattern, topic); matches && found[p] != 1 || !matches && found[p] != 0 {
					t.Fatalf("%s was found %d times for %s", pattern, found[p], topic)
				}
			}
		}
		for pattern, p := range readers {
			tr.remove(pattern, p)
		}
		if len(tr.root.children) > 0 {
			t.Fatal("branches outlive their patterns")
		}
	})
}
