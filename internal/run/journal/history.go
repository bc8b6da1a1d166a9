package journal

import (
	"cmp"
	"context"
	"slices"
	"time"

	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/secret"
)

// A History is a run's journal, folded. The zero value is an empty one.
type History struct {
	Totals Totals
	Pods   []*Pod
	Calls  []*ModelCall
	// Steps are in the order of their numbers.
	Steps       []*Step
	Generations []Timed[Generation]
	Alarms      []Timed[Alarm]
	Secrets     []secret.Mark
	// Damaged is whether entries are known to be missing.
	Damaged bool

	// open holds the newest pod's calls that have no answer yet.
	open map[int]*ModelCall
}

// Timed is the body of an entry, with its time.
type Timed[T Generation | Alarm] struct {
	Time  time.Time
	Value *T
}

// A Pod is one life of the sidecar.
type Pod struct {
	Start
	// Began and Last are the times of its first and last entries.
	Began, Last time.Time
	// Stop is nil unless it ended in order.
	Stop *Stop
	// Halt is why it refused model calls, if it did.
	Halt *Alarm
	// TurnOver is whether its last answer ended the agent's turn.
	TurnOver bool
}

// A ModelCall is one request of the agent's. Its Outcome is empty if the pod died in it.
type ModelCall struct {
	Answer
	End      time.Time
	Attempts []*Attempt
	Bill     Bill
}

// A Step is one answer with tool calls, and what came of it.
type Step struct {
	Release
	// Pod is an index of [History.Pods]. Origin is the model call that asked for the step.
	Pod    int
	Origin *ModelCall
	// Finished is zero until the step has finished.
	Released, Finished time.Time
	Results            []Result

	// Generation is the first that holds the step, or 0. Changes lead from
	// Before to After, which is a generation even if the step was cut short.
	Generation, Before, After uint64
	Changes                   []Change
	More                      int
	// SharedWith lists the steps whose changes were saved with this one's, and cannot be told from them.
	SharedWith []int

	// Interrupted is set once a restore has gone back before the step's end, and ToldIn is the last pod to say so.
	Interrupted Files
	ToldIn      int
}

// Load reads a run's journal. Attempts that had no price when they were made get
// one from prices, and each entry is then shown to the watchers too. After an
// error the history holds what was read before it.
func Load(ctx context.Context, from Source, prices *price.List, watchers ...func(Entry)) (*History, error) {
	h := new(History)
	whole, err := Read(ctx, from, func(e Entry) {
		if a := e.Attempt; a != nil && a.Cost == nil {
			if usd, known := prices.Cost(a.Host, a.Start, a.Tokens, a.Served, a.Model); known {
				a.Cost = &usd
			}
		}
		h.Apply(e)
		for _, watch := range watchers {
			watch(e)
		}
	})
	h.Damaged = !whole
	return h, err
}

// Step returns the step with this number, or nil.
func (h *History) Step(number int) *Step {
	if i, ok := h.find(number); ok {
		return h.Steps[i]
	}
	return nil
}

func (h *History) find(number int) (int, bool) {
	return slices.BinarySearchFunc(h.Steps, number, func(s *Step, n int) int { return cmp.Compare(s.Step, n) })
}

// LastPod returns the newest pod, or nil.
func (h *History) LastPod() *Pod {
	if len(h.Pods) == 0 {
		return nil
	}
	return h.Pods[len(h.Pods)-1]
}

