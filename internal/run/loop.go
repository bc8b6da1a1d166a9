package run

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"agent-sidecar/telemetry"
)

const (
	loopRepeats = 10
	// maxCycle is the most steps that one round of a loop may have.
	maxCycle = 8
	// briefest is the least time in which a call is believed to have waited.
	briefest = 200 * time.Millisecond

	maxConversations = 256
	maxSuspects      = 64
)

// A loopDetector finds the calls that a conversation repeats with the same results and to no effect.
type loopDetector struct {
	// Changed is when a read last found the workspace changed.
	Changed time.Time `json:"changed,omitzero"`
	// Conversations has the one that finished a step last at its end.
	Conversations []conversation `json:"conversations,omitempty"`
}

type conversation struct {
	Name string `json:"name"`
	// Recent are the steps that may yet be part of a loop, the newest last.
	Recent []finishedStep `json:"recent,omitempty"`
	// Suspects are loops, unless the checkpoints that are yet to come show changes.
	Suspects []suspect `json:"suspects,omitempty"`
	// Looping is whether the recent steps repeat, and Reported whether that has had its alarm.
	Looping  bool `json:"looping,omitempty"`
	Reported bool `json:"reported,omitempty"`
}

type finishedStep struct {
	Tools []string `json:"tools,omitempty"`
	// Signature is the same for the same calls with the same results, and empty if a result is unknown.
	Signature string        `json:"is,omitempty"`
	Finished  time.Time     `json:"at"`
	Took      time.Duration `json:"took_ns,omitempty"`
	Asleep    time.Duration `json:"asleep_ns,omitempty"`
}

type suspect struct {
	// The workspace must not have changed from the second round to the last.
	// The first may write a file that the others only write again.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Tools are those of one round. Step and TraceID are the last step's.
	Tools   []string `json:"tools"`
	Step    int      `json:"step"`
	TraceID string   `json:"trace_id,omitempty"`
}

// newPod has a loop that goes on reported there too.
func (d *loopDetector) newPod() {
	for i := range d.Conversations {
		d.Conversations[i].Suspects, d.Conversations[i].Reported = nil, false
	}
}

// turnOver forgets a conversation's steps: what a user asks for again is no loop.
func (d *loopDetector) turnOver(name string) {
	if c := d.take(name); len(c.Suspects) > 0 {
		d.Conversations = append(d.Conversations, conversation{Name: name, Suspects: c.Suspects})
	}
}

// take removes a conversation, and returns it or a new one.
func (d *loopDetector) take(name string) conversation {
	i := slices.IndexFunc(d.Conversations, func(c conversation) bool { return c.Name == name })
	if i < 0 {
		return conversation{Name: name}
	}
	c := d.Conversations[i]
	d.Conversations = slices.Delete(d.Conversations, i, i+1)
	return c
}

// finished adds a step. blind is set where no checkpoint will ever tell whether the workspace changed.
func (d *loopDetector) finished(step *Step, results []Result, blind bool) (found []Finding) {
	c := d.take(step.Conversation)
	if c.add(step, describeFinished(step, results)); blind {
		found = d.confirm(&c, step.Finished, "")
	}
	d.Conversations = append(d.Conversations[max(len(d.Conversations)+1-maxConversations, 0):], c)
	return found
}

func (d *loopDetector) saved(g *Generation) (found []Finding) {
	if g.Parent == 0 || g.More > 0 || slices.ContainsFunc(g.Changes, func(c Change) bool { return !path.IsAbs(c.Path) }) {
		d.Changed = g.Read
	}
	for i := range d.Conversations {
		found = append(found, d.confirm(&d.Conversations[i], g.Read, " and no change to the workspace")...)
	}
	return found
}

// confirm judges the suspects by what is known of the workspace up to a time.
func (d *loopDetector) confirm(c *conversation, known time.Time, evidence string) []Finding {
	c.Suspects = slices.DeleteFunc(c.Suspects, func(s suspect) bool { return !d.Changed.Before(s.From) })
	if len(c.Suspects) == 0 || c.Suspects[0].To.After(known) || len(c.Suspects[0].Tools) == 0 {
		return nil
	}
	s := c.Suspects[0]
	c.Suspects, c.Reported = nil, c.Looping
	what := "the same call to " + s.Tools[0]
	if len(s.Tools) > 1 {
		what = fmt.Sprintf("the same %d calls (%s)", len(s.Tools), strings.Join(s.Tools[:min(len(s.Tools), maxCycle)], ", "))
	}
	return []Finding{{Looping: c.Looping, Alarm: telemetry.Alarm{
		Kind: telemetry.AlarmLoop, Step: s.Step, Tool: s.Tools[0], Conversation: c.Name, TraceID: s.TraceID,
		Detail: fmt.Sprintf("the agent is in a loop: it made %s %d times, with the same results%s", what, loopRepeats, evidence),
	}}}
}

func describeFinished(step *Step, results []Result) finishedStep {
	f := finishedStep{Finished: step.Finished, Took: step.Finished.Sub(step.Began)}
	var hashes []string
	for i, call := range step.Tools {
		if i >= len(results) || results[i].Hash == "" {
			return f
		}
		hashes, f.Tools = append(hashes, call.Hash, results[i].Hash), append(f.Tools, call.Name)
		switch {
		case call.Waits && f.Took >= briefest:
			f.Asleep = f.Took
		case f.Took >= min(call.Sleeps/2, briefest):
			f.Asleep = min(f.Asleep+call.Sleeps, f.Took)
		}
	}
	if len(hashes) > 0 {
		f.Signature = hashKey(nil).sum(hashes...)
	}
	return f
}

func (c *conversation) add(step *Step, f finishedStep) {
	c.Recent = append(c.Recent, f)
	keep, cycle := maxCycle, 0
	for length := maxCycle; length > 0; length-- {
		n := min(c.repeating(length), length*loopRepeats)
		if keep = max(keep, n); n == length*loopRepeats {
			cycle = length
		}
	}
	c.Recent = c.Recent[max(len(c.Recent)-keep, 0):]
	if c.Looping = cycle != 0; !c.Looping {
		c.Reported = false
		return
	}
	steps := c.Recent[len(c.Recent)-cycle*loopRepeats:]
	if c.Reported || mostlyAsleep(steps) || len(c.Suspects) == maxSuspects {
		return
	}
	s := suspect{From: steps[cycle].Finished, To: f.Finished, Step: step.Number, TraceID: step.TraceID}
	for _, f := range steps[:cycle] {
		s.Tools = append(s.Tools, f.Tools...)
	}
	c.Suspects = append(c.Suspects, s)
}

// repeating counts the newest steps that go round in a cycle of this length.
func (c *conversation) repeating(cycle int) int {
	i := len(c.Recent) - 1
	for i >= cycle && c.Recent[i].Signature != "" && c.Recent[i].Signature == c.Recent[i-cycle].Signature {
		i--
	}
	return min(len(c.Recent)-1-i+cycle, len(c.Recent))
}

func mostlyAsleep(steps []finishedStep) bool {
	var took, asleep time.Duration
	for _, step := range steps {
		took, asleep = took+step.Took, asleep+step.Asleep
	}
	return asleep > took/2
}
