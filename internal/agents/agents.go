// Package agents holds what the sidecar knows of particular coding agents.
// An agent is one [Agent] value in a file of its own, and one entry in known.
package agents

import (
	"context"
	"net/http"
	"slices"
)

// Agent is what is known of one agent.
type Agent struct {
	// Name is the agent's command, and pkg its npm package.
	Name, pkg string

	// home is the agent's directory, relative to the user's. movedHome, which starts with a variable, is where it is if that is set.
	home, movedHome string
	// history is what it keeps of every project's conversations, as patterns from home; a final slash
	// means a directory. Package secret lists its logins.
	history []string
	// marks are pairs of names, any of which shows a directory to be its home.
	marks [][2]string

	// subagentTools are the tools that do nothing but start a subagent.
	subagentTools []string
	// delegate is a tool that starts one too, and is trusted only to say where that belongs in a trace.
	delegate string
	// endingTool is the one whose call is its answer.
	endingTool string
	background []background
	tools      tools
	// read fills in what the agent's own headers say, and leaves other clients' requests alone.
	read func(http.Header, Request) Request

	// meantToEnd reports whether a hook or an extension of the user's ended the task, given the transcript's records, the last first.
	meantToEnd func(l *Launch, records []string) bool

	syntax syntax
	// These tell how the command uses the agent. See [line.matches]. With piped, it is headless without a terminal too.
	utility, driven, headless string
	piped                     bool
	// sessionFlags name the session to resume.
	sessionFlags string
	// format returns that of its output, if it has one called "json" that is a single value.
	format func(*Launch) string
	// modelFlags name a model as its provider does, unless the value is among modelAliases.
	modelFlags, modelAliases string
	// findPrompt finishes reading a command that runs a task, given its plain words.
	findPrompt func(l *Launch, words line)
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
	// It is nil for opencode, which has a [Database].
	transcripts func(l *Launch, workDir string) (dir string, patterns []string)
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
