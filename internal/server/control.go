package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/secret"
)

const (
	// HooksRoute takes hooks' payloads, and an agent's own reports.
	HooksRoute      = "/_sidecar/agent-state"
	checkpointRoute = "/_sidecar/checkpoint"
	routesRoute     = "/_sidecar/routes"
	superviseRoute  = "/_sidecar/supervise"

	// A hook's payload can hold a whole file that a tool read or wrote.
	maxReportBytes  = 32 << 20
	maxDeclareBytes = 1 << 20
	maxDeclarePaths = 1000
)

// reply is the body of every answer under /_sidecar/. It must be {} for a hook,
// since Claude Code takes what it finds there as instructions.
type reply struct {
	Hook       *hookOutput `json:"hookSpecificOutput,omitempty"`
	Error      string      `json:"error,omitempty"`
	Generation uint64      `json:"generation,omitempty"`
	// Routes maps each prefix to its upstream's origin.
	Routes map[string]string `json:"routes,omitempty"`
	*saved
	*stopped
	*declared
	*Outlook
}

// hookOutput adds to what the model gets with a user's prompt.
type hookOutput struct {
	Event   string `json:"hookEventName"`
	Context string `json:"additionalContext"`
}

type saved struct {
	Outcome     coordinator.Outcome `json:"outcome"`
	Clean       bool                `json:"clean"`
	Forced      bool                `json:"forced"`
	Partial     bool                `json:"partial"`
	Files       int64               `json:"files"`
	Bytes       int64               `json:"bytes"`
	StoredBytes int64               `json:"stored_bytes"`
}

type stopped struct {
	Safe  bool              `json:"safe"`
	Final coordinator.Final `json:"final,omitempty"`
}

type declared struct {
	Accepted int       `json:"accepted"`
	Refused  []refusal `json:"refused"`
}

type refusal struct {
	Path  string `json:"path"`
	Error string `json:"error"`
}

var errNoCheckpoints = errors.New("checkpoints are off; start the sidecar with --workspace, --store, --run-id and --state-dir")

// controlHandler serves the routes under /_sidecar/.
func (s *Server) controlHandler() http.Handler {
	routes := map[string]func(*http.Request) (int, reply){
		checkpointRoute:      s.postCheckpoint,
		HooksRoute:           s.postAgentState,
		"/_sidecar/declare":  s.postDeclare,
		superviseRoute:       s.postSupervise,
		routesRoute:          s.postRoutes,
		"/_sidecar/shutdown": s.postShutdown,
	}
	return withBodyLimits(func(w http.ResponseWriter, r *http.Request) {
		var code int
		var body reply
		switch route := routes[r.URL.Path]; {
		case route == nil:
			code, body = failure(http.StatusNotFound, errors.New("no such route; /_sidecar/ has checkpoint, agent-state, declare, routes and shutdown"))
		case r.Method != http.MethodPost:
			w.Header().Set("Allow", http.MethodPost)
			code, body = failure(http.StatusMethodNotAllowed, errors.New("use POST"))
		default:
			code, body = route(r)
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(body) // only a caller that has left can make it fail
	})
}

func failure(code int, err error) (int, reply) {
	var tooLarge *http.MaxBytesError
	switch {
	case errors.As(err, &tooLarge):
		code, err = http.StatusRequestEntityTooLarge, fmt.Errorf("the body is over the limit of %dMiB", tooLarge.Limit>>20)
	case errors.Is(err, os.ErrDeadlineExceeded) && code == http.StatusBadRequest:
		code, err = http.StatusRequestTimeout, fmt.Errorf("the body did not arrive within %v", bodyTimeout)
	case errors.Is(err, checkpoint.ErrFenced):
		code = http.StatusConflict
	case errors.Is(err, coordinator.ErrStopping):
		code = http.StatusServiceUnavailable
	}
	return code, reply{Error: err.Error()}
}

func (s *Server) postCheckpoint(r *http.Request) (int, reply) {
	if s.workspace == nil {
		return failure(http.StatusConflict, errNoCheckpoints)
	}
	force, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("force"), "false"))
	if err != nil {
		return failure(http.StatusBadRequest, errors.New("force must be true or false"))
	}
	if err := s.workspace.usable(); err != nil {
		return failure(http.StatusServiceUnavailable, err)
	}
	a, err := s.workspace.coordinator.Checkpoint(r.Context(), force)
	if err != nil {
		return failure(http.StatusInternalServerError, err)
	}
	return http.StatusOK, reply{Generation: a.Generation, saved: &saved{
		Outcome: a.Outcome, Clean: a.Clean && a.Unreadable == 0, Forced: a.Forced, Partial: a.Unreadable > 0,
		Files: a.Files, Bytes: a.Bytes, StoredBytes: a.StoredBytes,
	}}
}

