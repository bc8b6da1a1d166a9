// Package agents holds what the sidecar knows of particular coding agents.
// An agent is one [Agent] value in a file of its own, and one entry in [All].
package agents

import "slices"

// Agent is what is known of one agent. Only Name is required.
type Agent struct {
	// Name is the agent's command.
	Name string
	// Home is the agent's directory, relative to the user's.
	Home string
	// Secrets are its logins and the like, relative to Home. One that ends in a slash is a directory.
	Secrets []string
	// SubagentTools are the tools that do nothing but start a subagent.
	SubagentTools []string

	// read fills in what the agent's own headers say, and leaves other clients' requests alone.
	read readFunc
}

// known is never changed. It is a variable so that a request does not pay for building it.
// Where two claim a request, the later one wins.
var known = []Agent{gemini(), opencode(), qwen(), codex(), claude()}

// All returns every known agent.
func All() []Agent { return slices.Clone(known) }

// StartsSubagent reports whether a tool of this name only starts a subagent.
func StartsSubagent(tool string) bool {
	return slices.ContainsFunc(known, func(a Agent) bool { return slices.Contains(a.SubagentTools, tool) })
}

// Secrets returns every agent's secrets, relative to a user's home directory.
func Secrets() []string {
	var paths []string
	for _, a := range known {
		for _, secret := range a.Secrets {
			paths = append(paths, a.Home+"/"+secret)
		}
	}
	return paths
}
