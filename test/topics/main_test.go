// Package topics tests publishing and subscribing on the built binary.
package topics

import (
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
