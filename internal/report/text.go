package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run/price"
)

// WriteText writes the summary, and then a line for each step.
func (r *Report) WriteText(w io.Writer) {
	fmt.Fprintf(w, "Run %s %s: %s.\n\n", r.RunID, stateText(r.State), plain.Line(r.Reason))
	if r.writeOpening(w); len(r.Pods) > 0 {
		r.writeTotals(w)
	}
	for _, note := range r.Notes {
		fmt.Fprintf(w, "Note: %s\n\n", plain.Line(note))
	}
	r.writeWarnings(w)
	r.writeFailedCalls(w)
	r.writeBill(w)
	table := plain.Table(w)
	defer table.Flush()
	switch {
	case len(r.Steps) > 0, len(r.Turns) > 1 && r.Conversation:
		r.writeTurns(w)
	case len(r.Pods) > 0:
		fmt.Fprintln(w, "No tool was called.")
	case len(r.Generations) > 0:
		fmt.Fprintln(table, "GENERATION\tTIME\tTRIGGER")
		for _, g := range r.Generations {
			fmt.Fprintf(table, "%d\t%s\t%s\n", g.Number, plain.Time(g.Time), plain.Clip(g.Trigger, 32))
		}
	}
}

func stateText(s State) string {
	if s == Running {
		return "is running"
	}
	return string(s)
}

func (r *Report) writeTotals(w io.Writer) {
	row := func(name, format string, args ...any) {
		fmt.Fprintf(w, "%-11s %s\n", name, plain.Line(fmt.Sprintf(format, args...)))
	}
	if len(r.Command) > 0 {
		row("Command", "%s", plain.Clip(CommandText(r.Command), maxGist))
	}
	if len(r.Labels) > 0 {
		row("Labels", "%s", LabelsText(r.Labels))
	}
	row("Time", "%s from %s: %s in the model (%s), %s in tools (%s)", secondsText(r.Ended.Sub(r.Started).Seconds()), plain.Time(r.Started),
		secondsText(r.ModelSeconds), plain.Count(len(r.ModelCalls), "call"), secondsText(r.ToolSeconds), plain.Count(len(r.Steps), "step"))
	row("Tokens", "%s: %s in, %s out", r.tokensText(), humanize.Comma(r.Tokens.Input), humanize.Comma(r.Tokens.Output))
	row("Cache", "%.0f%% hit rate: of the input, %s read and %s written", 100*r.CacheHitRate, humanize.Comma(r.Tokens.CacheRead), humanize.Comma(r.Tokens.CacheWrite))
	row("Cost", "%s", r.costText())
	if v := r.Recoveries; v.FailedAttempts+v.StepsRestored == 0 {
		row("Recoveries", "none was needed")
	} else {
		row("Recoveries", "saved %s and restored %s; gave up on %s", plain.Count(v.Saved, "model call"), plain.Count(v.StepsRestored, "step"), plain.Count(v.Lost, "call"))
		if v.FailedAttempts > 0 {
			row("", "%s cost %s, %s and %s", plain.Count(v.FailedAttempts, "failed attempt"), secondsText(v.Seconds), v.tokensText(), strings.Replace(v.ShortCost(), "unknown", "an unknown sum", 1))
		}
	}
	if n := len(r.Commits); n > 0 {
		row("Commits", "%d; the last is %.8s %s", n, r.Commits[n-1].Hash, r.Commits[n-1].Subject)
	}
	if n := len(r.Restarts); n > 0 {
		row("Restarts", "%d; the last at %s (%s)", n, plain.Time(r.Restarts[n-1].Time), r.Restarts[n-1].Cause)
	}
	for i, p := range r.Pods {
		text := fmt.Sprintf("%s, %s", cmp.Or(p.Host, "unknown host"), secondsText(p.Ended.Sub(p.Started).Seconds()))
		name := "Pod "
		if r.onOneMachine() {
			name = "Start "
		} else if p.Restored != 0 {
			text += fmt.Sprintf(", from generation %d", p.Restored)
		}
		if text += ": " + string(p.State); i < len(r.Pods)-1 && p.State != Died {
			text += ", as " + p.Reason
		}
		row(fmt.Sprint(name, i+1), "%s", text)
	}
	fmt.Fprintln(w)
}

// onOneMachine reports whether 'sidecar run' made all of the run on one host, where pods and generations mean nothing to the reader.
func (r *Report) onOneMachine() bool {
	return len(r.Command) > 0 && !slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.Host != r.Pods[0].Host })
}

// CommandText joins a command's words, and quotes those that need it.
func CommandText(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		if words[i] = plain.Path(word); word == "" || words[i] == word && strings.Contains(word, " ") {
			words[i] = strconv.Quote(word)
		}
	}
	return strings.Join(words, " ")
}

