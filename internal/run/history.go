package run

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/secret"
	"agent-sidecar/proxy"
)

// maxShared keeps a generation that holds thousands of steps from filling each with the others' numbers.
const maxShared = 32

// A History is a run's state, and all that led to it. Its pods and steps are those
// that the fold itself made, kept after the state has let go of them.
type History struct {
	State
	Pods  []*Pod
	Calls []*ModelCall
	// Steps are in the order of their numbers.
	Steps       []*PastStep
	Generations []Timed[Generation]
	Alarms      []Timed[Alarm]
	Restarts    []Timed[Restart]
	// ResultCosts has one for each result that a request brought.
	ResultCosts []*ResultCost
	prompts     prompts
	// Undos are oldest first.
	Undos []*checkpoint.Undo
	// Owners holds the steps that may have made each generation's changes.
	Owners map[uint64][]*PastStep
	// secrets has the marks that the state may have dropped.
	secrets []secret.Mark
	// Damaged is whether events are known to be lost, and Missing names the steps among them.
	Damaged bool
	Missing checkpoint.StepSet

	// calling holds the newest pod's calls that have no answer yet, and textCall the one behind [State.Text].
	calling  map[int]*ModelCall
	textCall *ModelCall
	// storing is the generation that was being committed, until an event says that it was.
	storing Timed[Generation]
}

// Timed is the body of an event, with its time.
type Timed[T Generation | Alarm | Restart] struct {
	Time  time.Time
	Value *T
}

// A ModelCall is one request of the agent's. Its Outcome is empty if the pod died in it.
type ModelCall struct {
	Answer
	End        time.Time
	Attempts   []*Attempt
	Bill       Bill
	CacheBreak *CacheBreak
}

// A PastStep is a step, and what came of it.
type PastStep struct {
	*Step
	// Pod is an index of [History.Pods]. Origin is the model call that asked for the step.
	Pod     int
	Origin  *ModelCall
	Results []Result

	// Changes lead from Before to After, which is a generation even if the step was cut short.
	Before, After uint64
	Changes       []Change
	More          int
	// SharedWith lists the steps that ran between the same two reads, whose changes cannot be told from this one's.
	SharedWith []int
}

// Step returns the step with this number, or nil. Of a fenced pod's and its successor's, it is the successor's.
func (h *History) Step(number int) *PastStep {
	if i := h.after(number); i > 0 && h.Steps[i-1].Number == number {
		return h.Steps[i-1]
	}
	return nil
}

// after returns the index of the first step with a higher number.
func (h *History) after(number int) int {
	i, _ := slices.BinarySearchFunc(h.Steps, number+1, func(s *PastStep, n int) int { return cmp.Compare(s.Number, n) })
	return i
}

// InWorkspace returns the steps whose work no restore has undone, in the order in which they finished. Those that never did come last.
func (h *History) InWorkspace() []*PastStep {
	steps := slices.DeleteFunc(slices.Clone(h.Steps), func(s *PastStep) bool { return s.Interrupted == Undone })
	end := func(s *PastStep) time.Time {
		if s.Interrupted != "" {
			return h.Pods[s.Pod].Last
		}
		return cmp.Or(s.Finished, h.lastHeard().Add(1))
	}
	slices.SortStableFunc(steps, func(a, b *PastStep) int { return end(a).Compare(end(b)) })
	return steps
}

// Damage says what the journal lacks, or nothing.
func (h *History) Damage() string {
	switch {
	case h.Missing.Len() == 1:
		return "the journal lacks step " + h.Missing.String()
	case h.Missing.Len() > 1:
		return "the journal lacks steps " + h.Missing.String()
	case h.Damaged || h.Lost:
		return "part of the journal is damaged or missing"
	}
	return ""
}

// Apply folds in the next event.
func (h *History) Apply(e Event) []Finding {
	if h.Damaged = h.Damaged || e.Gap; e.Start != nil {
		h.beforeStart(e.Start)
	}
	found := h.State.Apply(e)
	if e.Undo != nil {
		h.Undos = append(h.Undos, e.Undo)
	}
	if e.Time.IsZero() {
		return nil
	}
	h.keepPod()
	switch {
	case e.Start != nil:
		h.keepSteps()
	case e.Attempt != nil:
		h.attempted(e.Time, e.Attempt)
	case e.Answer != nil:
		call := h.call(*e.Answer)
		call.Answer, call.End = *e.Answer, e.Time
		delete(h.calling, call.Call)
	case e.Release != nil:
		h.keep(h.open(e.Release.Step), h.releasedBy(e.Time, e.Release))
	case e.Text != nil:
		h.textCall = h.releasedBy(e.Time, e.Text)
	case e.Effect != nil && h.open(e.Effect.Step) != nil:
		h.keep(h.open(e.Effect.Step), h.textCall)
	case e.Finish != nil && h.Step(e.Finish.Step) != nil:
		if i := h.after(e.Finish.Step) - 1; e.Finish.Retracted {
			h.Steps = slices.Delete(h.Steps, i, i+1)
		} else {
			h.Steps[i].Results = e.Finish.Results
		}
	case e.Storing != nil:
		h.storing = Timed[Generation]{e.Time, e.Storing}
	case e.Generation != nil:
		h.committed(Timed[Generation]{e.Time, e.Generation})
	case e.Secrets != nil:
		h.secrets = append(h.secrets, e.Secrets...)
	case e.Restart != nil:
		h.Restarts = append(h.Restarts, Timed[Restart]{e.Time, e.Restart})
	case e.Alarm != nil:
		h.Alarms = append(h.Alarms, Timed[Alarm]{e.Time, e.Alarm})
	}
	return found
}

