package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run"
)

func (f *facts) pods() []Pod {
	h := f.history
	pods := make([]Pod, len(h.Pods))
	for i, p := range h.Pods {
		beat := f.beats[p.Claim]
		// A sidecar that restarts alone keeps its claim, and so goes on with the same heartbeat.
		last := i == len(h.Pods)-1
		if !last && h.Pods[i+1].Claim == p.Claim {
			beat = time.Time{}
		}
		verdict := p.Verdict(false)
		if last {
			verdict = h.Verdict(f.info.Live && !f.unrecordedPod())
		}
		pods[i] = describePod(p, verdict, beat)
	}
	return pods
}

// unrecordedPod is whether the run's last pod left nothing in the journal.
func (f *facts) unrecordedPod() bool {
	last := f.history.Pod
	return last == nil || last.Claim != 0 && last.Claim < f.info.Claim
}

func (f *facts) summary(pods []Pod) Summary {
	h := f.history
	s := Summary{Command: []string{}, StepCount: max(len(h.Steps), h.Totals.Steps), Usage: usageOf(h.Totals.Bill), Started: f.info.LastActive}
	if len(pods) == 0 {
		s.Cost = nil
	} else {
		last := pods[len(pods)-1]
		s.State, s.Reason, s.Started, s.Ended = last.State, last.Reason, pods[0].Started, last.Ended
		s.Cause, s.ExitCode = last.Cause, last.ExitCode
		s.Command, s.Workspace = append(s.Command, h.Pod.Command...), h.Pod.Workspace
	}
	if f.unrecordedPod() || s.State == Died && f.info.Released {
		s.State, s.Reason = describeUnrecorded(f.info)
		if s.Cause, s.ExitCode = "", nil; s.State == Died {
			s.Cause = run.CauseSilent
		}
		s.Ended = later(f.info.LastActive, f.info.LastBeat)
	}
	return s
}

func usageOf(b run.Bill) Usage {
	u := Usage{
		Tokens:    Tokens{b.Tokens.Input, b.Tokens.Output, b.Tokens.CacheRead, b.Tokens.CacheWrite},
		Estimated: b.Estimated, Unpriced: b.Unpriced,
		Priced: rounded(b.Priced), CostEstimated: b.Estimated || b.Guessed, Dearest: b.Dearest,
	}
	if b.Cost() != nil {
		u.Cost = new(u.Priced)
	}
	return u
}

func (f *facts) report() *Report {
	h := f.history
	r := &Report{
		RunID: f.info.ID, Pods: f.pods(), Journal: "whole", Notes: append([]string{}, f.notes...),
		Alarms: []Alarm{}, Generations: []Generation{}, Commits: []Commit{}, differ: f.differ,
	}
	r.Summary = f.summary(r.Pods)
	switch {
	case h.Damage() != "":
		r.Journal = "damaged"
		r.Notes = append(r.Notes, "This report is not whole: "+h.Damage()+", so steps may be absent and the totals may be too low.")
	case len(h.Pods) == 0:
		r.Journal = "none"
		r.Notes = append(r.Notes, "This run has no journal, so its steps, tokens and cost are not known.")
	case f.unrecordedPod():
		r.Notes = append(r.Notes, "The last start has written no journal, so what it did is not counted.")
	}
	if pod := h.Pod; pod != nil {
		r.Prices = pod.Prices
	}
	if r.Tokens.Input > 0 {
		r.CacheHitRate = float64(r.Tokens.CacheRead) / float64(r.Tokens.Input)
	}
	r.Restarts = make([]Restart, len(h.Restarts))
	for i, restart := range h.Restarts {
		r.Restarts[i] = Restart{restart.Time, restart.Value.Cause}
	}
	for _, a := range h.Alarms {
		r.Alarms = append(r.Alarms, Alarm{a.Time, string(a.Value.Kind), a.Value.Message, a.Value.Step})
	}
	for _, g := range h.Generations {
		if n := len(r.Generations); n == 0 || r.Generations[n-1].Number != g.Value.Number {
			r.Generations = append(r.Generations, Generation{g.Value.Number, g.Time, g.Value.Trigger})
		}
	}
	r.addModelCalls(h)
	r.addSteps(h)
	r.addInterrupted(h)
	r.addBill(h)
	r.Labels = map[string]string{}
	maps.Copy(r.Labels, h.Labels)
	r.addUndos(h)
	r.addFailedCalls(h)
	r.addStory(h, f.story)
	return r
}

