//go:build unix

package receive

import "os/exec"

func shellCommand(line string) *exec.Cmd { return exec.Command("/bin/sh", "-c", line) }
