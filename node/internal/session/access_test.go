package session

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/password"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/router"
)

func TestARefusalNamesTheRightRemedy(t *testing.T) {
	path, hash := filepath.Join(t.TempDir(), "network.yaml"), password.Argon2id("secret")
	text := "network: test\nnodes: {hq: {}}\nusers:\n  app:\n    password_hash: '" + hash + "'\n" +
		"    allow: [{put: a, get: a, pub: a, sub: a, as: 'shop*'}, {pub: a, as: till}]\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	network := plan.Open(file)
	v, id := &router.View{Network: network, Self: network.Node("hq")}, &identity{user: "app", passwordHash: hash}
	queue := plan.Address{Queue: "a", Node: "hq"}
	for want, err := range map[string]error{
		"put a@hq; name a producer group that matches shop* (--producer)":           id.mayUseQueue(v, plan.Put, queue, ""),
		"pub a as x; name a producer group that matches shop* or till (--producer)": id.mayUseTopic(v, plan.Pub, "a", "x"),
		"sub a; name a consumer group that matches shop* (--consumer)":              id.mayUseTopic(v, plan.Sub, "a", ""),
		"get a@hq; remove `as`":      id.mayUseQueue(v, plan.Get, queue, ""),
		"pub b as till; add a grant": id.mayUseTopic(v, plan.Pub, "b", "till"),
	} {
		if !errors.Is(err, fault.Denied) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := id.mayUseTopic(v, plan.Pub, "a", "till"); err != nil {
		t.Error(err)
	}
}
