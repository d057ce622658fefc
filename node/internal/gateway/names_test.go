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