func (r *Report) addModelCalls(h *run.History) {
	ledTo := stepsByOrigin(h)
	var wasted run.Bill
	var busy []interval
	r.ModelCalls = make([]ModelCall, len(h.Calls))
	for i, c := range h.Calls {
		call := ModelCall{
			Conversation: c.Conversation, Model: c.Model, Start: c.Start, End: c.End, Outcome: cmp.Or(c.Outcome, "unknown"),
			Cause: c.Cause, Status: c.Status, Step: ledTo[c], TraceID: c.TraceID, Usage: usageOf(c.Bill),
		}
		for n, a := range c.Attempts {
			if a.Cause != "" {
				call.Failures = append(call.Failures, Failure{a.Start, a.Start.Add(a.Took), a.Cause})
			}
			if run.Wasted(c.Attempts, n) {
				wasted.Add(a)
			}
		}
		switch c.Outcome {
		case "recovered":
			r.Recoveries.Saved++
		case "failed":
			r.Recoveries.Lost++
		}
		r.Recoveries.FailedAttempts += len(call.Failures)
		r.Recoveries.Seconds += c.Recovering.Seconds()
		r.ModelCalls[i], busy = call, append(busy, interval{c.Start, c.End})
	}
	slices.SortStableFunc(r.ModelCalls, func(a, b ModelCall) int { return a.Start.Compare(b.Start) })
	r.Recoveries.Usage, r.ModelSeconds = usageOf(wasted), covered(busy).Seconds()
}

func (r *Report) addSteps(h *run.History) {
	lastRestore := 0
	for i, p := range r.Pods {
		if p.Restored != 0 {
			lastRestore = i
		}
	}
	var busy []interval
	r.Steps = make([]Step, len(h.Steps))
	for i, s := range h.Steps {
		step := describeStep(s, r.Pods[s.Pod])
		if s.Pod < lastRestore && s.Interrupted == "" && s.Generation != 0 {
			r.Recoveries.StepsRestored++
		}
		r.Steps[i], busy = step, append(busy, interval{step.Released, step.end})
	}
	r.ToolSeconds = covered(busy).Seconds()
}

func describeStep(s *run.PastStep, pod Pod) Step {
	step := Step{
		Step: s.Number, Turn: s.Turn, Conversation: s.Conversation, Released: s.Began, TraceID: s.TraceID,
		MoreChanged: s.More, Calls: make([]Call, len(s.Tools)),
		SharedWith: s.SharedWith,
		State:      "unfinished", end: later(s.Began, pod.Ended), span: span{s.Before, s.After, s.Changes},
	}
	if len(s.Origin.Attempts) > 0 {
		step.Cost = usageOf(s.Origin.Bill).Cost
	}
	if !s.Finished.IsZero() {
		step.end = later(s.Began, s.Finished)
		if !s.Cut {
			step.State, step.Seconds = "finished", new(step.end.Sub(s.Began).Seconds())
		}
	} else if pod.State == Running {
		step.State = "running"
	}
	if s.Interrupted != "" {
		step.State = "interrupted"
	} else if s.Generation != 0 {
		step.Generation, step.ChangesUnknown = &s.Generation, s.Before == 0
	}
	for i, t := range s.Tools {
		call := Call{ID: t.ID, Name: t.Name, Arguments: t.Arguments, Gist: gist(t.Arguments), Failed: i < len(s.Results) && s.Results[i].Failed}
		switch {
		case t.Arguments == "" && t.Size > 0:
			call.Omitted = "the arguments were not recorded; see --journal-arguments"
		case t.Size > len(t.Arguments):
			call.Omitted = "only the first " + plain.Bytes(int64(len(t.Arguments))) + " of " + plain.Bytes(int64(t.Size)) + " were recorded"
		}
		step.Calls[i] = call
	}
	return step
}

func (r *Report) addInterrupted(h *run.History) {
	r.Interrupted = []Interrupted{}
	waiting := map[string][]int{} // indexes of r.Interrupted, by the call's hash
	for i, s := range h.Steps {
		for j, t := range s.Tools {
			waiting[t.Hash] = slices.DeleteFunc(waiting[t.Hash], func(at int) bool {
				earlier := &r.Interrupted[at]
				if earlier.pod < s.Pod {
					earlier.RepeatedIn = s.Number
				}
				return earlier.RepeatedIn != 0
			})
			if s.Interrupted != "" {
				waiting[t.Hash] = append(waiting[t.Hash], len(r.Interrupted))
				r.Interrupted = append(r.Interrupted, Interrupted{Step: s.Number, Call: r.Steps[i].Calls[j], Files: string(s.Interrupted), pod: s.Pod})
			}
		}
	}
}

type interval struct{ from, to time.Time }

// covered returns the time that lies in at least one of the intervals.
func covered(all []interval) (total time.Duration) {
	slices.SortFunc(all, func(a, b interval) int { return a.from.Compare(b.from) })
	var end time.Time
	for _, i := range all {
		if from := later(i.from, end); i.to.After(from) {
			total, end = total+i.to.Sub(from), i.to
		}
	}
	return total
}
