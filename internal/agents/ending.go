package agents

import (
	"os"
	"slices"
	"strings"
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

// MeantToEnd reports whether a session's transcript says that the agent chose to end after its last step.
func (l *Launch) MeantToEnd(s Session) bool {
	if l.agent.stopped == nil {
		return false
	}
	content, _ := os.ReadFile(s.Path) // without it nothing says so
	for _, record := range slices.Backward(strings.Split(string(content), "\n")) {
		if stopped, decides := l.agent.stopped(record); decides {
			return stopped
		}
	}
	return false
}
