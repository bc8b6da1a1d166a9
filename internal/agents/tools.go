package agents

import (
	"regexp"
	"slices"
	"strings"
)

// tools is what differs between two calls of an agent's tools that do the same.
type tools struct {
	// remarks are the arguments of its shell tool that a model words anew each time.
	remarks []string
	stamps  []stamp
	// polls reports whether a call only waits for a running command. It may be nil.
	polls func(tool, arguments string) bool
}

// A stamp is what an agent adds to each result, such as the time taken.
type stamp struct {
	// start is found faster than an expression would be in a long result.
	start string
	rest  *regexp.Regexp
}

func newStamp(start, rest string) stamp { return stamp{start, regexp.MustCompile("^" + rest)} }

// MayStartSubagent reports whether a tool of this name is some agent's way to start a subagent.
func MayStartSubagent(tool string) bool {
	return StartsSubagent(tool) || tool != "" && slices.ContainsFunc(known, func(a Agent) bool { return a.delegate == tool })
}

// StartsSubagent reports whether a tool of this name only starts a subagent.
func StartsSubagent(tool string) bool {
	return slices.ContainsFunc(known, func(a Agent) bool { return slices.Contains(a.subagentTools, tool) })
}

// EndsTask reports whether a tool is the named agent's way to end.
func EndsTask(agent, tool string) bool {
	return slices.ContainsFunc(known, func(a Agent) bool { return a.Name == agent && listed(a.endingTool, tool) })
}

// IsRemark reports whether an argument of a shell tool has no bearing on what runs.
func IsRemark(argument string) bool {
	return slices.ContainsFunc(known, func(a Agent) bool { return slices.Contains(a.tools.remarks, argument) })
}

// Polls reports whether a call does nothing but wait for a command that is running.
func Polls(tool, arguments string) bool {
	return slices.ContainsFunc(known, func(a Agent) bool { return a.tools.polls != nil && a.tools.polls(tool, arguments) })
}

// WithoutStamps returns a tool's result without what differs however alike two runs of a command are.
func WithoutStamps(result string) string {
	for i := range known {
		for _, s := range known[i].tools.stamps {
			if at := strings.LastIndex(result, s.start); at >= 0 {
				rest := result[at+len(s.start):]
				if value := s.rest.FindString(rest); value != "" {
					result = result[:at] + rest[len(value):]
				}
			}
		}
	}
	return result
}
