// Package compat tests that data, clients and neighbours of earlier releases still work.
package compat

import (
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
