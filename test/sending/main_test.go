// Package sending tests, on the built binary, how little a channel sends: byte counts, metered lines, deltas and
// streaming relays.
package sending

import (
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
