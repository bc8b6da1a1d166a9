package run

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"agent-sidecar/internal/run/journal"
	"agent-sidecar/telemetry"
)

const (
	loopRepeats = 10
	// maxCycle is the most steps that one turn of a loop may have.
	maxCycle = 8
	// briefest is the least time in which a call is believed to have waited.
	briefest = 200 * time.Millisecond

	maxConversations = 256
	maxOpenSteps     = 1024
	maxSuspects      = 64
)

// A loopDetector finds, in a run's entries, the calls that a conversation
// repeats with the same results and to no effect.
type loopDetector struct {
	// blind is set where no checkpoint will ever tell whether the workspace changed.
	blind bool
	// changed is when a read last found the workspace changed.
	changed       time.Time
	open          map[int]*journal.Release
	conversations map[string]*conversation
}

type conversation struct {
	recent []finishedStep // the newest last
	// suspects are loops, unless the checkpoints that are yet to come show changes.
	suspects []suspect
	// looping is whether the recent steps repeat, and reported whether that has had its alarm.
	looping, reported bool
}

type finishedStep struct {
	step                  int
	conversation, traceID string
	tools                 []string
	// signature is the same for the same calls with the same results, and empty if a result is unknown.
	signature    string
	finished     time.Time
	took, asleep time.Duration
}

type suspect struct {
	// The workspace must not have changed from the second turn to the last.
	// The first may write a file that the others only write again.
	from, to time.Time
	cycle    []finishedStep
}

// A loop is a confirmed suspect.
type loop struct {
	*telemetry.Alarm
	// goesOn is false if the conversation has found its way out meanwhile.
	goesOn bool
}

func newLoopDetector(blind bool) *loopDetector {
	return &loopDetector{blind: blind, open: map[int]*journal.Release{}, conversations: map[string]*conversation{}}
}

func (d *loopDetector) apply(e journal.Entry) (found []loop) {
	switch {
	case e.Start != nil:
		// A loop that goes on in a new pod is reported there too.
		for _, c := range d.conversations {
			c.suspects, c.reported = nil, false
		}
	case e.Release != nil:
		makeRoom(d.open, maxOpenSteps)
		d.open[e.Release.Step] = e.Release
	case e.Finish != nil:
		step, ok := d.open[e.Finish.Step]
		delete(d.open, e.Finish.Step)
		if !ok || e.Finish.Retracted {
			break
		}
		c := d.conversation(step.Conversation)
		c.add(finished(step, e.Time, e.Finish))
		if d.blind {
			found = d.confirm(found, c, e.Time)
		}
	case e.Generation != nil:
		g := e.Generation
		if g.Parent == 0 || g.More > 0 || slices.ContainsFunc(g.Changes, func(c journal.Change) bool { return !path.IsAbs(c.Path) }) {
			d.changed = g.Read
		}
		for _, c := range d.conversations {
			found = d.confirm(found, c, g.Read)
		}
	}
	return found
}

func (d *loopDetector) conversation(name string) *conversation {
	c := d.conversations[name]
	if c != nil {
		return c
	}
	if len(d.conversations) == maxConversations {
		last := func(name string) time.Time {
			recent := d.conversations[name].recent
			return recent[len(recent)-1].finished
		}
		idlest := slices.MinFunc(slices.Collect(maps.Keys(d.conversations)), func(a, b string) int { return last(a).Compare(last(b)) })
		delete(d.conversations, idlest)
	}
	c = new(conversation)
	d.conversations[name] = c
	return c
}

// makeRoom forgets the oldest step of a full map. A step whose result never comes would stay for ever.
func makeRoom[V openStep | *journal.Release](steps map[int]V, limit int) {
	if len(steps) >= limit {
		delete(steps, slices.Min(slices.Collect(maps.Keys(steps))))
	}
}

// confirm judges the suspects by what is known of the workspace up to a time.
func (d *loopDetector) confirm(found []loop, c *conversation, known time.Time) []loop {
	c.suspects = slices.DeleteFunc(c.suspects, func(s suspect) bool { return !d.changed.Before(s.from) })
	if len(c.suspects) == 0 || c.suspects[0].to.After(known) {
		return found
	}
	alarm := c.suspects[0].alarm(d.blind)
	c.suspects, c.reported = nil, c.looping
	return append(found, loop{alarm, c.looping})
}

func finished(s *journal.Release, at time.Time, finish *journal.Finish) finishedStep {
	results := finish.Results
	f := finishedStep{step: s.Step, conversation: s.Conversation, traceID: s.TraceID, finished: at, took: finish.Took}
	for i, call := range s.Tools {
		if i >= len(results) || results[i].Hash == "" {
			f.signature = ""
			break
		}
		f.signature, f.tools = f.signature+call.Hash+results[i].Hash, append(f.tools, call.Name)
		switch {
		case call.Waits && f.took >= briefest:
			f.asleep = f.took
		case f.took >= min(call.Sleeps/2, briefest):
			f.asleep = min(f.asleep+call.Sleeps, f.took)
		}
	}
	return f
}

func (c *conversation) add(step finishedStep) {
	if len(c.recent) == loopRepeats*maxCycle {
		c.recent = slices.Delete(c.recent, 0, 1)
	}
	c.recent = append(c.recent, step)
	for cycle := 1; cycle*loopRepeats <= len(c.recent); cycle++ {
		steps := c.recent[len(c.recent)-cycle*loopRepeats:]
		if !repeats(steps, cycle) {
			continue
		}
		if c.looping = true; !c.reported && !mostlyAsleep(steps) && len(c.suspects) < maxSuspects {
			c.suspects = append(c.suspects, suspect{steps[cycle].finished, step.finished, slices.Clone(steps[len(steps)-cycle:])})
		}
		return
	}
	c.looping, c.reported = false, false
}

func repeats(steps []finishedStep, cycle int) bool {
	for i, step := range steps[cycle:] {
		if step.signature == "" || step.signature != steps[i].signature {
			return false
		}
	}
	return true
}

func mostlyAsleep(steps []finishedStep) bool {
	var took, asleep time.Duration
	for _, step := range steps {
		took, asleep = took+step.took, asleep+step.asleep
	}
	return asleep > took/2
}

func (s suspect) alarm(blind bool) *telemetry.Alarm {
	var tools []string
	for _, step := range s.cycle {
		tools = append(tools, step.tools...)
	}
	what := "the same call to " + tools[0]
	if len(tools) > 1 {
		what = fmt.Sprintf("the same %d calls (%s)", len(tools), strings.Join(tools[:min(len(tools), maxCycle)], ", "))
	}
	effect := " and no change to the workspace"
	if blind {
		effect = ""
	}
	last := s.cycle[len(s.cycle)-1]
	return &telemetry.Alarm{
		Kind: telemetry.AlarmLoop, Step: last.step, Tool: tools[0], Conversation: last.conversation, TraceID: last.traceID,
		Detail: fmt.Sprintf("the agent is in a loop: it made %s %d times, with the same results%s", what, loopRepeats, effect),
	}
}
