// Package network tests channels, routes, clusters and operating procedures on the built binary.
package network

import (
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
