package inbox

import "os/exec"

// cancelWithChildren does nothing here: the end of cmd's context kills the command alone.
func cancelWithChildren(*exec.Cmd) {}
