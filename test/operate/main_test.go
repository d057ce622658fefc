// Package operate tests what an operator sees of nodes and does to them, at the node and from the managing one.
package operate

import (
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
