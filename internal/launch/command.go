package launch

import (
	"context"
	"fmt"
	"io"
	"os"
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
	// OnlyChild promises that nothing else is started meanwhile, so that orphans may be reaped.
	OnlyChild bool
	// TrustWorkspace lets the workspace's files name the agent's server.
	TrustWorkspace bool

	argv, env []string
	scratch   string
	tunnel    *tunnel
	// input is the prompt, if standard input had it.
	input        string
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

// Suit fits the settings to the agent, where the user has not chosen.
func (c *Command) Suit(cfg *config.Config) {
	switch {
	case c.Is(agents.Headless) && !cfg.IsSet("hold") && !cfg.Proxy.LiveReasoning:
		cfg.Proxy.Hold = longHold
	case c.Is(agents.Interactive) && !cfg.IsSet("live_reasoning") && cfg.Proxy.Hold == 0:
		cfg.Proxy.LiveReasoning = true
	}
	if cfg.Checkpoints() {
		cfg.Exclude = append(cfg.Exclude, c.private(cfg.Workspace)...)
	}
}

// private returns patterns for the agent's logins and for every project's transcripts, if its home is in the workspace.
func (c *Command) private(workspace string) []string {
	if c.Known == nil {
		return nil
	}
	home, patterns := c.Known.Private()
	rel, err := filepath.Rel(realPath(workspace), realPath(home))
	if err != nil || !filepath.IsLocal(rel) {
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

// Converse makes a known agent start or resume the run's conversation, which is kept in dir.
func (c *Command) Converse(ctx context.Context, dir string, b Beginning) error {
	if c.Known == nil {
		return nil
	}
	b.Input = c.input
	conversation, input, err := Converse(ctx, c.Known, dir, b)
	if err == nil {
		c.input = input
		c.conversation.Store(conversation)
	}
	return err
}

// Conversation returns nil unless [Command.Converse] has begun one.
func (c *Command) Conversation() *Conversation { return c.conversation.Load() }

// CopyTranscripts is for just before a checkpoint's read.
func (c *Command) CopyTranscripts(seen handoff.Sessions) error {
	if conversation := c.Conversation(); conversation != nil {
		return conversation.Save(seen)
	}
	return nil
}

// Start starts the agent. Its error is an [*ExitError].
func (c *Command) Start() (*Agent, error) {
	if c.Known == nil {
		return start(c.argv, c.env, os.Stdin, c.OnlyChild)
	}
	stdin := os.Stdin
	if c.input != "" {
		read, write, err := os.Pipe()
		if err != nil {
			return nil, cannotStart(err)
		}
		defer read.Close()
		go func() {
			_, _ = io.WriteString(write, c.input) // the agent may have exited
			_ = write.Close()
		}()
		stdin = read
	}
	return start(c.Known.Argv(), c.Known.Env(), stdin, c.OnlyChild)
}

// Close removes the settings that were made for this start.
func (c *Command) Close() {
	_ = os.RemoveAll(c.scratch)
	if c.tunnel != nil {
		_ = c.tunnel.Close()
	}
}
