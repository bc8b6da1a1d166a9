// Package supervise owns the agent's process, for run and wrap: it starts and watches it, ends one that hangs, and resumes it.
package supervise

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/report"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/server"
)

// databaseTimeout bounds the commands that move a session between an agent's databases.
const databaseTimeout = 2 * time.Minute

// UsageError means that the agent was not started, for a cause that the user can mend.
type UsageError struct{ error }

func (e UsageError) Unwrap() error { return e.error }

// supervisor looks after an agent, wherever its sidecar is. The run's state decides; it only sees and acts.
type supervisor struct {
	command *launch.Command
	stderr  io.Writer
	signals *signals
	// ask takes news to the sidecar. dir is the directory that it shares with the agent, or "" if it saves nothing.
	ask func(run.News) (server.Outlook, error)
	dir handoff.AgentDir
	// onlyChild promises that nothing else is started meanwhile, so that orphans may be reaped.
	onlyChild bool
	// kill is closed when the agent's time to stop is up.
	kill chan struct{}

	launch run.Launch
	// agent and output are those of the latest start.
	agent  *process
	output *output
	// started is the agent, for other goroutines.
	started atomic.Pointer[process]
	// outlook is the sidecar's latest answer.
	outlook server.Outlook
}

func newSupervisor(command *launch.Command, patience run.Patience, stderr io.Writer) supervisor {
	l := run.Launch{ID: rand.Text(), Supervised: command.Is(agents.Headless), Interactive: command.Is(agents.Interactive), Task: command.Task(), Patience: patience}
	if command.Known != nil {
		l.Agent = command.Known.Name()
	}
	return supervisor{command: command, stderr: stderr, signals: catchSignals(), kill: make(chan struct{}), launch: l}
}

func (s *supervisor) say(format string, args ...any) {
	fmt.Fprintln(s.stderr, "sidecar:", plain.Line(fmt.Sprintf(format, args...)))
}

func (s *supervisor) tell(news run.News) error {
	news.Launch = s.launch
	outlook, err := s.ask(news)
	if err == nil {
		s.outlook = outlook
	}
	return err
}

// prepare runs do. A signal meanwhile ends its context, and gives the exit code.
func (s *supervisor) prepare(do func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- do(ctx) }()
	select {
	case <-s.signals.any:
		cancel()
		<-done
		return &ExitError{Code: s.signals.code()}
	case err := <-done:
		return err
	}
}

// begin tells the sidecar what is about to start. It reports whether that task is finished already, and then prints its result again.
func (s *supervisor) begin() (finished bool) {
	_ = s.tell(run.News{First: true}) // all later news says it again
	finished = s.outlook.Verdict.State == run.Finished
	if !finished {
		_ = os.Remove(s.resultFile()) // there may be none
	} else if result, err := os.ReadFile(s.resultFile()); err == nil && s.command.PrintsOneResult() {
		_, _ = os.Stdout.Write(result)
	}
	return finished
}

// resultFile is saved with the conversation. It is "" if nothing is saved.
func (s *supervisor) resultFile() string {
	if s.dir == "" {
		return ""
	}
	return filepath.Join(s.dir.Conversation(), "result.json")
}

// run starts the agent, and again for as long as the verdict is open. It returns
// the exit code. An error is an [*ExitError], and means that the first start failed.
func (s *supervisor) run() (code int, err error) {
	if s.launch.Supervised {
		s.command.KeepResumable()
	}
	ctx, cancel := context.WithCancel(context.Background())
	var warning sync.WaitGroup
	warning.Go(func() {
		s.warnOfBypass(ctx, func() bool {
			outlook, err := s.ask(run.News{Launch: s.launch})
			return err != nil || outlook.Requests > 0
		})
	})
	exit, result, err := s.attempt()
	cancel()
	warning.Wait()
	if err != nil {
		return 0, err
	}
	for s.tell(run.News{Exit: &exit}) == nil && s.outlook.Wait != nil {
		s.output.endLines()
		if s.say("%s", s.outlook.Verdict.Reason); !s.pause(&exit) {
			continue
		}
		if s.tell(run.News{Restart: true}) != nil {
			break
		}
		s.command.Restart(s.outlook.Sessions, s.outlook.Note)
		if exit, result, err = s.attempt(); err != nil {
			s.say("%v", err)
			exit = run.Exit{Code: codeCannotRun}
		}
	}
	if len(result) > 0 {
		_, _ = os.Stdout.Write(result)
		_ = os.WriteFile(s.resultFile(), result, 0o600) // a repeat then prints nothing
	}
	switch v := s.outlook.Verdict; {
	case v.Code != nil:
		return *v.Code, nil
	case exit.For == "" && s.outlook.Wait == nil || !s.launch.Supervised:
		return exit.Code, nil // the sidecar could not judge it
	}
	return cmp.Or(exit.Code, run.ExitFailed), nil
}

// attempt runs the agent once. result is what it printed, if that was held back.
func (s *supervisor) attempt() (exit run.Exit, result []byte, err error) {
	cmd, out := s.command.Cmd(), new(output)
	if cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr; s.launch.Supervised {
		if out, err = attachOutput(cmd, s.command.PrintsOneResult()); err != nil {
			return exit, nil, cannotStart(err)
		}
	}
	defer func() { s.output, result = out, out.close() }()
	if s.agent, err = startProcess(cmd, s.command.Input(), s.onlyChild); err != nil {
		return exit, nil, err
	}
	s.signals.sendTo(s.agent)
	s.started.Store(s.agent)
	ended := s.watch(s.agent, out)
	exit = run.Exit{Code: s.agent.code(), For: cmp.Or(s.signals.asked(), ended)}
	if s.launch.Supervised && (exit.For != "" || exit.Code > codeSignalled) {
		// The process that we started may have been only a launcher.
		s.agent.end(endGrace / 2)
	} else if s.launch.Supervised && exit.Code == 0 && s.tell(run.News{}) == nil {
		exit.Meant = s.command.MeantToEnd(s.outlook.Sessions)
	}
	return exit, nil, nil
}

// pause waits until the agent is to be resumed. If it is not to be after all, exit says why.
func (s *supervisor) pause(exit *run.Exit) (resume bool) {
	// A tool that goes on would work against the resumed agent.
	s.agent.end(endGrace)
	for until := s.outlook.Wait.Until; s.outlook.End != run.CauseTime; _ = s.tell(run.News{}) {
		select {
		case <-s.signals.any:
			*exit = run.Exit{Code: s.signals.code(), For: s.signals.asked()}
			return false
		case <-time.After(min(time.Until(until), time.Second)):
			if !time.Now().Before(until) && !closed(s.signals.any) {
				return true
			}
		}
	}
	exit.For = run.CauseTime
	return false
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

// lastLine says how the run ended. unsaved is nil if all of its work is in the store.
func (s *supervisor) lastLine(unsaved error) {
	o := &s.outlook
	if o.Verdict.State == "" || o.Verdict.State == run.Running {
		s.say("how the run ended is unknown, since the sidecar did not answer, or follows another agent")
		return
	}
	line := fmt.Sprintf("%s %s: %s", strings.TrimSpace("run "+o.RunID), o.Verdict.State, o.Verdict.Reason)
	if unsaved != nil {
		line += ", but " + server.ErrUnsaved.Error()
	}
	if line += "; " + report.TotalLine(o.Totals, o.Changed); o.Report != "" {
		line += "; see: " + o.Report
	}
	s.say("%s", line)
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
