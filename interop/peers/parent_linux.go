package peers

import (
	"os/exec"
	"syscall"
)

// endWithParent keeps a broker from outliving a test that was killed.
func endWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
