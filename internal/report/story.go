package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run"
)

// maxResults is the room that the tools' results share.
const maxResults = 16 << 20

// notRecorded stands where the task would.
const notRecorded = "the conversation was not recorded; start a run with --journal-conversation to keep its prompts, results and answers"

// A Turn runs from a user's prompt to the answer that calls no tool. Prompt and Answer are empty where there is none on record.
type Turn struct {
	Turn         int    `json:"turn"`
	Conversation string `json:"conversation"`
	Prompt       string `json:"prompt"`
	Answer       string `json:"answer"`
	// Steps are the numbers of its own and its subagents'.
	Steps []int `json:"steps"`
}

// A FailedCall is a model call for which the agent got an error.
type FailedCall struct {
	Time         time.Time `json:"time"`
	Conversation string    `json:"conversation"`
	// Status is nil in the journal of an earlier release.
	Status    *int   `json:"status"`
	Cause     string `json:"cause"`
	RequestID string `json:"request_id"`
	Error     string `json:"error,omitempty"`
	Model     string `json:"model"`
	Attempts  int    `json:"attempts"`
	TraceID   string `json:"trace_id,omitempty"`
}

// addStory needs r.Steps to be in the order of the history's.
func (r *Report) addStory(h *run.History, story *run.Story) {
	// The journal has masked all that was known then, and what gives itself away.
	mask := r.differ.secrets.Values
	turns := map[int]*Turn{}
	for number, t := range story.Turns {
		turns[number] = &Turn{number, t.Conversation, mask(t.Prompt), mask(t.Answer), []int{}}
		if t == story.First {
			r.Task = turns[number].Prompt
		}
		if t == story.Last {
			r.Answer = turns[number].Answer
		}
	}
	for i, past := range h.Steps {
		step, told := &r.Steps[i], story.Of(past)
		turn := cmp.Or(turns[step.Turn], &Turn{Turn: step.Turn, Conversation: step.Conversation})
		turns[step.Turn], turn.Steps = turn, append(turn.Steps, step.Step)
		step.Words, step.Compacted = mask(told.Words), told.Compacted
		if origin := past.Origin; len(origin.Attempts) > 0 {
			step.ModelSeconds = new(later(origin.Start, origin.End).Sub(origin.Start).Seconds())
		}
		for j, result := range told.Results[:min(len(told.Results), len(step.Calls))] {
			if result != nil {
				text, shortened := result.Text(mask)
				step.Calls[j].Result, step.Calls[j].Shortened = &text, shortened
			}
		}
	}
	r.Conversation, r.Turns = story.Recorded, []Turn{}
	for _, number := range slices.Sorted(maps.Keys(turns)) {
		r.Turns = append(r.Turns, *turns[number])
	}
}

func (r *Report) addFailedCalls(h *run.History) {
	r.FailedCalls = []FailedCall{}
	for _, c := range h.Calls {
		if c.Outcome != "failed" && c.Outcome != "refused" {
			continue
		}
		failed := FailedCall{c.End, c.Conversation, nil, c.Cause, c.RequestID, r.differ.secrets.Values(c.Error), c.Model, len(c.Attempts), c.TraceID}
		if c.Status != 0 {
			failed.Status = &c.Status
		}
		r.FailedCalls = append(r.FailedCalls, failed)
	}
	slices.SortStableFunc(r.FailedCalls, func(a, b FailedCall) int { return a.Time.Compare(b.Time) })
}

// writeOpening says what was asked, and what was answered.
func (r *Report) writeOpening(w io.Writer) {
	const width = 2000
	switch {
	case r.Conversation:
		writeBlock(w, "Task        ", cmp.Or(run.Shorten(r.Task, width), "(none on record)"))
		writeBlock(w, "Answer      ", cmp.Or(run.Shorten(r.Answer, width), "(none)"))
	case len(r.ModelCalls) > 0:
		writeBlock(w, "Task        ", "("+notRecorded+")")
	default:
		return
	}
	fmt.Fprintln(w)
}

// writeBlock indents a text as far as the label before its first line.
func writeBlock(w io.Writer, label, text string) {
	for line := range strings.Lines(strings.TrimRight(text, "\r\n")) {
		fmt.Fprintln(w, strings.TrimRight(label+inert(strings.TrimRight(line, "\r\n")), " "))
		label = strings.Repeat(" ", len(label))
	}
}

func (r *Report) writeFailedCalls(w io.Writer) {
	const most = 20
	if len(r.FailedCalls) == 0 {
		return
	}
	fmt.Fprintln(w, "Failed model calls:")
	left := max(len(r.FailedCalls)-most, 0)
	if left > 0 {
		fmt.Fprintf(w, "  %s, which --json lists, and then:\n", plain.Count(left, "earlier call"))
	}
	for _, c := range r.FailedCalls[left:] {
		text := c.Cause + " in " + c.Conversation
		if c.Status != nil {
			text = fmt.Sprint(*c.Status, " ", text)
		}
		if c.RequestID != "" {
			text += ", request " + c.RequestID
		}
		fmt.Fprintf(w, "  %s  %s\n", elapsed(r.Started, c.Time), plain.Line(strings.TrimSuffix(text+": "+c.Error, ": ")))
	}
	fmt.Fprintln(w)
}

// writeTurns writes a line for each step, under its turn if there are several.
func (r *Report) writeTurns(w io.Writer) {
	// All turns share the columns, which a line without tabs would end.
	var aligned strings.Builder
	table := plain.Table(&aligned)
	if r.onOneMachine() {
		fmt.Fprintln(table, "STEP\tAT\tTOOK\tCOST\tCALLS\tCHANGED")
	} else {
		fmt.Fprintln(table, "STEP\tAT\tTOOK\tCOST\tGEN\tCALLS\tCHANGED")
	}
	for i := range r.Steps {
		r.Steps[i].writeLine(table, r.Started, !r.onOneMachine())
	}
	table.Flush()
	if len(r.Turns) < 2 || !r.Conversation {
		fmt.Fprint(w, aligned.String())
		return
	}
	lines, byTurn := slices.Collect(strings.Lines(aligned.String())), map[int][]string{}
	for i := range r.Steps {
		byTurn[r.Steps[i].Turn] = append(byTurn[r.Steps[i].Turn], lines[i+1])
	}
	if len(r.Steps) > 0 {
		fmt.Fprintln(w, lines[0])
	}
	brief := func(text string) string { return plain.Clip(strings.Join(strings.Fields(text), " "), maxGist) }
	for i, t := range r.Turns {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "Turn %d: %s\n%s", t.Turn, cmp.Or(brief(t.Prompt), "(no prompt on record)"), strings.Join(byTurn[t.Turn], ""))
		if t.Answer != "" {
			fmt.Fprintln(w, "Answer:", brief(t.Answer))
		}
	}
}
