// Package messages tests what happens to messages and files on the built binary.
package messages

import (
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
