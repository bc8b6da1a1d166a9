package supervise

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The codes that a shell gives.
const (
	codeCannotRun = 126
	codeNotFound  = 127
	codeSignalled = 128
)

// ExitError carries the code that the sidecar is to exit with on its agent's behalf.
type ExitError struct {
	Code int
	// Err is set if the agent could not be started.
	Err error
}

func (e *ExitError) Error() string {
	if e.Err != nil {
		return "cannot start the agent: " + e.Err.Error()
	}
	return fmt.Sprintf("the agent exited with code %d", e.Code)
}

func cannotStart(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &ExitError{Code: codeNotFound, Err: err}
	}
	return &ExitError{Code: codeCannotRun, Err: err}
}

// Find returns an [*ExitError] if there is no such program, so that a typo costs no restore.
func Find(program string) error {
	if _, err := exec.LookPath(program); err != nil {
		return cannotStart(err)
	}
	return nil
}

// process is a running child. It shares the sidecar's terminal and process
// group, so that the shell's job control treats the two as one.
type process struct {
	os     *os.Process
	exited chan struct{}
	status syscall.WaitStatus
	// mark is an entry of its environment that no other process has.
	mark  string
	began time.Time
}

// startProcess gives the child input, if there is any, in place of the sidecar's own. Its error is an [*ExitError].
func startProcess(cmd *exec.Cmd, input io.Reader) (*process, error) {
	mark := markVariable + "=" + rand.Text()
	if cmd.Stdin, cmd.Env = os.Stdin, append(slices.Clip(cmd.Env), mark); input != nil {
		// With any other reader, Wait would wait for the children that the agent leaves behind.
		read, write, err := os.Pipe()
		if err != nil {
			return nil, cannotStart(err)
		}
		defer read.Close()
		go func() {
			_, _ = io.Copy(write, input) // the agent may have exited
			_ = write.Close()
		}()
		cmd.Stdin = read
	}
	if err := cmd.Start(); err != nil {
		return nil, cannotStart(err)
	}
	p := &process{os: cmd.Process, exited: make(chan struct{}), mark: mark, began: time.Now()}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // the state says how it ended
		p.status, _ = cmd.ProcessState.Sys().(syscall.WaitStatus)
	}()
	return p, nil
}

// code returns the exit code, once the agent has ended.
func (p *process) code() int {
	<-p.exited
	return shellCode(p.status)
}

func shellCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return codeSignalled + int(status.Signal())
	}
	return status.ExitStatus()
}

// forward passes on a signal, unless the terminal has sent it to the child too:
// agents take a second Ctrl-C as an order to quit.
func forward(child *os.Process, signal os.Signal) {
	if (signal == syscall.SIGINT || signal == syscall.SIGQUIT) && inForeground() {
		return
	}
	_ = child.Signal(signal) // it may just have exited
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}
