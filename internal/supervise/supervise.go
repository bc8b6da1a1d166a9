// Package supervise owns the agent's process, for run and wrap: its start, its signals, its end and its exit code.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/plain"
)

// databaseTimeout bounds the commands that move a session between an agent's databases.
const databaseTimeout = 2 * time.Minute

// UsageError means that the agent was not started, for a cause that the user can mend.
type UsageError struct{ error }

func (e UsageError) Unwrap() error { return e.error }

// supervisor is one start of an agent, wherever its sidecar is.
type supervisor struct {
	command *launch.Command
	stderr  io.Writer
	signals <-chan os.Signal
	// onlyChild promises that nothing else is started meanwhile, so that orphans may be reaped.
	onlyChild bool
	agent     *process
}

func (s *supervisor) say(format string, args ...any) {
	fmt.Fprintln(s.stderr, "sidecar:", plain.Line(fmt.Sprintf(format, args...)))
}

// start runs prepare and then the agent. A signal meanwhile ends prepare's context, and gives the exit code.
func (s *supervisor) start(prepare func(context.Context) error) (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- prepare(ctx) }()
	select {
	case signal := <-s.signals:
		cancel()
		<-done
		number, _ := signal.(syscall.Signal)
		return killedBy(number)
	case err = <-done:
	}
	if err == nil {
		s.agent, err = startProcess(s.command.Cmd(), s.command.Input(), s.onlyChild)
	}
	return err
}

func (s *supervisor) point(ctx context.Context, sidecar agents.Sidecar) error {
	sidecar.Say = s.say
	if err := s.command.Point(ctx, sidecar); err != nil {
		return UsageError{err}
	}
	return nil
}

func (s *supervisor) openConversation(ctx context.Context, dir handoff.AgentDir, b launch.Beginning) error {
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	b.Say = s.say
	err := s.command.OpenConversation(ctx, dir.Conversation(), b)
	if errors.Is(err, launch.ErrNoConversation) {
		return UsageError{err}
	} else if err != nil {
		return fmt.Errorf("prepare the agent's conversation: %w", err)
	}
	return nil
}

// wait returns when the agent exits, a signal asks for a stop, or stopWanted is closed. Signals are
// forwarded from now on, and the first that asks for a stop closes the channel that it returns.
// used, which may be nil, reports whether the sidecar has had a model request.
func (s *supervisor) wait(used func() bool, stopWanted <-chan struct{}) (signalled <-chan struct{}) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if used != nil {
		go s.warnOfBypass(ctx, used)
	}
	signalled = s.agent.relay(s.signals)
	select {
	case <-s.agent.exited:
	case <-signalled:
	case <-stopWanted:
	}
	return signalled
}

func (s *supervisor) warnOfMissingTranscript() {
	if c := s.command.Conversation(); c != nil && c.Missing() {
		s.say("no transcript of %s was found, so its conversation is not saved", s.command.Known.Name())
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
