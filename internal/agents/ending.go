package agents

import (
	"iter"
	"os"
	"slices"
	"strings"
)

// EndsTask reports whether a tool is the named agent's way to end.
func EndsTask(agent, tool string) bool {
	return slices.ContainsFunc(known, func(a Agent) bool { return a.Name == agent && listed(a.endingTool, tool) })
}

// PrintsOneResult reports whether standard output is to be one JSON value.
func (l *Launch) PrintsOneResult() bool { return l.line.value(l.agent.formatFlags) == "json" }

// MeantToEnd reports whether an agent that exited with 0 in mid-task may have been told to by its user.
func (l *Launch) MeantToEnd(s Session) bool {
	return l.agent.meantToEnd != nil && l.agent.meantToEnd(l, s)
}

// lastRecords yields those of a session's transcript, the last first.
func lastRecords(s Session) iter.Seq2[int, string] {
	content, _ := os.ReadFile(s.Path) // without it there are none
	return slices.Backward(strings.Split(string(content), "\n"))
}
