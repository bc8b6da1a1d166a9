package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"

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

// Signalled returns the error for a death by this signal.
func Signalled(signal syscall.Signal) *ExitError {
	return &ExitError{Code: codeSignalled + int(signal)}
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

// Agent is a running child. It shares the sidecar's terminal and process
// group, so that the shell's job control treats the two as one.
type Agent struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts argv with the sidecar's own standard streams. Its error is an [*ExitError].
func Start(argv, env []string) (*Agent, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, cannotStart(err)
	}
	a := &Agent{cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(a.exited)
		_ = cmd.Wait() // Wait reads the state
	}()
	return a, nil
}

// Exited is closed once the agent has ended.
func (a *Agent) Exited() <-chan struct{} { return a.exited }

// Wait returns nil if the agent exited with 0, and else an [*ExitError].
func (a *Agent) Wait() error {
	<-a.exited
	state := a.cmd.ProcessState
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return Signalled(status.Signal())
	}
	if !state.Success() {
		return &ExitError{Code: state.ExitCode()}
	}
	return nil
}

// Forward passes on a signal, unless the terminal has sent it to the agent too:
// agents take a second Ctrl-C as an order to quit.
func (a *Agent) Forward(signal os.Signal) {
	if (signal == syscall.SIGINT || signal == syscall.SIGQUIT) && inForeground() {
		return
	}
	_ = a.cmd.Process.Signal(signal) // it may just have exited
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
