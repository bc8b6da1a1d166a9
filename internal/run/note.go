package run

import (
	"fmt"
	"slices"
	"strings"

	"agent-sidecar/internal/plain"
)

// maxNoted keeps the note short enough for a prompt.
const maxNoted = 20

// interruptionNote tells a model of the calls that it may have made and cannot remember. short is whether more may be missing.
func interruptionNote(steps []*Step, short bool) string {
	var lines []string
	for _, step := range steps {
		if step.IsText {
			lines = append(lines, fmt.Sprintf("- Step %d: what you asked for in the text of an answer. Its changes to the workspace's files %s.", step.Number, step.Interrupted.fate()))
		}
		for _, call := range step.Tools {
			lines = append(lines, "- "+noteCall(step, call))
		}
		short = short || len(step.Tools) == 0 && !step.IsText
	}
	if len(lines) > maxNoted {
		lines = slices.Concat([]string{fmt.Sprintf("- %d earlier calls, which `sidecar report` lists.", len(lines)-maxNoted)}, lines[len(lines)-maxNoted:])
	}

	const check = "check whether it has already taken effect: whatever it did outside the workspace, such as a deploy, a push, a message or a payment, was not undone."
	switch {
	case len(lines) > 0:
		note := "Your earlier work was interrupted. These tool calls had been started and may have run, wholly or in part, even if your conversation does not show them:\n" +
			strings.Join(lines, "\n") + "\nBefore you repeat any of them, " + check
		if short {
			note += "\nThis list may be incomplete, since the last calls before the interruption may not have been recorded."
		}
		return note
	case short:
		return "Your earlier work was interrupted. No tool call is known to have been running, but the list of calls may be incomplete. " +
			"Before you make a call that must not run twice, " + check
	}
	return ""
}

func noteCall(step *Step, call ToolCall) string {
	text := fmt.Sprintf("Step %d: %s", step.Number, call.Name)
	if call.ID != "" {
		text += " (call " + call.ID + ")"
	}
	switch {
	case call.Arguments == "":
		text += ", whose arguments were not recorded."
	case call.Size > len(call.Arguments):
		text += " with arguments that begin " + call.Arguments + "..."
	default:
		text += " with the arguments " + call.Arguments + "."
	}
	if step.Sent {
		text += " It did run to its end."
	}
	return plain.Line(text + " Its changes to the workspace's files " + step.Interrupted.fate() + ".")
}

func (f Files) fate() string {
	if f == Partial {
		return "may be partial"
	}
	return "were undone"
}
