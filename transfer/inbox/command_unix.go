//go:build unix

package inbox

import (
	"os/exec"
	"syscall"
)

// start starts cmd, so that the end of its context also kills what it has started. Call release once it has ended.
func start(cmd *exec.Cmd) (release func(), err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	release = endWithNode(cmd)
	if err := cmd.Start(); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
