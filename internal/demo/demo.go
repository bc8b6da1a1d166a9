// Package demo shows the real server at work against a built-in flaky model.
package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/report"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/server"
	"agent-sidecar/internal/testkit/fakemodel"
)

const (
	question = "Why is the invoice total wrong?"
	opening  = "Each line is rounded before the sum, so the"
	answer   = opening + " errors add up. I will round once, at the end."
	fixCall  = `{"path":"total.go","text":"return round(sum(lines))"}`
	runID    = "demo"
	wordGap  = 45 * time.Millisecond
)

// Run plays the demo. It fails if the sidecar does not do what the demo says.
func Run(ctx context.Context, out io.Writer, version string) error {
	dir, err := os.MkdirTemp("", "sidecar-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	cut := fakemodel.Say(opening).Paced(wordGap).Pause(2 * wordGap).Then(fakemodel.Reset)
	model, err := fakemodel.Serve(fakemodel.Script(
		cut,
		fakemodel.Refuse(529),
		cut,
		fakemodel.Say(answer).Call("write", fixCall).Paced(wordGap).Resuming(),
	))
	if err != nil {
		return err
	}
	defer model.Close()

	d := &demo{screen: &screen{out: out}, store: filepath.Join(dir, "store"), pod: filepath.Join(dir, "pod"), model: model, version: version}
	for _, scene := range []func(context.Context) error{d.alone, d.withSidecar, d.newPod, d.explain, d.outage} {
		if err := scene(ctx); err != nil {
			return err
		}
	}
	d.heading("Next: `sidecar run -- YOUR_AGENT`, or `sidecar serve` in a pod.")
	return nil
}

type demo struct {
	*screen
	store, pod string
	model      *fakemodel.Server
	version    string
	written    string // the file that the agent wrote
	content    []byte
}

func (d *demo) workspace() string { return filepath.Join(d.pod, "workspace") }

func (d *demo) alone(ctx context.Context) error {
	d.heading("1. Without the sidecar: the model's connection drops in mid-answer.")
	if _, err := d.ask(ctx, d.model.URL); err == nil {
		return errors.New("the flaky model did not fail")
	}
	d.line("", "The connection broke, and the turn is lost.")
	return ctx.Err()
}

func (d *demo) withSidecar(ctx context.Context) (err error) {
	d.heading("2. With the sidecar: the model is overloaded, and then its stream is reset.")
	s, _, err := d.startPod(ctx)
	if err != nil {
		return err
	}
	var handoff coordinator.Handoff
	defer func() {
		var stopErr error
		handoff, stopErr = s.Stop(ctx, server.StopOptions{Reason: server.ReasonAgentExit})
		if err = errors.Join(err, stopErr); err == nil {
			d.heading("3. The pod ends, its disk is wiped, and a new pod carries on.")
			d.line("sidecar", fmt.Sprintf("saved the workspace as generation %d", handoff.Generation))
		}
	}()

	got, err := d.ask(ctx, "http://"+s.Addr().String())
	if err != nil {
		return err
	}
	if got.Text != answer || len(got.Calls) != 1 {
		return fmt.Errorf("the agent read %q and %d tool calls", got.Text, len(got.Calls))
	}
	call := got.Calls[0]
	d.line("tool", call.Name+" "+call.Arguments)
	d.line("", "The agent saw no error. It read one answer, with one tool call:")
	d.line("", fmt.Sprintf("%q", got.Text))

	d.written, d.content = gjson.Get(call.Arguments, "path").Str, []byte(gjson.Get(call.Arguments, "text").Str)
	defer s.AgentFinished()
	return os.WriteFile(filepath.Join(d.workspace(), d.written), d.content, 0o600)
}

func (d *demo) newPod(ctx context.Context) error {
	if err := os.RemoveAll(d.pod); err != nil {
		return err
	}
	d.line("", "The workspace is gone.")
	s, startup, err := d.startPod(ctx)
	if err != nil {
		return err
	}
	restored, err := os.ReadFile(filepath.Join(d.workspace(), d.written))
	if _, stopErr := s.Stop(ctx, server.StopOptions{Reason: server.ReasonAgentExit}); err != nil || stopErr != nil {
		return errors.Join(err, stopErr)
	}
	if !bytes.Equal(restored, d.content) {
		return errors.New("the restored file differs from the saved one")
	}
	d.line("sidecar", fmt.Sprintf("restored generation %d before letting the agent start", startup.Generation))
	d.line("", fmt.Sprintf("%s is back, byte for byte: %s", d.written, restored))
	return nil
}

func (d *demo) explain(ctx context.Context) error {
	d.heading("4. Both pods are gone. `sidecar report` tells their story from the store alone.")
	store, err := checkpoint.Open(ctx, d.store)
	if err != nil {
		return err
	}
	defer store.Close()
	run, err := store.Run(runID)
	if err != nil {
		return err
	}
	r, err := report.Load(ctx, run, report.Options{Prices: new(price.List)})
	if err != nil {
		return err
	}
	var text strings.Builder
	r.WriteText(&text)
	d.block(text.String())
	if len(r.Steps) != 1 || !slices.Equal(r.Steps[0].Changed, []string{d.written}) {
		return errors.New("the report does not show the step that wrote the file")
	}
	return nil
}

// startPod starts a sidecar as `sidecar serve` does, and waits until it is ready.
func (d *demo) startPod(ctx context.Context) (*server.Server, coordinator.Startup, error) {
	if err := os.MkdirAll(d.workspace(), 0o700); err != nil {
		return nil, coordinator.Startup{}, err
	}
	cfg := config.Default()
	cfg.Listen, cfg.AdminListen, cfg.Upstream.URL = "127.0.0.1:0", "127.0.0.1:0", "h2c://"+d.model.Address()
	cfg.Workspace, cfg.StateDir, cfg.Store, cfg.RunID = d.workspace(), filepath.Join(d.pod, "state"), d.store, runID
	s, err := server.Start(server.Options{Config: cfg, Log: warnings{d.screen}, Version: d.version, KeepsArguments: true})
	if err != nil {
		return nil, coordinator.Startup{}, err
	}
	startup, err := s.Started(ctx)
	if err != nil {
		s.Abort()
	}
	return s, startup, err
}
