package receive

import (
	"os/exec"
	"syscall"
)

// shellCommand passes the line as it was typed, because cmd.exe does not understand the quoting that Go would add.
// With /V:ON a variable can be written !NAME!, whose value cmd.exe never reads as a command.
func shellCommand(line string) *exec.Cmd {
	cmd := exec.Command("cmd.exe")
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd.exe /D /V:ON /S /C "` + line + `"`}
	return cmd
}
