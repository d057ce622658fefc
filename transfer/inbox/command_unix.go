//go:build unix

package inbox

import (
	"os/exec"
	"syscall"
)

// cancelWithChildren makes the end of cmd's context also kill what the command has started.
func cancelWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
