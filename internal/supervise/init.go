package supervise

import (
	"errors"
	"os"
	"syscall"
)

// BeInit is for a container's first process, which inherits every orphan of the agent's tools. It runs the same
// command as its child, and only reaps: one that waited for any child would take the results of its own commands.
// It returns an [*ExitError] with the child's code, or nil if the caller is to do the work itself.
func BeInit() error {
	self, err := os.Executable()
	if os.Getpid() != 1 || err != nil {
		return nil //nolint:nilerr // without /proc, orphans stay until the container ends
	}
	caught := notifyOfSignals()
	child, err := os.StartProcess(self, os.Args, &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		return cannotStart(err)
	}
	go func() {
		for signal := range caught {
			forward(child, signal)
		}
	}()
	for {
		var status syscall.WaitStatus
		if ended, err := syscall.Wait4(-1, &status, 0, nil); ended == child.Pid {
			return &ExitError{Code: shellCode(status)}
		} else if err != nil && !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
