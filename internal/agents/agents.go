// Package agents holds what the sidecar knows of particular coding agents.
// An agent is one [Agent] value in a file of its own, and one entry in known.
package agents

import (
	"context"
	"slices"
)

// Agent is what is known of one agent.
type Agent struct {
	// Name is the agent's command, and pkg its npm package.
	Name, pkg string

	// home is the agent's directory, relative to the user's. findHome knows what moves it.
	home     string
	findHome func(*Launch) string
	// history is what it keeps of every project's conversations, as patterns from home; a final slash
	// means a directory. Package secret lists its logins.
	history []string
	// marks are pairs of names, any of which shows a directory to be its home.
	marks [][2]string

	// subagentTools are the tools that do nothing but start a subagent.
	subagentTools []string
	// endingTool is the one whose call is its answer.
	endingTool string
	background []background
	tools      tools
	// read fills in what the agent's own headers say, and leaves other clients' requests alone.
	read readFunc

	// meantToEnd reports whether a hook or an extension of the user's may have ended the task. It may be nil.
	meantToEnd func(*Launch, Session) bool
	// formatFlags ask for one result, when they are "json".
	formatFlags string

	syntax syntax
	// understand reads the command line.
	understand func(*Launch) Command
	// point sends the agent's model calls and hooks to the sidecar, and changes no file of the user's.
	point func(context.Context, *pointer) error
	// resumeFlags ask for an earlier session. They are taken off the command before resume or begin is called.
	resumeFlags string
	// resume makes the command carry on a session. begin makes it start one, and returns its id.
	// An agent that names the session in its requests needs no begin.
	resume func(l *Launch, s Session)
	begin  func(*Launch) (id string)

	// detaching are the flags and commands that start sessions which outlive the agent's process.
	detaching string
	// makesWorktrees is set if it has the flag --worktree.
	makesWorktrees bool

	// transcripts returns the directory of the sessions at work in a directory, and patterns for their files.
	// It is nil for an agent with a database.
	transcripts func(l *Launch, workDir string) (dir string, patterns []string)
	database    *database
}

// known is never changed. It is a variable so that a request does not pay for building it.
// Where two claim a request, the later one wins.
var known = []Agent{gemini(), opencode(), pi(), qwen(), codex(), claude()}

// Names returns the known agents' names, sorted.
func Names() []string {
	names := make([]string, len(known))
	for i, a := range known {
		names[i] = a.Name
	}
	slices.Sort(names)
	return names
}

// StartsSubagent reports whether a tool of this name only starts a subagent.
func StartsSubagent(tool string) bool {
	return slices.ContainsFunc(known, func(a Agent) bool { return slices.Contains(a.subagentTools, tool) })
}
