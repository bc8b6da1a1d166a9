package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/run"
)

const (
	maxNewsBytes = 4 << 10
	// maxSettle is how long the verdict waits for the records of an agent's last calls, and maxCount the last line for the journal.
	maxSettle, maxCount = 2 * time.Second, 3 * time.Second
)

// An Outlook adds to the run's what only the sidecar knows.
type Outlook struct {
	run.Outlook
	// Requests counts those that the agent has begun, and Calling is whether one is in flight.
	Requests int64            `json:"requests"`
	Calling  bool             `json:"calling"`
	Sessions handoff.Sessions `json:"sessions"`
	// Report is the command for it, and is empty without checkpoints. Changed counts the run's files, if that was asked for and can be told.
	RunID   string `json:"run_id"`
	Report  string `json:"report"`
	Changed *int   `json:"changed"`
}

// PatienceOf returns the settings that bound supervision.
func PatienceOf(cfg *config.Config) run.Patience {
	return run.Patience{Wait: cfg.Run.MaxWait, Restarts: cfg.Run.MaxRestarts, Idle: cfg.Run.MaxIdle, Time: cfg.Run.MaxTime}
}

// Supervise takes in the news of the agent's supervisor. The settings stand in for the negative parts of its patience.
func (s *Server) Supervise(news run.News) Outlook {
	p, own := &news.Launch.Patience, PatienceOf(&s.config)
	*p = run.Patience{Wait: orElse(p.Wait, own.Wait), Restarts: orElse(p.Restarts, own.Restarts), Idle: orElse(p.Idle, own.Idle), Time: max(p.Time, 0)}
	if news.Exit != nil {
		waitFor(context.Background(), time.Now().Add(maxSettle), func() bool { return s.inFlight.Load() == 0 })
	}
	o := Outlook{
		Outlook: s.recorder.Tell(news), Requests: s.requests.Load(), Calling: s.inFlight.Load() > 0,
		Sessions: s.sessions.get(), RunID: s.config.RunID,
	}
	if code := o.Verdict.Code; news.Exit != nil && code != nil && *code == 0 && news.Exit.For != run.CauseSignal {
		// After any other end, a tool may have been left half done.
		s.recorder.Heard(run.Said{State: agents.Done})
	}
	if s.workspace != nil {
		if news.Count {
			s.countChanges(maxCount)
		}
		o.Changed, o.Report = s.changed.Load(), reportCommand(&s.config)
	}
	return o
}

func orElse[T int | time.Duration](given, otherwise T) T {
	if given < 0 {
		return otherwise
	}
	return given
}

func (s *Server) countChanges(limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), min(limit, maxCount))
	defer cancel()
	s.changed.Store(s.recorder.ChangedFiles(ctx, s.workspace.options.Run.NewFileReader()))
}

func (s *Server) postSupervise(r *http.Request) (int, reply) {
	if s.ownsAgent {
		return failure(http.StatusForbidden, errors.New("this sidecar has started its agent itself"))
	}
	var news run.News
	if err := json.NewDecoder(limited(r, maxNewsBytes)).Decode(&news); err != nil {
		return failure(http.StatusBadRequest, errors.New("this route is for 'sidecar wrap'"))
	}
	if s.workspace != nil {
		s.workspace.awaitFirstTry(r.Context())
	}
	return http.StatusOK, reply{Outlook: new(s.Supervise(news))}
}
