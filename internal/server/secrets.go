package server

import (
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/secret"
)

// watchSecrets returns what the journal must not store. In a pod, the wrapper tells of the agent's own variables.
func watchSecrets(cfg *config.Config, environ []string) *secret.Watcher {
	w := new(secret.Watcher)
	if cfg.Checkpoints() {
		w.Workspace, w.MarksFile = run.RealPath(cfg.Workspace), handoff.AgentDirOf(cfg.StateDir).MarksFile()
		w.AddEnviron(environ, cfg.KeyVariables()...)
	}
	return w
}
