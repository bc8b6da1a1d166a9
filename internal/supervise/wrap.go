package supervise

import (
	"context"
	"io"
	"os"
	"syscall"
	"time"

	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/secret"
	"agent-sidecar/internal/server"
)

// codeUnsaved is the exit code after a [server.ErrUnsaved].
const codeUnsaved = 3

// WrapOptions describe an agent whose sidecar is in another container.
type WrapOptions struct {
	Command *launch.Command
	// URL is the sidecar's, and Dir the directory that it shares with the agent.
	URL string
	Dir handoff.AgentDir
	// Grace is how long the agent gets after SIGTERM.
	Grace time.Duration
	// Patience has negative values where the sidecar's settings hold.
	Patience run.Patience
	Stderr   io.Writer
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
	w := wrapper{supervisor: newSupervisor(opts.Command, opts.Patience, opts.Stderr), WrapOptions: opts}
	w.onlyChild, w.ask = true, w.askSidecar
	if w.pod, err = launch.ReadPodStart(w.Dir); err != nil {
		return err
	}
	if w.pod.Saves {
		w.dir = w.Dir
	}
	if w.begin() {
		_ = w.tell(run.News{Stored: true, Count: true}) // for the count of files
		w.lastLine(nil)
		return nil
	}
	if err = w.prepare(w.setUp); w.transcripts != nil {
		defer w.transcripts.Close()
		defer func() { w.copied(w.command.Conversation().Flush()) }()
	}
	if err != nil {
		return err
	}
	if w.pod.Saves {
		w.pod.MarkUsed()
	}
	go func() {
		<-w.signals.stop
		time.Sleep(w.Grace)
		close(w.kill)
	}()

	code, err := w.run()
	switch {
	case err != nil:
		return err
	case closed(w.signals.stop):
		code = codeSignalled + int(syscall.SIGTERM)
	case code == 0 && w.pod.Saves:
		// A Job ignores its sidecar's exit code, so it may succeed only once the result is stored.
		if err = launch.AwaitStored(w.URL, w.signals.stop); err != nil {
			w.say("%v", err)
			w.lastLine(err)
			return &ExitError{Code: codeUnsaved}
		}
		w.warnOfMissingTranscript()
	}
	if !closed(w.signals.stop) {
		_ = w.tell(run.News{Stored: code == 0 && w.pod.Saves, Count: true}) // the line says what is known
	}
	if w.lastLine(nil); code != 0 {
		return &ExitError{Code: code}
	}
	return nil
}

// askSidecar gives a sidecar that has answered before time to restart, unless it only asks how things stand.
func (w *wrapper) askSidecar(news run.News) (outlook server.Outlook, err error) {
	const patience, pause = time.Minute, 500 * time.Millisecond
	for start := time.Now(); ; time.Sleep(pause) {
		if err = launch.Exchange(w.URL+server.SuperviseRoute, news, &outlook); err == nil || news.Exit == nil && !news.Restart ||
			w.outlook.Verdict.State == "" || closed(w.signals.any) || time.Since(start) > patience {
			return outlook, err
		}
	}
}

func (w *wrapper) setUp(ctx context.Context) error {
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
