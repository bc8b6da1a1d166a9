package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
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

// The bounds on reading beside a prompt: an open pipe may never be written to, or never end.
const attachedWait, maxAttached = time.Second, 16 << 20

// ReadInput takes what standard input adds to a headless agent's task. A restore has to tell one task from another, and to add to it.
func ReadInput(l *agents.Launch) error {
	if l.Mode != agents.Headless || term.IsTerminal(0) {
		return nil
	}
	if l.Prompt() != "" {
		attached, _ := io.ReadAll(io.LimitReader(stdinUntil(time.Now().Add(attachedWait)), maxAttached)) // the agent may have no use for it
		l.Attached = string(attached)
		return nil
	}
	input, err := io.ReadAll(os.Stdin)
	if l.Input = string(input); err != nil {
		return fmt.Errorf("read the prompt from standard input: %w", err)
	}
	return nil
}

// stdinUntil ends at a deadline, which a descriptor that we have inherited cannot be given.
type stdinUntil time.Time

func (deadline stdinUntil) Read(p []byte) (int, error) {
	ready, err := unix.Poll([]unix.PollFd{{Events: unix.POLLIN}}, int(max(time.Until(time.Time(deadline)), 0).Milliseconds()))
	switch {
	case errors.Is(err, unix.EINTR):
		return 0, nil
	case ready < 1:
		return 0, io.EOF
	}
	return os.Stdin.Read(p)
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
