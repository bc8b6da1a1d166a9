package supervise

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

func killedBy(signal syscall.Signal) *ExitError {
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

// process is a running child. It shares the sidecar's terminal and process
// group, so that the shell's job control treats the two as one.
type process struct {
	os     *os.Process
	exited chan struct{}
	status syscall.WaitStatus
}

// startProcess gives the child input, if there is any, in place of the sidecar's own. Its error is an [*ExitError].
func startProcess(cmd *exec.Cmd, input string, reap bool) (*process, error) {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if input != "" {
		// With any other reader, Wait would wait for the children that the agent leaves behind.
		read, write, err := os.Pipe()
		if err != nil {
			return nil, cannotStart(err)
		}
		defer read.Close()
		go func() {
			_, _ = write.WriteString(input) // the agent may have exited
			_ = write.Close()
		}()
		cmd.Stdin = read
	}
	if err := cmd.Start(); err != nil {
		return nil, cannotStart(err)
	}
	p := &process{os: cmd.Process, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		if reap && os.Getpid() == 1 {
			p.status = reapUntil(cmd.Process.Pid)
			return
		}
		_ = cmd.Wait() // the state says how it ended
		p.status, _ = cmd.ProcessState.Sys().(syscall.WaitStatus)
	}()
	return p, nil
}

// reapUntil is for a container's first process, which inherits every orphan of the agent's tools.
func reapUntil(pid int) (status syscall.WaitStatus) {
	for {
		if ended, err := syscall.Wait4(-1, &status, 0, nil); ended == pid || err != nil && !errors.Is(err, syscall.EINTR) {
			return status
		}
	}
}

// code returns the exit code as a shell gives it, once the agent has ended.
func (p *process) code() int {
	if <-p.exited; p.status.Signaled() {
		return codeSignalled + int(p.status.Signal())
	}
	return p.status.ExitStatus()
}

// wait returns nil if the agent exited with 0, and else an [*ExitError].
func (p *process) wait() error {
	if code := p.code(); code != 0 {
		return &ExitError{Code: code}
	}
	return nil
}

// agentSignals returns a channel of those that are meant for the agent.
func agentSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	for _, s := range []os.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		// Under nohup the agent has to inherit the ignoring, which a handler here would undo.
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	return signals
}

// relay forwards signals from now on. The channel is closed by the first that asks for a stop.
func (p *process) relay(signals <-chan os.Signal) <-chan struct{} {
	stopping := make(chan struct{})
	stop := sync.OnceFunc(func() { close(stopping) })
	go func() {
		for s := range signals {
			if s == syscall.SIGTERM || s == syscall.SIGHUP {
				stop()
			}
			p.forward(s)
		}
	}()
	return stopping
}

// forward passes on a signal, unless the terminal has sent it to the agent too:
// agents take a second Ctrl-C as an order to quit.
func (p *process) forward(signal os.Signal) {
	if (signal == syscall.SIGINT || signal == syscall.SIGQUIT) && inForeground() {
		return
	}
	_ = p.os.Signal(signal) // it may just have exited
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
