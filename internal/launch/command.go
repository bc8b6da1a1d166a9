package launch

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/term"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
)

// Here returns this process's place.
func Here(environ []string) (agents.Place, error) {
	dir, err := os.Getwd()
	// Agents find their sessions by the real path.
	return agents.Place{Dir: realPath(dir), Env: environ, Terminal: term.IsTerminal(0) && term.IsTerminal(1)}, err
}

// ReadPrompt takes standard input, if the agent would read its whole prompt there. A restore has to add to it.
func ReadPrompt(l *agents.Launch) error {
	if l.Mode != agents.Headless || l.Prompt() != "" || term.IsTerminal(0) {
		return nil
	}
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return fmt.Errorf("read the prompt from standard input: %w", err)
	}
	l.Input = string(input)
	return nil
}

// longHold is under the ten minutes that Claude Code waits for content.
const longHold = 8 * time.Minute

// FitConfig suits the settings to the agent, where the user has not chosen.
func FitConfig(cfg *config.Config, l *agents.Launch) error {
	switch {
	case l.Mode == agents.Headless && !cfg.IsSet("hold") && !cfg.Proxy.LiveReasoning:
		cfg.Proxy.Hold = longHold
	case l.Mode == agents.Interactive && !cfg.IsSet("live_reasoning") && cfg.Proxy.Hold == 0:
		cfg.Proxy.LiveReasoning = true
	}
	if l.Mode == agents.Unknown || !cfg.Checkpoints() {
		return nil
	}
	if dir := l.NewWorktree(); dir != "" {
		if _, inside := within(cfg.Workspace, dir); !inside {
			return fmt.Errorf("%s would work in %s, outside the workspace, where nothing is saved; start in the repository's main directory", l.Name(), dir)
		}
	}
	cfg.Exclude = append(cfg.Exclude, private(l, cfg.Workspace)...)
	return nil
}

func within(dir, path string) (rel string, inside bool) {
	rel, err := filepath.Rel(realPath(dir), realPath(path))
	return rel, err == nil && filepath.IsLocal(rel)
}

// private returns patterns for the agent's logins and for every project's transcripts, if its home is in the workspace.
func private(l *agents.Launch, workspace string) []string {
	home, patterns := l.Private()
	rel, inside := within(workspace, home)
	if !inside {
		return nil
	}
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	for i, pattern := range patterns {
		patterns[i] = strings.TrimSuffix(filepath.Join("/", escape.Replace(rel)), "/") + "/" + pattern
	}
	return patterns
}

// realPath resolves the links in as much of a path as exists.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil || path == filepath.Dir(path) {
		return resolved
	}
	return filepath.Join(realPath(filepath.Dir(path)), filepath.Base(path))
}
