package report

import (
	"slices"
	"strings"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/run"
)

// An Undo is the user's taking back of steps, or bringing them back.
type Undo struct {
	Time   time.Time `json:"time"`
	Undone []int     `json:"undone_steps"`
	Redone []int     `json:"redone_steps"`
	// Finished is false if it stopped half way.
	Finished bool `json:"finished"`
	// Text says all that in a sentence.
	Text string `json:"text"`
}

// addUndos comes after the steps and the interrupted calls, which it marks.
func (r *Report) addUndos(h *run.History) {
	r.Undos = []Undo{}
	var before checkpoint.StepSet
	for i, u := range h.Undos {
		if i+1 < len(h.Undos) && h.Undos[i+1].Resumes {
			continue
		}
		var did []string
		if gone := u.Undone.Minus(before); len(gone) > 0 {
			did = append(did, "undid "+run.StepsText(gone))
		}
		if back := before.Minus(u.Undone); len(back) > 0 {
			did = append(did, "brought back "+run.StepsText(back))
		}
		if len(did) == 0 {
			did = append(did, "moved no step, but may have changed git's state or files that an undo had saved")
		}
		if !u.Applied {
			did = append(did, "the command stopped half way")
		}
		r.Undos = append(r.Undos, Undo{
			u.Time, append([]int{}, u.Undone.Without(before)...), append([]int{}, before.Without(u.Undone)...), u.Applied, "the user " + strings.Join(did, ", and "),
		})
		before = u.Undone
	}
	for i := range r.Steps {
		r.Steps[i].Undone = h.IsUndone(r.Steps[i].Step)
	}
	// A rollback that no pod has made yet has changed no file.
	for i := range r.Interrupted {
		c := &r.Interrupted[i]
		if c.Files == string(run.Undone) && !h.IsUndone(c.Step) && !slices.ContainsFunc(h.Pods[c.pod+1:], func(p *run.Pod) bool { return p.Outcome != coordinator.StartKept }) {
			c.Files, c.UntilRestore = string(run.Partial), true
		}
	}
}