func (h *History) committed(g Timed[Generation]) {
	h.Attribute(g.Value)
	h.Generations, h.storing = append(h.Generations, g), Timed[Generation]{}
}

// beforeStart notes the steps that the journal lacks, and gives back to the state those that a restore goes back on.
func (h *History) beforeStart(start *Start) {
	h.CountInFlight(false)
	for _, p := range h.prompts {
		p.call = 0
	}
	steps := h.stepsAt(start)
	if g := h.storing.Value; g != nil && g.Number <= start.Generation && len(g.Steps) > 0 && steps.Held.Has(g.Steps[0]) {
		h.committed(h.storing)
	}
	h.storing.Value = nil
	if missing := h.missing(steps); len(missing) > 0 {
		h.Damaged, h.Missing = true, h.Missing.Plus(missing)
	}
	for _, number := range h.Saved.Without(steps.Held) {
		if step := h.Step(number); step != nil && start.Outcome != coordinator.StartKept {
			h.Open = append(h.Open, step.Step)
		}
	}
}

// Foresee folds in the restore that the next pod of a run that has ended would make.
func (h *History) Foresee(ctx context.Context, stored *checkpoint.Run) error {
	g, err := stored.StartingGeneration(ctx)
	if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
		return err
	}
	h.foresee(g)
	return nil
}

func (h *History) foresee(g checkpoint.Generation) {
	start, last := &Start{Generation: g.Number, Steps: h.StepsOf(g.Number, g.Steps)}, h.lastHeard()
	h.beforeStart(start)
	h.catchUp(*start.Steps, last)
	h.restore(g.Number, *start.Steps, last)
	h.keepSteps()
}

// takeOver replaces the state by a later one, where events that lead to it are lost.
func (h *History) takeOver(later State) {
	h.Damaged, h.Missing = true, h.Missing.Plus(later.Known.Minus(h.Known))
	if later.Pod != nil && h.Pod != nil && later.Pod.Began.Equal(h.Pod.Began) {
		later.Pod.Start, h.Pods[len(h.Pods)-1] = h.Pod.Start, later.Pod
	}
	h.State = later
	h.keepPod()
	h.keepSteps()
}

func (h *History) keepPod() {
	if h.Pod != nil && (len(h.Pods) == 0 || h.Pods[len(h.Pods)-1] != h.Pod) {
		h.Pods, h.calling = append(h.Pods, h.Pod), map[int]*ModelCall{}
	}
}

// keepSteps takes in the steps that the state has from elsewhere than a release.
func (h *History) keepSteps() {
	for _, step := range slices.Concat(h.Open, h.Interrupted) {
		if past := h.Step(step.Number); past != nil {
			past.Step = step
		} else if h.Pod != nil {
			h.keep(step, nil)
		}
	}
}

func (h *History) keep(step *Step, origin *ModelCall) {
	h.Steps = slices.Insert(h.Steps, h.after(step.Number), &PastStep{Step: step, Pod: len(h.Pods) - 1, Origin: cmp.Or(origin, new(ModelCall))})
}

// call returns the open call with a's number, or else opens one.
func (h *History) call(a Answer) *ModelCall {
	call := h.calling[a.Call]
	if call == nil {
		call = &ModelCall{Answer: a, End: a.Start}
		h.calling[a.Call], h.Calls = call, append(h.Calls, call)
	}
	return call
}

func (h *History) releasedBy(at time.Time, r *Release) *ModelCall {
	call := h.call(Answer{Call: r.Call, Conversation: r.Conversation, Start: at})
	// The call's own last event comes after the release, and a pod may die between them.
	if call.TraceID, call.Outcome = r.TraceID, string(proxy.OutcomeComplete); len(call.Attempts) > 1 {
		call.Outcome = string(proxy.OutcomeRecovered)
	}
	return call
}