func (r *Report) writeWarnings(w io.Writer) {
	if len(r.Interrupted) > 0 {
		fmt.Fprintln(w, "Interrupted calls, which may have run:")
		for _, c := range r.Interrupted {
			fate := "its file changes are undone"
			if c.UntilRestore {
				fate = "its file changes stay until a restore or an undo"
			} else if c.Files == "partial" {
				fate = "its file changes may be partial"
			}
			if c.RepeatedIn != 0 {
				fate += fmt.Sprintf("; repeated in step %d", c.RepeatedIn)
			}
			fmt.Fprintf(w, "  step %d  %s  (%s)\n", c.Step, c.text(100), fate)
		}
		fmt.Fprintln(w)
	}
	if len(r.Undos) > 0 {
		fmt.Fprintln(w, "Undos:")
		for _, u := range r.Undos {
			fmt.Fprintf(w, "  %s  %s\n", plain.Time(u.Time), u.Text)
		}
		fmt.Fprintln(w)
	}
	if len(r.Alarms) > 0 {
		fmt.Fprintln(w, "Alarms:")
		for _, a := range r.Alarms {
			fmt.Fprintf(w, "  %s  %s\n", elapsed(r.Started, a.Time), plain.Line(a.Message))
		}
		fmt.Fprintln(w)
	}
}

func elapsed(from, to time.Time) string {
	s := int(max(to.Sub(from), 0) / time.Second)
	return fmt.Sprintf("%d:%02d:%02d", s/3600, s/60%60, s%60)
}

func (c Call) text(width int) string { return plain.Clip(strings.TrimSpace(c.Name+" "+c.Gist), width) }

func (s *Step) writeLine(w io.Writer, start time.Time, withGeneration bool) {
	const callsWidth, pathWidth = 48, 40
	took, cost, generation, changed := s.State, "?", "-", "-"
	if s.State == "finished" {
		took = secondsText(*s.Seconds)
	}
	if s.Cost != nil {
		cost = price.Dollars(*s.Cost)
	}
	if s.Generation != nil {
		generation = strconv.FormatUint(*s.Generation, 10)
	}
	var calls []string
	failed := ""
	for _, c := range s.Calls {
		calls = append(calls, c.text(max(callsWidth/len(s.Calls), min(len(c.Name), callsWidth), 12)))
		if c.Failed {
			failed = " (failed)"
		}
	}
	if s.ChangesUnknown {
		changed = "?"
	} else if own := len(s.Changed) - s.Folded; own > 0 {
		changed = plain.Clip(s.Changed[0], pathWidth) + andMore(own-1+s.MoreChanged)
	} else if s.Folded > 0 {
		changed = "(git's or ignored files)"
	}
	if s.Undone {
		changed += " (undone)"
	}
	if withGeneration {
		cost += "\t" + generation
	}
	shown := min(len(calls), 3)
	fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%s\t%s\n", s.Step, elapsed(start, s.Released), took, cost,
		strings.Join(calls[:shown], ", ")+andMore(len(calls)-shown)+failed, changed)
}

func andMore(n int) string {
	if n == 0 {
		return ""
	}
	return " +" + humanize.Comma(int64(n))
}

// WriteStep writes one step in full: its words, calls and results, and its diff if it was given one.
func (r *Report) WriteStep(w io.Writer, s *Step) {
	fmt.Fprintf(w, "Step %d, released at %s in conversation %s: %s", s.Step, plain.Time(s.Released), plain.Line(s.Conversation), s.State)
	if s.State == "finished" {
		fmt.Fprintf(w, " after %s", secondsText(*s.Seconds))
	}
	if s.Generation != nil && !r.onOneMachine() {
		fmt.Fprintf(w, ", saved in generation %d", *s.Generation)
	}
	if s.Undone {
		fmt.Fprint(w, ", and undone since")
	}
	fmt.Fprintln(w, ".")
	if s.TraceID != "" {
		fmt.Fprintln(w, "Trace", plain.Line(s.TraceID))
	}
	if s.Compacted {
		fmt.Fprintln(w, "Before it, the agent replaced its history by a shorter one.")
	}
	if s.Words != "" {
		fmt.Fprintln(w)
		writeBlock(w, "", s.Words)
	}
	for _, c := range s.Calls {
		title := c.Name
		if c.ID != "" {
			title += " (" + c.ID + ")"
		}
		if c.Failed {
			title += " failed"
		}
		fmt.Fprintf(w, "\n%s\n", plain.Line(title))
		for line := range strings.Lines(c.Arguments) {
			fmt.Fprintf(w, "  %s\n", plain.Line(strings.TrimSuffix(line, "\n")))
		}
		if c.Omitted != "" {
			fmt.Fprintf(w, "  (%s)\n", c.Omitted)
		}
		if c.Result != nil {
			writeBlock(w, "  => ", cmp.Or(*c.Result, "(empty)"))
		}
	}
	fmt.Fprintln(w)
	switch {
	case len(s.Diff)+len(s.Commits) > 0:
	case s.Folded > 0:
		fmt.Fprintln(w, "It changed only git's own files.")
	case s.Generation == nil:
		fmt.Fprintln(w, "No checkpoint holds what it changed.")
	case s.ChangesUnknown:
		fmt.Fprintln(w, "What it changed is not known, since no earlier state is there to compare with.")
	default:
		fmt.Fprintln(w, "It changed no file.")
	}
	if len(s.SharedWith) > 0 {
		fmt.Fprintf(w, "# These changes were saved together with those of steps %s.\n", strings.Trim(fmt.Sprint(s.SharedWith), "[]"))
	}
	for _, c := range s.Commits {
		fmt.Fprintf(w, "# commit %s\n", plain.Line(c.Hash+" "+c.Subject))
	}
	for _, p := range s.Diff {
		p.WriteText(w)
	}
	if s.MoreChanged > 0 {
		fmt.Fprintf(w, "# %s more; see sidecar checkpoint diff --patch %d %d\n", plain.Count(s.MoreChanged, "path"), s.before, s.after)
	}
}
