package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"sync"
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
	process *os.Process
	exited  chan struct{}
	status  syscall.WaitStatus
}

func start(argv, env []string, stdin *os.File, reap bool) (*Agent, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, cannotStart(err)
	}
	a := &Agent{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		defer close(a.exited)
		if reap && os.Getpid() == 1 {
			a.status = reapUntil(cmd.Process.Pid)
			return
		}
		_ = cmd.Wait() // the state says how it ended
		a.status, _ = cmd.ProcessState.Sys().(syscall.WaitStatus)
	}()
	return a, nil
}

// reapUntil is for a container's first process, which inherits every orphan of the agent's tools.
func reapUntil(pid int) (status syscall.WaitStatus) {
	for {
		if ended, err := syscall.Wait4(-1, &status, 0, nil); ended == pid || err != nil && !errors.Is(err, syscall.EINTR) {
			return status
		}
	}
}

// Exited is closed once the agent has ended.
func (a *Agent) Exited() <-chan struct{} { return a.exited }

// Wait returns nil if the agent exited with 0, and else an [*ExitError].
func (a *Agent) Wait() error {
	switch <-a.exited; {
	case a.status.Signaled():
		return Signalled(a.status.Signal())
	case a.status.ExitStatus() != 0:
		return &ExitError{Code: a.status.ExitStatus()}
	}
	return nil
}

// Signals returns a channel of those that are meant for the agent.
func Signals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	for _, s := range []os.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		// Under nohup the agent has to inherit the ignoring, which a handler here would undo.
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	return signals
}

// Relay forwards signals from now on. The channel is closed by the first that asks for a stop.
func (a *Agent) Relay(signals <-chan os.Signal) <-chan struct{} {
	stopping := make(chan struct{})
	stop := sync.OnceFunc(func() { close(stopping) })
	go func() {
		for s := range signals {
			if s == syscall.SIGTERM || s == syscall.SIGHUP {
				stop()
			}
			a.Forward(s)
		}
	}()
	return stopping
}

// Forward passes on a signal, unless the terminal has sent it to the agent too:
// agents take a second Ctrl-C as an order to quit.
func (a *Agent) Forward(signal os.Signal) {
	if (signal == syscall.SIGINT || signal == syscall.SIGQUIT) && inForeground() {
		return
	}
	_ = a.process.Signal(signal) // it may just have exited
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
