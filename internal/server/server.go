// Package server joins the proxy, checkpoints and telemetry into one running sidecar.
package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/admin"
	"agent-sidecar/internal/boundary"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/sock"
	"agent-sidecar/internal/status"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

const (
	headerTimeout = 30 * time.Second
	// Clients drop idle connections well before this, so the sidecar never closes one under a new request.
	idleTimeout = 30 * time.Minute
	// startWait is how long a request waits for a restore that no startup probe held it back for.
	startWait = time.Minute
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
}

// Server is a running sidecar.
type Server struct {
	config  config.Config
	version string
	started time.Time

	telemetry *telemetry.Telemetry
	log       *slog.Logger
	proxy     *proxy.Proxy
	agent     boundary.Tracker
	workspace *workspace // nil without checkpoints

	front, admin         *http.Server
	frontAddr, adminAddr net.Addr

	inFlight atomic.Int64 // requests that a stop should wait for
	used     atomic.Bool
	stopping atomic.Bool
	draining atomic.Bool
	// releasedLate is set once a tool call went out after the stop began, which shows that the agent still lives.
	releasedLate atomic.Bool
	// writtenBy is when the agent's transcript will have caught up with its last request.
	writtenBy atomic.Pointer[time.Time]

	requestStop func()
	stopWanted  chan struct{}
	stopped     chan struct{} // closed once handoff is set
	handoff     checkpoint.Handoff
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
	s := &Server{config: cfg, version: opts.Version, started: time.Now(), stopWanted: make(chan struct{}), stopped: make(chan struct{})}
	s.requestStop = sync.OnceFunc(func() { close(s.stopWanted) })

	var undo []func()
	defer func() {
		for i := len(undo) - 1; err != nil && i >= 0; i-- {
			undo[i]()
		}
	}()
	var listeners [2]net.Listener
	for i, l := range []struct{ key, address string }{{"listen", cfg.Listen}, {"admin_listen", cfg.AdminListen}} {
		if listeners[i], err = new(net.ListenConfig).Listen(context.Background(), "tcp", l.address); err != nil {
			return nil, fmt.Errorf("%w; choose another address with --%s", err, strings.ReplaceAll(l.key, "_", "-"))
		}
		undo = append(undo, func() { _ = listeners[i].Close() })
	}
	s.frontAddr, s.adminAddr = listeners[0].Addr(), listeners[1].Addr()

	s.telemetry, err = telemetry.New(telemetry.Options{
		LogWriter: opts.Log, LogFormat: telemetry.LogFormat(cfg.LogFormat), LogLevel: cfg.LogLevel,
		RunID: cfg.RunID, Version: opts.Version, SentryTraces: cfg.SentryTraces,
	})
	if err != nil {
		return nil, err
	}
	s.log = s.telemetry.Logger()
	undo = append(undo, func() { s.flush(time.Now().Add(maxFlush)) })

	proxyOptions.Observer, proxyOptions.Gate, proxyOptions.Control = s.telemetry.Requests(), gate{s}, s.control()
	if s.proxy, err = proxy.New(proxyOptions); err != nil {
		return nil, blame(&cfg, err)
	}
	undo = append(undo, func() { s.proxy.Close() })
	if cfg.Checkpoints() {
		if s.workspace, err = s.openWorkspace(opts); err != nil {
			return nil, err
		}
	}

	s.front = s.serve(sock.Listener{Listener: listeners[0]}, http.HandlerFunc(s.serveAgent), 0)
	s.admin = s.serve(listeners[1], admin.Handler(s.readiness, s.telemetry.Metrics(), status.Handler(s.status)), bodyTimeout)
	s.log.Info("sidecar listening", "listen", s.frontAddr.String(), "admin_listen", s.adminAddr.String(), "version", opts.Version)
	for _, warning := range cfg.Warnings {
		s.log.Warn("check the configuration", "error", warning)
	}
	if s.workspace != nil {
		go s.workspace.start()
	} else {
		s.log.Info("sidecar ready")
	}
	return s, nil
}

// Addr returns the address that the agent talks to.
func (s *Server) Addr() net.Addr { return s.frontAddr }

// AdminAddr returns the address of the read-only routes.
func (s *Server) AdminAddr() net.Addr { return s.adminAddr }

// Used reports whether any model request has come.
func (s *Server) Used() bool { return s.used.Load() }

// StopWanted is closed when POST /_sidecar/shutdown asks for [Server.Stop].
func (s *Server) StopWanted() <-chan struct{} { return s.stopWanted }

// Started waits for the first try at making the workspace ready, and returns how it went.
func (s *Server) Started(ctx context.Context) (checkpoint.Startup, error) {
	if s.workspace == nil {
		return checkpoint.Startup{}, nil
	}
	select {
	case <-s.workspace.tried:
		last := *s.workspace.last.Load()
		return last, last.Err
	case <-ctx.Done():
		return checkpoint.Startup{}, ctx.Err()
	}
}

// serve gives each request the timeout, if not 0, to be read and to be answered.
func (s *Server) serve(l net.Listener, handler http.Handler, timeout time.Duration) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{
		Handler: handler, Protocols: &protocols,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: timeout, WriteTimeout: timeout, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("sidecar cannot accept connections", "error", err)
			s.requestStop()
		}
	}()
	return server
}

func (s *Server) serveAgent(w http.ResponseWriter, r *http.Request) {
	control := strings.HasPrefix(r.URL.Path, "/_sidecar/")
	if s.workspace != nil && r.Method == http.MethodPost && (!control || r.URL.Path == checkpointRoute) {
		s.workspace.awaitFirstTry(r.Context())
	}
	// A GET may be an event stream that never ends.
	if !control && r.Method != http.MethodGet {
		s.inFlight.Add(1)
		defer s.inFlight.Add(-1)
	}
	s.proxy.ServeHTTP(w, r)
}

var errStopping = errors.New("the sidecar is stopping")

func (s *Server) readiness() error {
	if s.stopping.Load() {
		return errStopping
	}
	return s.workspace.usable()
}

func (s *Server) status() status.Document {
	doc := status.Document{
		Version: s.version, RunID: s.config.RunID, Started: s.started, Ready: true,
		Proxy: s.proxy.Status(), Recoveries: s.telemetry.Recent(),
	}
	if err := s.readiness(); err != nil {
		doc.Ready, doc.NotReady = false, err.Error()
	}
	if s.workspace != nil {
		doc.Checkpoints = new(s.workspace.coordinator.Status())
	}
	return doc
}
