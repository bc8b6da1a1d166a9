package supervise

import (
	"context"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/secret"
	"agent-sidecar/internal/server"
)

// WrapOptions describe an agent whose sidecar is in another container.
type WrapOptions struct {
	Command *launch.Command
	// URL is the sidecar's, and Dir the directory that it shares with the agent.
	URL string
	Dir handoff.AgentDir
	// Grace is how long the agent gets after SIGTERM.
	Grace  time.Duration
	Stderr io.Writer
}

type wrapper struct {
	supervisor
	WrapOptions
	pod launch.PodStart
	// transcripts serves the sidecar's requests for a copy. It is nil if there is no conversation to save.
	transcripts io.Closer
}

// Wrap runs the agent to its end. It returns nil only if the agent succeeded and its work is stored.
func Wrap(opts WrapOptions) (err error) {
	w := wrapper{supervisor: supervisor{command: opts.Command, stderr: opts.Stderr, signals: agentSignals(), onlyChild: true}, WrapOptions: opts}
	if w.pod, err = launch.ReadPodStart(w.Dir); err != nil {
		return err
	}
	err = w.start(w.prepare)
	var used func() bool
	if w.transcripts != nil {
		used = w.command.Conversation().Used
		defer w.transcripts.Close()
		defer func() { w.copied(w.command.Conversation().Flush()) }()
	}
	if err != nil {
		return err
	}
	if w.pod.Saves {
		w.pod.MarkUsed()
	}

	signalled := w.wait(used, nil)
	if closed(signalled) {
		killer := time.AfterFunc(w.Grace, func() { w.agent.forward(syscall.SIGKILL) })
		defer killer.Stop()
		<-w.agent.exited
		return killedBy(syscall.SIGTERM)
	}
	if err := w.agent.wait(); err != nil || !w.pod.Saves {
		return err
	}
	// A Job ignores its sidecar's exit code, so it may succeed only once the result is stored.
	if err := launch.AwaitStored(w.URL, signalled); err != nil {
		return fmt.Errorf("%w: %w", server.ErrUnsaved, err)
	}
	w.warnOfMissingTranscript()
	return nil
}

func (w *wrapper) prepare(ctx context.Context) error {
	sidecar := launch.InPod(w.URL, append(os.Environ(), w.pod.Variables...), w.say)
	if !w.pod.Saves {
		w.say("%s is missing, so nothing is saved or resumed; if the sidecar has a --workspace, mount its agent directory, and wait for /readyz", w.Dir.StartFile())
		return w.point(ctx, sidecar)
	}
	sidecar.Hooks = w.URL + launch.HooksPath
	if err := secret.WriteMarks(w.Dir.MarksFile(), os.Environ(), os.Args); err != nil {
		w.say("the sidecar cannot mask the agent's secret variables: %v", err)
	}
	if err := w.point(ctx, sidecar); err != nil || w.command.Known == nil {
		return err
	}
	if err := w.openConversation(ctx, w.Dir, w.pod.Beginning); err != nil {
		return err
	}
	listener, err := w.Dir.ServeWrapper(func(seen handoff.Sessions) bool { return w.copied(w.command.CopyTranscripts(seen)) })
	if err == nil {
		w.transcripts = listener
	}
	return err
}

func (w *wrapper) copied(err error) bool {
	if err != nil {
		w.say("copy the transcript: %v", err)
	}
	return err == nil
}
