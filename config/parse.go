package config

import "github.com/postroad-mq/postroad/internal/plan"

func parse(string, []byte) (*plan.Network, []Problem) {
	return nil, []Problem{{Cause: "this build cannot parse network files"}}
}
