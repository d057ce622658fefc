package topiclog

import (
	"strings"

	"github.com/postroad-mq/postroad/queue"
)

// A trie finds the readers of a topic in a time that does not depend on how many other patterns there are.
type trie struct {
	root branch
	step uint64 // stamps the branches that the current level has reached

	// The last answer, since publications often come in runs on one topic.
	topic        string
	found, spare []*branch
}

// A branch is one level of some patterns.
type branch struct {
	parent    *branch
	level     string
	children  map[string]*branch
	one, many *branch // the children * and **
	wants     map[*position]want
	step      uint64
}

// A want is one reader's use of one pattern.
type want struct {
	since *queue.Cursor // the log's tail when the pattern was added; nil if it was before this start
	join  *Join
}

func (t *trie) add(pattern string, p *position, w want) {
	at := &t.root
	for level := range strings.SplitSeq(pattern, ".") {
		next := at.children[level]
		if next == nil {
			next = &branch{parent: at, level: level}
			if at.children == nil {
				at.children = map[string]*branch{}
			}
			at.children[level] = next
			at.one, at.many = at.children["*"], at.children["**"]
		}
		at = next
	}
	if at.wants == nil {
		at.wants = map[*position]want{}
	}
	at.wants[p], t.topic = w, ""
}

func (t *trie) remove(pattern string, p *position) {
	at := &t.root
	for level := range strings.SplitSeq(pattern, ".") {
		at = at.children[level]
		if at == nil {
			return
		}
	}
	delete(at.wants, p)
	for t.topic = ""; at.parent != nil && len(at.wants)+len(at.children) == 0; {
		level := at.level
		at = at.parent
		delete(at.children, level)
		at.one, at.many = at.children["*"], at.children["**"]
	}
}

// match returns the branches at which a pattern that matches topic may end. The result is valid until the next call
// with another topic. All ways through the wildcards are walked together, so no pattern makes it backtrack.
func (t *trie) match(topic string) []*branch {
	if topic == t.topic {
		return t.found
	}
	t.step++
	reached, next := t.reach(t.found[:0], &t.root), t.spare
	for level := range strings.SplitSeq(topic, ".") {
		t.step++
		next = next[:0]
		for _, at := range reached {
			if at.level == "**" {
				next = t.reach(next, at)
			}
			next = t.reach(t.reach(next, at.children[level]), at.one)
		}
		reached, next = next, reached
	}
	t.topic, t.found, t.spare = topic, reached, next
	return reached
}

// reach adds a branch, and those that follow it by a ** that takes no level.
func (t *trie) reach(reached []*branch, at *branch) []*branch {
	for ; at != nil && at.step != t.step; at = at.many {
		at.step = t.step
		reached = append(reached, at)
	}
	return reached
}
