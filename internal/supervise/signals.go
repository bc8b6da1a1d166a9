package supervise

import (
	"context"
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
	// stop is ended by the first that asks for a stop, and any by that or by an interrupt.
	stop, any       context.Context
	endStop, endAny context.CancelFunc
	// orphaned is set by followShell.
	orphaned atomic.Bool

	mu    sync.Mutex
	agent *process
	cause run.Cause
	// first is the signal that ended any, and at is when it came.
	first syscall.Signal
	at    time.Time
}

func notifyOfSignals() <-chan os.Signal {
	caught := make(chan os.Signal, 8)
	for _, number := range []os.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		// Under nohup the agent has to inherit the ignoring, which a handler here would undo.
		if !signal.Ignored(number) {
			signal.Notify(caught, number)
		}
	}
	// Left alone, a closed pipe would kill the process. Ignoring the signal would pass to a child.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return caught
}

func catchSignals() *signals {
	s, caught := new(signals), notifyOfSignals()
	s.stop, s.endStop = context.WithCancel(context.Background())
	s.any, s.endAny = context.WithCancel(context.Background())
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
		if s.stop.Err() == nil {
			s.cause = cause
			s.endStop()
		}
	default:
		cause = ""
	}
	if cause != "" && s.any.Err() == nil {
		s.cause, s.first, s.at = cause, number, time.Now()
		s.endAny()
	}
	if s.agent != nil {
		forward(s.agent.os, number)
	}
}

// sendTo makes p the one that gets them. It gets at once one that came while it was being started.
func (s *signals) sendTo(p *process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.agent = p; s.any.Err() != nil {
		_ = p.os.Signal(s.first) // it may just have exited
	}
}

// asked returns why the agent was asked to end, or "".
func (s *signals) asked() run.Cause {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}

// code returns the exit code for a stop that no agent saw. It is for after any has ended.
func (s *signals) code() int { return codeSignalled + int(s.first) }
