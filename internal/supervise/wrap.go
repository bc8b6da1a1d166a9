package supervise

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/secret"
	"agent-sidecar/internal/server"
)

// WrapOptions describe an agent's sidecar in another container.
type WrapOptions struct {
	Sidecar server.Client
	// Dir is the directory that it shares with the agent.
	Dir handoff.AgentDir
	// Grace is how long the agent gets after SIGTERM.
	Grace time.Duration
	// Patience has negative values where the sidecar's settings hold.
	Patience run.Patience
}

type wrapper struct {
	*supervisor
	WrapOptions
}

// Wrap runs the agent to its end. It returns nil only if the agent succeeded and its work is stored. Its errors are as those of [Run].
func Wrap(command *agents.Launch, opts WrapOptions) error {
	w := wrapper{newSupervisor(command, opts.Patience), opts}
	w.ask = w.askSidecar
	if _, err := os.Stat(w.Dir.StartFile()); !errors.Is(err, fs.ErrNotExist) {
		w.dir = w.Dir
	}
	if w.begin() {
		_ = w.tell(run.News{Stored: true, Count: true}) // for the count of files
		return w.end(0, nil)
	}
	if err := w.prepare(w.start); err != nil {
		return err
	}
	if w.dir != "" && command.Mode != agents.Unknown {
		listener, err := w.dir.ServeWrapper(w.conversation, copied)
		if err != nil {
			return err
		}
		defer listener.Close()
	}
	stop := w.signals.stop
	context.AfterFunc(stop, func() { time.AfterFunc(w.Grace, func() { close(w.kill) }) })

	code, err := w.run()
	copied(w.conversation.Save(handoff.Sessions{})) // the sidecar's last read may come after our exit
	switch {
	case err != nil:
		return err
	case stop.Err() != nil:
		return w.end(codeSignalled+int(syscall.SIGTERM), nil)
	case code == 0 && w.dir != "":
		// A Job ignores its sidecar's exit code, so it may succeed only once the result is stored.
		if err := w.Sidecar.AwaitStored(stop); err != nil {
			return w.end(0, err)
		}
	}
	_ = w.tell(run.News{Stored: code == 0 && w.dir != "", Count: true}) // the line says what is known
	return w.end(code, nil)
}

// askSidecar gives a sidecar that has answered before time to restart, unless it only asks how things stand.
func (w *wrapper) askSidecar(news run.News) (outlook server.Outlook, err error) {
	const patience, pause = time.Minute, 500 * time.Millisecond
	for start := time.Now(); ; time.Sleep(pause) {
		if outlook, err = w.Sidecar.Supervise(news); err == nil || news.Exit == nil && !news.Restart ||
			w.outlook.Verdict.State == "" || w.signals.any.Err() != nil || time.Since(start) > patience {
			return outlook, err
		}
	}
}

func (w *wrapper) start(ctx context.Context) error {
	if w.dir == "" {
		say("%s is missing, so nothing is saved or resumed; if the sidecar has a --workspace, mount its agent directory, and wait for /readyz", w.Dir.StartFile())
	} else if err := secret.WriteMarks(w.dir.MarksFile(), os.Environ(), os.Args); err != nil {
		say("the sidecar cannot mask the agent's secret variables: %v", err)
	}
	return w.setUp(ctx, launch.InPod(string(w.Sidecar), w.Sidecar.Origins(ctx), w.command.Env, say), false)
}

func copied(err error) (ok bool) {
	if err != nil {
		say("copy the transcript: %v", err)
	}
	return err == nil
}
