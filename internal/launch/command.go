package launch

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
)

// NoAgent is the name that turns off all that is done for a known agent.
const NoAgent = "none"

// Command is the agent's command line, from the user's words to its start.
type Command struct {
	// Known is nil for a program that the sidecar knows nothing of, and for a command that runs no task.
	Known *agents.Launch
	// Terminal is set if both standard input and output are one.
	Terminal bool
	// TrustWorkspace lets the workspace's files name the agent's server.
	TrustWorkspace bool

	argv, env []string
	scratch   string
	tunnel    *tunnel
	// input is the prompt, if standard input had it.
	input string
	// stdin, if set, is what else the agent reads in place of our own.
	stdin        io.Reader
	first        resumable
	conversation atomic.Pointer[Conversation]
}

// NewCommand recognises the agent by name, or else by its program. The caller must call [Command.Close].
func NewCommand(name string, argv, environ []string) (_ *Command, err error) {
	c := &Command{argv: argv, env: environ, Terminal: term.IsTerminal(0) && term.IsTerminal(1)}
	if name == NoAgent {
		return c, nil
	}
	place := agents.Place{Env: environ, Terminal: c.Terminal}
	// Agents find their sessions by the real path.
	if place.Dir, err = os.Getwd(); err == nil {
		place.Dir, err = filepath.EvalSymlinks(place.Dir)
	}
	if err != nil {
		return nil, err
	}
	place.Scratch = func() (_ string, err error) {
		if c.scratch == "" {
			c.scratch, err = os.MkdirTemp("", "agent-sidecar-")
		}
		return c.scratch, err
	}
	if c.Known, err = agents.New(name, argv, place); err != nil {
		return nil, err
	}
	if c.Known != nil && c.Known.Mode == agents.Utility {
		c.Known = nil
	}
	return c, nil
}

// Is reports whether the agent is known, and is used in this way.
func (c *Command) Is(mode agents.Mode) bool { return c.Known != nil && c.Known.Mode == mode }

// ReadPrompt takes standard input, if the agent would read its whole prompt there. A restore has to add to it.
func (c *Command) ReadPrompt() error {
	if !c.Is(agents.Headless) || c.Known.Prompt() != "" || term.IsTerminal(0) {
		return nil
	}
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return fmt.Errorf("read the prompt from standard input: %w", err)
	}
	c.input = string(input)
	return nil
}

// longHold is under the ten minutes that Claude Code waits for content.
const longHold = 8 * time.Minute

// FitConfig suits the settings to the agent, where the user has not chosen.
func (c *Command) FitConfig(cfg *config.Config) error {
	switch {
	case c.Is(agents.Headless) && !cfg.IsSet("hold") && !cfg.Proxy.LiveReasoning:
		cfg.Proxy.Hold = longHold
	case c.Is(agents.Interactive) && !cfg.IsSet("live_reasoning") && cfg.Proxy.Hold == 0:
		cfg.Proxy.LiveReasoning = true
	}
	if c.Known == nil || !cfg.Checkpoints() {
		return nil
	}
	if dir := c.Known.NewWorktree(); dir != "" {
		if _, inside := within(cfg.Workspace, dir); !inside {
			return fmt.Errorf("%s would work in %s, outside the workspace, where nothing is saved; start in the repository's main directory", c.Known.Name(), dir)
		}
	}
	cfg.Exclude = append(cfg.Exclude, c.private(cfg.Workspace)...)
	return nil
}

func within(dir, path string) (rel string, inside bool) {
	rel, err := filepath.Rel(realPath(dir), realPath(path))
	return rel, err == nil && filepath.IsLocal(rel)
}

// private returns patterns for the agent's logins and for every project's transcripts, if its home is in the workspace.
func (c *Command) private(workspace string) []string {
	home, patterns := c.Known.Private()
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

// Point sends the agent's model calls to the sidecar.
func (c *Command) Point(ctx context.Context, s agents.Sidecar) error {
	if c.Known == nil {
		c.env = s.Env
		return nil
	}
	s.TrustWorkspace = c.TrustWorkspace
	s.Tunnel = func(proxy string) (_ string, err error) {
		if c.tunnel, err = openTunnel(s.URL, proxy); err != nil {
			return "", err
		}
		return c.tunnel.url(), nil
	}
	return c.Known.Point(ctx, s)
}

// OpenConversation makes a known agent start or resume the run's conversation, which is kept in dir.
func (c *Command) OpenConversation(ctx context.Context, dir string, b Beginning) error {
	if c.Known == nil {
		return nil
	}
	b.Input = c.input
	conversation, input, err := openConversation(ctx, c.Known, dir, b)
	if err == nil {
		c.input = input
		c.conversation.Store(conversation)
	}
	return err
}

// Conversation returns nil unless [Command.OpenConversation] has begun one.
func (c *Command) Conversation() *Conversation { return c.conversation.Load() }

// CopyTranscripts is for just before a checkpoint's read.
func (c *Command) CopyTranscripts(seen handoff.Sessions) error {
	if conversation := c.Conversation(); conversation != nil {
		return conversation.Save(seen)
	}
	return nil
}

// Given returns the command as the user gave it.
func (c *Command) Given() []string { return c.argv }

// Cmd returns the command as it now stands.
func (c *Command) Cmd() *exec.Cmd {
	if c.Known != nil {
		return c.Known.Cmd()
	}
	cmd := exec.Command(c.argv[0], c.argv[1:]...)
	cmd.Env = c.env
	return cmd
}

// Input returns what the agent is to read, or nil for our own standard input.
func (c *Command) Input() io.Reader {
	if c.input != "" {
		return strings.NewReader(c.input)
	}
	return c.stdin
}

// Close removes the settings that were made for this start.
func (c *Command) Close() {
	_ = os.RemoveAll(c.scratch)
	if c.tunnel != nil {
		_ = c.tunnel.Close()
	}
}
