package supervise

import (
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"agent-sidecar/internal/run"
)

// signals passes on those that are meant for the agent, and remembers what they asked for. It is safe for concurrent use.
type signals struct {
	// stop is closed by the first that asks for a stop, and any by that or by an interrupt.
	stop, any chan struct{}
	// orphaned is set by followShell.
	orphaned atomic.Bool

	mu    sync.Mutex
	agent *process
	cause run.Cause
	// first is the signal that closed any, and at is when it came.
	first syscall.Signal
	at    time.Time
}

func catchSignals() *signals {
	s, caught := &signals{stop: make(chan struct{}), any: make(chan struct{})}, make(chan os.Signal, 8)
	for _, number := range []os.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		// Under nohup the agent has to inherit the ignoring, which a handler here would undo.
		if !signal.Ignored(number) {
			signal.Notify(caught, number)
		}
	}
	// Left alone, a closed pipe would kill the process. Ignoring the signal would pass to a child.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		for number := range caught {
			s.take(number.(syscall.Signal), run.CauseSignal)
		}
	}()
	return s
}

// followShell asks for a stop when the shell that waits for this process has died. A CI runner that
// cancels a step signals only that shell, which passes nothing on, and kills the rest soon after.
func (s *signals) followShell() {
	shell := os.Getppid()
	// A job that was meant to outlive its shell has a group of its own, or ignores interrupts.
	if group, err := syscall.Getpgid(shell); err != nil || group != syscall.Getpgrp() || signal.Ignored(syscall.SIGINT) || signal.Ignored(syscall.SIGHUP) {
		return
	}
	for os.Getppid() == shell {
		time.Sleep(100 * time.Millisecond)
	}
	s.orphaned.Store(true)
	s.take(syscall.SIGTERM, run.CauseSignal)
}

// take acts on a signal. cause is why, if it asks for a stop.
func (s *signals) take(number syscall.Signal, cause run.Cause) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch number {
	case syscall.SIGINT, syscall.SIGQUIT:
		cause = run.CauseInterrupt
	case syscall.SIGTERM, syscall.SIGHUP:
		if !closed(s.stop) {
			s.cause = cause
			close(s.stop)
		}
	default:
		cause = ""
	}
	if cause != "" && !closed(s.any) {
		s.cause, s.first, s.at = cause, number, time.Now()
		close(s.any)
	}
	if s.agent != nil {
		s.agent.forward(number)
	}
}

// sendTo makes p the one that gets them. It gets at once one that came while it was being started.
func (s *signals) sendTo(p *process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.agent = p; closed(s.any) {
		_ = p.os.Signal(s.first) // it may just have exited
	}
}

// asked returns why the agent was asked to end, or "".
func (s *signals) asked() run.Cause {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}

// code returns the exit code for a stop that no agent saw. It is for after any is closed.
func (s *signals) code() int { return codeSignalled + int(s.first) }
