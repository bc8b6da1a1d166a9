package server

import (
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/secret"
)

// watchSecrets returns what the journal and spans must not hold. In a pod, the wrapper tells of the agent's own variables.
func watchSecrets(cfg *config.Config, opts Options, traceContent bool) *secret.Watcher {
	w := new(secret.Watcher)
	switch {
	case cfg.Checkpoints():
		w.Workspace, w.MarksFile = run.RealPath(cfg.Workspace), handoff.AgentDirOf(cfg.StateDir).MarksFile()
	case !traceContent:
		return w
	case opts.Command != nil: // the agent works where the sidecar was started
		w.Workspace = run.RealPath(".")
	}
	if w.AddEnviron(opts.Environ, cfg.KeyVariables()...); traceContent {
		w.Command(opts.Command)
	}
	return w
}
