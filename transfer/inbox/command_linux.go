package inbox

import (
	"os/exec"
	"runtime"
	"syscall"
)

// endWithNode has the system kill cmd if the node is killed, so that it does not run beside its repeat. Linux ties that
// to the thread that starts cmd, so the caller keeps its thread until it calls release.
func endWithNode(cmd *exec.Cmd) (release func()) {
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	runtime.LockOSThread()
	return runtime.UnlockOSThread
}
