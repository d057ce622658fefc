package gateway

import (
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/names"
)

func TestGroupNamesAreValidAndDistinct(t *testing.T) {
	for _, strict := range []bool{false, true} {
		seen := map[string]bool{}
		for _, clientID := range []string{"", "app", "ID:host-1", "ID;host-1", strings.Repeat("路", 100)} {
			group := GroupName(clientID, "all", strict)
			if err := names.CheckConsumer(group, strict); err != nil || seen[group] {
				t.Errorf("%q gives %q: %v", clientID, group, err)
			}
			seen[group] = true
		}
	}
}

func TestWildcardsOfOtherBrokers(t *testing.T) {
	for name, want := range map[string]string{"a/+/c": "a.*.c", "/a/#": "a.**", "a.>": "a.**", "a+.b/": "a+.b"} {
		if got := Pattern(name); got != want {
			t.Errorf("%q means %q, want %q", name, got, want)
		}
	}
}
