// Package server joins the proxy, checkpoints and telemetry into one running sidecar.
package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/admin"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/sock"
	"agent-sidecar/internal/status"
	"agent-sidecar/telemetry"
)

// Options configures a [Server].
type Options struct {
	Config config.Config
	// Environ, in the form of os.Environ, holds the routes' keys and the prepare command's variables.
	Environ []string
	Log     io.Writer
	Version string
	// NeverRestore refuses a run that has a history.
	NeverRestore bool
	// Command is the agent's, if the caller starts it. The routes are then left to [Server.Route]:
	// the settings that name a gateway may be among the files to restore.
	Command []string
	// KeepsArguments says that the journal exposes nothing new by keeping the arguments of tool calls.
	KeepsArguments bool
	// Transcripts, if set, takes the place of a pod's wrapper.
	Transcripts handoff.Transcripts
}

// Server is a running sidecar. Its own fields never change after Start.
type Server struct {
	config  config.Config
	version string
	started time.Time
	// ownsAgent is set if the caller starts the agent, so that no wrapper may speak for it.
	ownsAgent bool

	telemetry    *telemetry.Telemetry
	proxy        *routing
	sessions     sessions
	recorder     *run.Recorder
	gate         *gate
	workspace    *workspace // nil without checkpoints
	front, admin *port
	stop         *stopSignal
	scrapes      *scrapes
	inFlight     atomic.Int64 // requests that a stop should wait for
	requests     atomic.Int64 // all such so far
	changed      atomic.Pointer[int]
}

// Start listens, and returns while the workspace is made ready in the background. The caller must call [Server.Stop].
func Start(opts Options) (_ *Server, err error) {
	cfg := opts.Config
	proxyOptions, err := Check(&cfg, opts.Environ)
	if err == nil && cfg.Checkpoints() {
		err = cfg.Require(config.CheckpointKeys()...)
	}
	if err != nil {
		return nil, err
	}
	s := &Server{config: cfg, version: opts.Version, started: time.Now(), stop: newStopSignal(), scrapes: newScrapes(&cfg, opts), ownsAgent: opts.Command != nil}

	var undo []func()
	defer func() {
		for i := len(undo) - 1; err != nil && i >= 0; i-- {
			undo[i]()
		}
	}()
	if s.front, err = listen(cfg.Listen, "listen"); err != nil {
		return nil, err
	}
	undo = append(undo, func() { _ = s.front.listener.Close() })
	if s.admin, err = listen(cfg.AdminListen, "admin-listen"); err != nil {
		return nil, err
	}
	undo = append(undo, func() { _ = s.admin.listener.Close() })

	s.telemetry, err = telemetry.New(telemetry.Options{
		LogWriter: opts.Log, LogText: cfg.LogFormat == "text", LogLevel: cfg.LogLevel,
		RunID: cfg.RunID, Version: opts.Version, SentryTraces: cfg.SentryTraces, TraceContent: cfg.TraceContent, Labels: cfg.Run.Labels.Present(),
		SentryMonitor: cfg.SentryMonitor, Report: reportCommand(&cfg), TraceURL: cfg.Run.TraceURL, SharesAddress: opts.Command != nil,
	})
	if err != nil {
		return nil, err
	}
	log := s.telemetry.Logger()
	undo = append(undo, func() { s.flush(time.Now().Add(maxFlush)) })

	if cfg.Checkpoints() {
		if s.workspace, err = openWorkspace(&s.config, opts, &s.sessions, s.telemetry); err != nil {
			return nil, err
		}
		undo = append(undo, s.workspace.close)
		s.recorder, proxyOptions.Joins = s.workspace.recorder, &s.workspace.joins.Joins
	} else {
		s.recorder = newRecorder(&cfg, opts, nil, s.telemetry)
	}
	s.gate = &gate{recorder: s.recorder, workspace: s.workspace, sessions: &s.sessions, transcriptDelay: cfg.TranscriptDelay, countsSteps: cfg.Run.MaxSteps > 0}
	proxyOptions.Observer, proxyOptions.Gate = s.recorder.Requests(s.telemetry.Requests()), s.gate
	limits := limitsOf(&cfg)
	limits.Time = 0 // it holds whatever is called
	// Where nobody keeps a bill, a request goes as it came.
	proxyOptions.RefuseUncounted, proxyOptions.AskUsage = limits.Any(), limits.Any() || cfg.Checkpoints() || s.ownsAgent
	proxyOptions.Control = s.controlHandler()
	if s.proxy = (&routing{options: proxyOptions}); !s.ownsAgent {
		if err := s.proxy.build(proxyOptions.Routes); err != nil {
			return nil, blame(&cfg, err)
		}
	}

	s.front.listener = sock.Listener{Listener: s.front.listener}
	s.front.serve(http.HandlerFunc(s.serveAgent), 0, log, s.stop.request)
	s.admin.serve(admin.Handler(s.readiness, s.scrapes.watch(s.telemetry.Metrics()), status.Handler(s.status)), bodyTimeout, log, s.stop.request)
	log.Info("sidecar listening", "listen", s.Addr().String(), "admin_listen", s.AdminAddr().String(), "version", opts.Version)
	for _, warning := range cfg.Warnings {
		log.Warn("check the configuration", "error", warning)
	}
	if s.workspace != nil {
		go s.workspace.start(s.stop.request)
	} else {
		log.Info("sidecar ready")
	}
	return s, nil
}

// Addr returns the address that the agent talks to.
func (s *Server) Addr() net.Addr { return s.front.listener.Addr() }

// AdminAddr returns the address of the read-only routes.
func (s *Server) AdminAddr() net.Addr { return s.admin.listener.Addr() }

// StopWanted is closed when POST /_sidecar/shutdown asks for [Server.Stop].
func (s *Server) StopWanted() <-chan struct{} { return s.stop.wanted }

// Started waits for the first try at making the workspace ready, and returns how it went.
func (s *Server) Started(ctx context.Context) (coordinator.Startup, error) {
	if s.workspace == nil {
		return coordinator.Startup{}, nil
	}
	select {
	case <-s.workspace.tried:
		last := *s.workspace.last.Load()
		return last, last.Err
	case <-ctx.Done():
		return coordinator.Startup{}, ctx.Err()
	}
}

func (s *Server) serveAgent(w http.ResponseWriter, r *http.Request) {
	isControl := strings.HasPrefix(r.URL.Path, "/_sidecar/")
	if s.workspace != nil && r.Method == http.MethodPost && (!isControl || r.URL.Path == checkpointRoute) {
		s.workspace.awaitFirstTry(r.Context())
	}
	// A GET may be an event stream that never ends.
	if !isControl && r.Method != http.MethodGet {
		s.requests.Add(1)
		s.inFlight.Add(1)
		defer s.inFlight.Add(-1)
	}
	s.proxy.ServeHTTP(w, r)
}

var errStopping = errors.New("the sidecar is stopping")

func (s *Server) readiness() error {
	if s.gate.stopping.Load() {
		return errStopping
	}
	return s.workspace.usable()
}

func (s *Server) status() status.Document {
	doc := status.Document{
		Version: s.version, RunID: s.config.RunID, Started: s.started, Ready: true,
		Proxy: s.proxy.Status(), Recoveries: s.telemetry.Recent(),
	}
	doc.Run.Verdict, doc.Run.Wait = s.recorder.Verdict()
	if err := s.readiness(); err != nil {
		doc.Ready, doc.NotReady = false, err.Error()
	}
	if s.workspace != nil {
		doc.Checkpoints = new(s.workspace.coordinator.Status())
	}
	return doc
}
