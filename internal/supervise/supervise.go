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
	command      *agents.Launch
	conversation *launch.Conversation
	launch       run.Launch
	signals      *signals
	// ask takes news to the sidecar, and outlook is its latest answer.
	ask     func(run.News) (server.Outlook, error)
	outlook server.Outlook
	// dir is the directory that the sidecar shares with the agent, or "" if it saves nothing.
	dir handoff.AgentDir
	// kill is closed when the agent's time to stop is up.
	kill chan struct{}
	// agent is the latest start's process.
	agent *process
}

func newSupervisor(command *agents.Launch, patience run.Patience) *supervisor {
	return &supervisor{
		command: command, conversation: launch.NewConversation(command), signals: catchSignals(), kill: make(chan struct{}),
		launch: run.Launch{
			ID: rand.Text(), Agent: command.Name(), Task: command.Task(), Patience: patience,
			Supervised: command.Mode == agents.Headless, Interactive: command.Mode == agents.Interactive,
		},
	}
}

func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "sidecar:", plain.Line(fmt.Sprintf(format, args...)))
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
	err := do(s.signals.any)
	if s.signals.any.Err() != nil {
		return &ExitError{Code: s.signals.code()}
	}
	return err
}

// setUp points the agent at the sidecar, and has it begin or carry on the run's conversation.
func (s *supervisor) setUp(ctx context.Context, sidecar agents.Sidecar, forked bool) (err error) {
	var start launch.Start
	var saved string
	if sidecar.Say = say; s.dir != "" {
		if start, err = launch.ReadStart(s.dir); err != nil {
			return err
		}
		saved, sidecar.Hooks, sidecar.Variables = s.dir.Conversation(), sidecar.URL+server.HooksRoute, append(sidecar.Variables, start.Variables...)
	}
	if forked {
		start.Origin = launch.Forked
	}
	if err := s.command.Point(ctx, sidecar); err != nil {
		return UsageError{err}
	}
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	if err = s.conversation.Open(ctx, saved, start, say); errors.Is(err, launch.ErrNoConversation) {
		return UsageError{err}
	} else if err != nil {
		return fmt.Errorf("prepare the agent's conversation: %w", err)
	}
	return nil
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
	if s.dir != "" {
		_ = os.WriteFile(s.dir.StartedFile(), nil, 0o600) // without it the same start is only made again
	}
	var attached recording
	input := attached.tee(s.command)
	exit, out, err := s.attempt(input)
	if err != nil {
		return 0, err
	}
	for s.tell(run.News{Exit: &exit}) == nil && s.outlook.Wait != nil {
		out.endLines()
		if say("%s", s.outlook.Verdict.Reason); !s.pause(&exit) {
			continue
		}
		if s.tell(run.News{Restart: true}) != nil {
			break
		}
		if remembers := s.conversation.Restart(s.outlook.Sessions, s.outlook.Note); input != nil && remembers {
			input = strings.NewReader("")
		} else if input != nil {
			input = attached.again()
		}
		if exit, out, err = s.attempt(input); err != nil {
			say("%v", err)
			exit = run.Exit{Code: codeCannotRun}
		}
	}
	if result := out.result; len(result) > 0 {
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

// attempt runs the agent once. It reads input, unless that is nil or its prompt comes that way.
func (s *supervisor) attempt(input io.Reader) (exit run.Exit, out *output, err error) {
	cmd, out := s.command.Cmd(), new(output)
	defer out.close()
	if cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr; s.launch.Supervised {
		if err := out.attach(cmd, s.command.PrintsOneResult()); err != nil {
			return exit, out, cannotStart(err)
		}
	}
	if s.command.Input != "" {
		input = strings.NewReader(s.command.Input)
	}
	agent, err := startProcess(cmd, input)
	if err != nil {
		return exit, out, err
	}
	s.agent = agent
	s.signals.sendTo(agent)
	ended := s.watch(out)
	exit = run.Exit{Code: s.agent.code(), For: cmp.Or(s.signals.asked(), ended)}
	if s.launch.Supervised && (exit.For != "" || exit.Code > codeSignalled) {
		// The process that we started may have been only a launcher.
		s.agent.end(endGrace / 2)
	} else if s.launch.Supervised && exit.Code == 0 && s.tell(run.News{}) == nil {
		exit.Meant = s.conversation.MeantToEnd(s.outlook.Sessions)
	}
	return exit, out, nil
}

// pause waits until the agent is to be resumed. If it is not to be after all, exit says why.
func (s *supervisor) pause(exit *run.Exit) (resume bool) {
	// A tool that goes on would work against the resumed agent.
	s.agent.end(endGrace)
	for until := s.outlook.Wait.Until; s.outlook.End != run.CauseTime; _ = s.tell(run.News{}) {
		select {
		case <-s.signals.any.Done():
			*exit = run.Exit{Code: s.signals.code(), For: s.signals.asked()}
			return false
		case <-time.After(min(time.Until(until), time.Second)):
			if !time.Now().Before(until) && s.signals.any.Err() == nil {
				return true
			}
		}
	}
	exit.For = run.CauseTime
	return false
}

// end says how the run ended, and returns what [Run] and [Wrap] do. unsaved is nil if all of its work is in the store.
func (s *supervisor) end(code int, unsaved error) error {
	if s.conversation.Missing() {
		say("no transcript of %s was found, so its conversation is not saved", s.command.Name())
	}
	o := &s.outlook
	line := fmt.Sprintf("%s %s: %s", strings.TrimSpace("run "+o.RunID), o.Verdict.State, o.Verdict.Reason)
	if unsaved != nil {
		say("%v", unsaved)
		line += ", but " + server.ErrUnsaved.Error()
	}
	if line += "; " + report.TotalLine(o.Totals, o.Changed); o.Report != "" {
		line += "; see: " + o.Report
	}
	if o.Verdict.State == "" || o.Verdict.State == run.Running {
		line = "how the run ended is unknown, since the sidecar did not answer, or follows another agent"
	}
	if say("%s", line); code != 0 {
		return errors.Join(&ExitError{Code: code}, unsaved)
	}
	return unsaved
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
