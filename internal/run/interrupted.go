package run

import (
	"fmt"
	"slices"
	"strings"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run/journal"
	"agent-sidecar/telemetry"
)

// maxNoted keeps the note short enough for a prompt.
const maxNoted = 20

// interruptionNote tells a model of the calls that it may have made and cannot
// remember. history is the run's before this pod, and r this pod's restore.
func interruptionNote(history *journal.History, r journal.Restore, steps *checkpoint.Steps) string {
	var lines []string
	for _, i := range r.Interrupted {
		step := history.Step(i.Step)
		for _, call := range step.Tools {
			lines = append(lines, "- "+noteCall(step, call, i.Files))
		}
	}
	if len(lines) > maxNoted {
		lines = slices.Concat([]string{fmt.Sprintf("- %d earlier calls, which `sidecar report` lists.", len(lines)-maxNoted)}, lines[len(lines)-maxNoted:])
	}
	last := history.LastPod()
	died := last != nil && last.Stop == nil
	unrecorded := steps != nil && slices.ContainsFunc(steps.Running, func(n int) bool { return history.Step(n) == nil })
	short := died || unrecorded || history.Damaged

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

func noteCall(step *journal.Step, call journal.ToolCall, files journal.Files) string {
	text := fmt.Sprintf("Step %d: %s", step.Step, call.Name)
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
	if !step.Finished.IsZero() && step.Results != nil {
		text += " It did run to its end."
	}
	if files == journal.Partial {
		return plain.Line(text + " Its changes to the workspace's files may be partial.")
	}
	return plain.Line(text + " Its changes to the workspace's files were undone.")
}

func interruptionAlarms(history *journal.History, r journal.Restore) (alarms []*telemetry.Alarm) {
	for _, i := range r.Interrupted {
		step := history.Step(i.Step)
		for _, call := range step.Tools {
			alarms = append(alarms, &telemetry.Alarm{
				Kind: telemetry.AlarmCallInterrupted, Step: i.Step, Tool: call.Name, CallID: call.ID, Conversation: step.Conversation, TraceID: step.TraceID,
				Detail: "it may have run, and its file changes " + map[journal.Files]string{journal.Undone: "were undone", journal.Partial: "may be partial"}[i.Files],
			})
		}
	}
	return alarms
}

// A repeatWatch notices when an interrupted call is released again. It maps a call's hash to its step.
type repeatWatch map[string]int

// watchRepeats returns the interrupted calls of a history that have not been repeated since.
func watchRepeats(history *journal.History) repeatWatch {
	w := repeatWatch{}
	for _, step := range history.Steps {
		for _, call := range step.Tools {
			if step.Interrupted != "" {
				w[call.Hash] = step.Step
			} else if earlier := history.Step(w[call.Hash]); earlier != nil && earlier.Pod < step.Pod {
				delete(w, call.Hash)
			}
		}
	}
	return w
}

func (w repeatWatch) apply(e journal.Entry) (alarms []*telemetry.Alarm) {
	if e.Release == nil {
		return nil
	}
	r := e.Release
	for _, call := range r.Tools {
		if earlier, ok := w[call.Hash]; ok {
			delete(w, call.Hash)
			alarms = append(alarms, &telemetry.Alarm{
				Kind: telemetry.AlarmCallRepeated, Step: r.Step, Tool: call.Name, CallID: call.ID, Conversation: r.Conversation, TraceID: r.TraceID,
				Detail: fmt.Sprintf("step %d repeats the call to %s of step %d, which was interrupted and may already have run", r.Step, call.Name, earlier),
			})
		}
	}
	return alarms
}
