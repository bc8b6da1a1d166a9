package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/secret"
	"agent-sidecar/internal/server"
)

func wrapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wrap [flags] -- AGENT [ARG...]",
		Short: "Be an agent's entry point in a pod, beside 'sidecar serve'",
		Long: `Be an agent's entry point in a pod, beside 'sidecar serve'.

It points the agent at the sidecar, which is at SIDECAR_URL or else on its usual
port, and gives it the agent's transcript for each checkpoint. In a new pod the
same command resumes the conversation, with a note of what was interrupted.

The exit code is the agent's. It is 143 after SIGTERM, so that a Job is not
complete half done, and 3 if the agent succeeded and its work could not be stored.`,
		Example: `  /var/lib/sidecar/agent/sidecar wrap -- claude -p "$TASK"   # put there by 'serve --install-wrapper'`,
		Args:    needAgent,
	}
	cmd.Flags().SetInterspersed(false)
	agent := bindAgentFlags(cmd)
	dir := cmd.Flags().String("agent-dir", string(launch.FindAgentDir()), "the `directory` agent of the sidecar's state directory, as it is mounted here")
	grace := cmd.Flags().Duration("grace", 25*time.Second, "`time` that the agent gets after SIGTERM, before it is killed")
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		if err := launch.Find(argv[0]); err != nil {
			return err
		}
		command, err := agent.command(argv, os.Environ())
		if err != nil {
			return err
		}
		defer command.Close()
		command.OnlyChild = true
		w := wrapper{screen: screen{cmd.ErrOrStderr()}, command: command, dir: handoff.AgentDir(*dir), grace: *grace}
		w.url = strings.TrimRight(cmp.Or(os.Getenv("SIDECAR_URL"), config.LocalURL(config.Default().Listen)), "/")
		return w.run()
	}
	return cmd
}

// wrapper is one life of an agent whose sidecar is in another container.
type wrapper struct {
	screen
	command *launch.Command
	dir     handoff.AgentDir
	url     string
	grace   time.Duration
}

func (w wrapper) run() error {
	signals := launch.Signals()
	start, err := launch.ReadPodStart(w.dir)
	if err != nil {
		return err
	}
	sidecar := launch.InPod(w.url, append(os.Environ(), start.Variables...), w.say)
	if start.Saves {
		sidecar.Hooks = w.url + launch.HooksPath
		if err := secret.WriteMarks(w.dir.MarksFile(), os.Environ(), os.Args); err != nil {
			w.say("the sidecar cannot mask the agent's secret variables: %v", err)
		}
	} else {
		w.say("%s is missing, so nothing is saved or resumed; if the sidecar has a --workspace, mount its agent directory, and wait for /readyz", w.dir.StartFile())
	}
	sidecar.Say = w.say
	if err := unlessSignalled(signals, func(ctx context.Context) error { return point(ctx, w.command, sidecar) }); err != nil {
		return err
	}
	if start.Saves && w.command.Known != nil {
		start.Say = w.say
		if err := unlessSignalled(signals, func(ctx context.Context) error { return converse(ctx, w.command, w.dir, start.Beginning) }); err != nil {
			return err
		}
		listener, err := w.dir.ServeWrapper(func(seen handoff.Sessions) bool { return w.copied(w.command.CopyTranscripts(seen)) })
		if err != nil {
			return err
		}
		defer listener.Close()
		defer func() { w.copied(w.command.Conversation().Flush()) }()
	}
	agent, err := w.command.Start()
	if err != nil {
		return err
	}
	if start.Saves {
		start.MarkUsed()
	}

	watching, stopWatching := context.WithCancel(context.Background())
	defer stopWatching()
	if c := w.command.Conversation(); c != nil {
		go func() {
			if launch.AwaitBypass(watching, w.command.Known, w.command.Terminal, c.Used) {
				w.interrupt(w.command.Terminal, "the agent is at work, and the sidecar has told of no model request; "+bypassAdvice)
			}
		}()
	}
	stopping := agent.Relay(signals)
	select {
	case <-agent.Exited():
	case <-stopping:
	}
	stopWatching()
	select {
	case <-stopping:
		killer := time.AfterFunc(w.grace, func() { agent.Forward(syscall.SIGKILL) })
		defer killer.Stop()
		<-agent.Exited()
		return loggedError{launch.Signalled(syscall.SIGTERM)}
	default:
	}
	if err := agent.Wait(); err != nil {
		return loggedError{err}
	}
	if !start.Saves {
		return nil
	}
	// A Job ignores its sidecar's exit code, so it may succeed only once the result is stored.
	if err := launch.AwaitStored(w.url, stopping); err != nil {
		return fmt.Errorf("%w: %w", server.ErrUnsaved, err)
	}
	if c := w.command.Conversation(); c != nil && c.Missing() {
		w.say("no transcript of %s was found, so its conversation is not saved", w.command.Known.Name())
	}
	return nil
}

func (w wrapper) copied(err error) bool {
	if err != nil {
		w.say("copy the transcript: %v", err)
	}
	return err == nil
}
