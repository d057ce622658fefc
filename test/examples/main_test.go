// Package examples runs the tutorial, and the walk-throughs of the README and under examples/.
package examples

import (
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