// Apply folds in the next entry.
func (h *History) Apply(e Entry) {
	if e.Time.IsZero() {
		return
	}
	if e.Secrets != nil {
		h.Secrets = append(h.Secrets, e.Secrets...)
		return
	}
	h.Totals.Apply(e)
	if pod := h.LastPod(); e.Start != nil || pod == nil || pod.Stop != nil && e.Release != nil {
		// Without a Start, which may be lost, the entries still need a pod.
		h.Pods, h.open = append(h.Pods, &Pod{Began: e.Time}), map[int]*ModelCall{}
	}
	pod := h.LastPod()
	if e.Time.After(pod.Last) {
		pod.Last = e.Time
	}
	switch {
	case e.Start != nil:
		pod.Start = *e.Start
		h.Restored(e.Start.Restore, len(h.Pods)-1)
	case e.Attempt != nil:
		a := e.Attempt
		call := h.call(Answer{Call: a.Call, Conversation: a.Conversation, Start: a.Start, Model: a.Model})
		call.Attempts, call.End = append(call.Attempts, a), e.Time
		call.Bill.Add(a)
	case e.Answer != nil:
		call := h.call(*e.Answer)
		call.Answer, call.End = *e.Answer, e.Time
		delete(h.open, call.Call)
		if !call.Side {
			pod.TurnOver = call.TurnOver
		}
	case e.Release != nil:
		h.released(e.Time, e.Release)
	case e.Finish != nil:
		h.finished(e.Time, e.Finish)
	case e.Generation != nil:
		h.saved(e.Time, e.Generation)
	case e.Alarm != nil:
		h.Alarms = append(h.Alarms, Timed[Alarm]{e.Time, e.Alarm})
		if e.Alarm.Halts {
			pod.Halt = e.Alarm
		}
	case e.Stop != nil:
		pod.Stop = e.Stop
	}
}

// call returns the open call with a's number, or else opens one.
func (h *History) call(a Answer) *ModelCall {
	call := h.open[a.Call]
	if call == nil {
		call = &ModelCall{Answer: a, End: a.Start}
		h.open[a.Call], h.Calls = call, append(h.Calls, call)
	}
	return call
}

func (h *History) released(at time.Time, r *Release) {
	step := &Step{Release: *r, Pod: len(h.Pods) - 1, Released: at}
	step.Origin = h.call(Answer{Call: r.Call, Conversation: r.Conversation, Start: at})
	// The call's own last entry comes after the release, and a pod may die between them.
	step.Origin.TraceID = r.TraceID
	// A fenced pod can use a number that its successor uses too. The successor's comes later, and stands.
	if i, taken := h.find(r.Step); taken {
		h.Steps[i] = step
	} else {
		h.Steps = slices.Insert(h.Steps, i, step)
	}
}

func (h *History) finished(at time.Time, f *Finish) {
	i, ok := h.find(f.Step)
	switch {
	case ok && f.Retracted:
		h.Steps = slices.Delete(h.Steps, i, i+1)
	case ok:
		step := h.Steps[i]
		if step.Finished, step.Results = at, f.Results; f.Took > 0 {
			step.Released = at.Add(-f.Took)
		}
	}
}

// saved gives a generation's changes to the steps that ended with it, or else to those under way.
func (h *History) saved(at time.Time, g *Generation) {
	h.Generations = append(h.Generations, Timed[Generation]{at, g})
	authors := g.Steps
	if len(authors) == 0 {
		authors = g.Running
	}
	for _, number := range authors {
		step := h.Step(number)
		if step == nil {
			continue
		}
		if len(g.Steps) > 0 {
			step.Generation, step.Finished = g.Number, cmp.Or(step.Finished, g.Read)
		}
		if step.After = g.Number; len(step.Changes)+step.More == 0 {
			step.Before = g.Parent
		}
		if len(g.Changes)+g.More == 0 {
			continue
		}
		step.Changes, step.More = merge(step.Changes, g.Changes), max(step.More, g.More)
		if len(authors) > 1 {
			step.SharedWith = authors
		}
	}
}

// merge returns the effect of two lists of changes, one after the other.
func merge(first, then []Change) []Change {
	if len(first) == 0 {
		return then
	}
	all := slices.Clone(first)
	for _, c := range then {
		switch i := slices.IndexFunc(all, func(earlier Change) bool { return earlier.Path == c.Path }); {
		case i < 0:
			all = append(all, c)
		case all[i].Change == "added" && c.Change == "removed":
			all = slices.Delete(all, i, i+1)
		case all[i].Change == "removed":
			all[i].Change = "modified"
		case all[i].Change != "added" && c.Change != "mode":
			all[i].Change = c.Change
		}
	}
	return all
}
