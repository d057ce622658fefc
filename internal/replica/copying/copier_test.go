package copying

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/peers"
)

func mustBe[T any](t *testing.T, value T, payload string) {
	t.Helper()
	var read T
	if err := json.Unmarshal([]byte(payload), &read); err != nil || !reflect.DeepEqual(read, value) {
		t.Errorf("%s is received as %+v: %v", payload, read, err)
	}
	if sent, err := json.Marshal(value); string(sent) != payload {
		t.Errorf("%+v is sent as %s: %v", value, sent, err)
	}
}

// Replicas of two releases run side by side during an upgrade.
func TestRequestsAndAnswersKeepVersion1(t *testing.T) {
	mustBe(t, request{11, "bulk", []byte("s\x00\xff"), 9, 4096}, `{"group":"11","unit":"bulk","key":"cwD/","index":9,"offset":4096}`)
	mustBe(t, bodyAnswer{true, 7, true}, `{"has":true,"size":7,"removed":true}`)
	mustBe(t, keysAnswer{"bulk", 9, &member.Cursor{Unit: "bulk", Key: []byte("s")}, true},
		`{"unit":"bulk","index":9,"next":{"unit":"bulk","key":"cw=="},"damaged":true}`)
	mustBe(t, [...]peers.Service{bodyService, shareService, pageService, valueService}, `["body","share","page","value"]`)
}
