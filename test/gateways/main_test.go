// Package gateways tests each protocol for applications on the built binary, with real clients.
package gateways

import (
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
