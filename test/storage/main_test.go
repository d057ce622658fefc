// Package storage tests on the built binary that a node outlasts faults of its disk.
package storage

import (
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