func (s *Server) postAgentState(r *http.Request) (int, reply) {
	report, err := run.ParseSaid(limited(r, maxReportBytes))
	if err != nil {
		return failure(http.StatusBadRequest, err)
	}
	if report.State == agents.Busy && !report.Hook {
		// The reply waits for a read as tool calls do. A hook's calls have waited already.
		if err := s.workspace.checkpoints().BeginStep(r.Context(), func() error {
			s.recorder.Heard(report)
			return nil
		}); err != nil {
			return failure(http.StatusServiceUnavailable, err)
		}
		return http.StatusOK, reply{}
	}
	s.recorder.Heard(report)
	switch {
	case report.State == agents.Busy && s.workspace != nil:
		s.workspace.coordinator.NoteActivity()
		if report.Prompt {
			if note := s.recorder.TellOfUndo(r.Context()); note != "" {
				return http.StatusOK, reply{Hook: &hookOutput{"UserPromptSubmit", note}}
			}
		}
	case !s.workspace.savesSteps() || report.State == agents.Unchanged:
	case report.Hook:
		s.workspace.coordinator.Idle(turnOverDelay)
	default:
		s.workspace.coordinator.Idle(0)
	}
	return http.StatusOK, reply{}
}

// postRoutes tells `wrap` which provider its agent will reach. A path may hold a secret, and is left out.
func (s *Server) postRoutes(*http.Request) (int, reply) {
	origins := map[string]string{}
	for _, route := range s.proxy.options.Routes {
		if u, err := url.Parse(route.Upstream.URL); err == nil {
			origins[route.Prefix] = u.Scheme + "://" + u.Host
		}
	}
	return http.StatusOK, reply{Routes: origins}
}

func (s *Server) postDeclare(r *http.Request) (int, reply) {
	if s.workspace == nil {
		return failure(http.StatusConflict, errNoCheckpoints)
	}
	paths, err := parseDeclarations(limited(r, maxDeclareBytes))
	if err != nil {
		return failure(http.StatusBadRequest, err)
	}
	result := &declared{Refused: []refusal{}}
	for _, d := range paths {
		if !s.config.DeclareCredentials && secret.IsCredential(d.Path) {
			result.Refused = append(result.Refused, refusal{Path: d.Path, Error: "it is a credential file, and declare_credentials is off"})
		} else if err := s.workspace.coordinator.Declare(d); err != nil {
			result.Refused = append(result.Refused, refusal{Path: d.Path, Error: err.Error()})
		} else {
			result.Accepted++
		}
	}
	if n := len(result.Refused); n > 0 {
		return http.StatusUnprocessableEntity, reply{Error: fmt.Sprintf("%d of %d paths were refused", n, len(paths)), declared: result}
	}
	return http.StatusOK, reply{declared: result}
}

// parseDeclarations reads what a declarations file holds, though here the path alone will do.
func parseDeclarations(body io.Reader) ([]coordinator.Declaration, error) {
	var paths []coordinator.Declaration
	for decoder := json.NewDecoder(body); len(paths) <= maxDeclarePaths; {
		line := coordinator.Declaration{Version: 1, Kind: "file"}
		var tooLarge *http.MaxBytesError
		switch err := decoder.Decode(&line); {
		case errors.Is(err, io.EOF) && len(paths) > 0:
			return paths, nil
		case errors.As(err, &tooLarge), errors.Is(err, os.ErrDeadlineExceeded):
			return nil, err
		case err != nil || line.Path == "" || line.Check() != nil:
			return nil, fmt.Errorf(`declaration %d is not a JSON object of the form {"version":1,"kind":"file","path":"/abs"}`, len(paths)+1)
		}
		paths = append(paths, line)
	}
	return nil, fmt.Errorf("one request may declare at most %d paths", maxDeclarePaths)
}

func (s *Server) postShutdown(r *http.Request) (int, reply) {
	if !s.config.ShutdownRoute {
		return failure(http.StatusForbidden, errors.New("this route is off unless shutdown_route is true; the sidecar stops on SIGTERM"))
	}
	s.stop.request()
	h, ok := s.stop.await(r.Context())
	if !ok {
		return failure(http.StatusServiceUnavailable, errStopping)
	}
	body := reply{Generation: h.Generation, stopped: &stopped{Safe: h.Safe, Final: h.Final}}
	if !h.Safe {
		body.Error = h.Err.Error()
		return http.StatusInternalServerError, body
	}
	return http.StatusOK, body
}
