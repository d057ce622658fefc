//go:build unix && !linux

package inbox

import "os/exec"

// endWithNode does nothing here: a command outlives a node that is killed.
func endWithNode(*exec.Cmd) (release func()) { return func() {} }
