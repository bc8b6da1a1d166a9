package agents

import (
	"slices"
)

// EndsTask reports whether a tool is the named agent's way to end.
func EndsTask(agent, tool string) bool {
	return slices.ContainsFunc(known, func(a Agent) bool { return a.Name == agent && a.ends != nil && a.ends(tool) })
}

func named(names string) func(string) bool {
	return func(name string) bool { return listed(names, name) }
}

// PrintsOneResult reports whether standard output is to be one JSON value.
func (l *Launch) PrintsOneResult() bool { return l.line.value(l.agent.formatFlags) == "json" }

// MeantToEnd reports whether an agent that exited with 0 in mid-task may have been told to by its user.
func (l *Launch) MeantToEnd(s Session) bool {
	return l.agent.stoppedByHook != nil && l.agent.stoppedByHook(l, s)
}
