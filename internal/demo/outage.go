package demo

import (
	"context"
	"fmt"
	"io"
	"time"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/server"
	"agent-sidecar/internal/testkit/fakemodel"
)

// outage plays an agent's process, and tells the sidecar of it as `sidecar run` does. The wait and the verdict are the sidecar's own.
func (d *demo) outage(ctx context.Context) error {
	d.heading("5. An outage outlasts a request's retries, and the agent exits as if it were done.")
	model, err := fakemodel.Serve(fakemodel.Script(fakemodel.Refuse(529), fakemodel.Say(answer)))
	if err != nil {
		return err
	}
	defer model.Close()
	cfg := config.Default()
	cfg.Listen, cfg.AdminListen, cfg.Upstream.URL, cfg.Proxy.MaxRecoveryAttempts = "127.0.0.1:0", "127.0.0.1:0", model.URL, 0
	s, err := server.Start(server.Options{Config: cfg, Log: io.Discard, Version: d.version})
	if err != nil {
		return err
	}
	defer s.Abort()

	launch := run.Launch{Supervised: true, Patience: server.PatienceOf(&cfg)}
	for s.Supervise(run.News{Launch: launch}); ; s.Supervise(run.News{Launch: launch, Restart: true}) {
		_, _ = d.ask(ctx, "http://"+s.Addr().String()) // it hides its failures, as real agents do
		d.line("agent", "exits with code 0")
		o := s.Supervise(run.News{Launch: launch, Exit: new(run.Exit)})
		if o.Wait != nil {
			d.line("sidecar", fmt.Sprintf("not finished (%s); resuming the agent in %.1f s", o.Wait.Cause, time.Until(o.Wait.Until).Seconds()))
			time.Sleep(time.Until(o.Wait.Until))
			continue
		}
		if d.line("sidecar", fmt.Sprintf("run %s: %s", o.Verdict.State, o.Verdict.Reason)); o.Verdict.State != run.Finished || o.Totals.Restarts != 1 {
			return fmt.Errorf("the run is %s after %d restarts", o.Verdict.State, o.Totals.Restarts)
		}
		return nil
	}
}
