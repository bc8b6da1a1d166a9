package run

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/agents"
)

const (
	// A conversation that stays silent this long while others go on may have been abandoned.
	doubtAfter = 10 * time.Minute
	// Alone, it may just be running a long tool, and is believed for longer.
	doubtAloneAfter = time.Hour
	forgetAfter     = 24 * time.Hour
	// Past maxDoubted open steps the oldest that are in doubt are taken to have ended, and past maxWork any.
	maxDoubted = 1024
	maxWork    = 16384
)

// A phase says what is known of some work.
type phase string

const (
	running phase = ""
	// waiting for a subagent that is followed in its own right, or blocked by the agent's own word.
	waiting phase = "waiting"
	// unseen may be running: nothing tells of an approval, or of what a tool did while the sidecar restarted.
	unseen phase = "unseen"
	// doubted has lasted so long that its conversation may be gone.
	doubted phase = "doubted"
	// repeated was given up, since the same request came again. It is kept in
	// case that was a twin, whose next request is yet to come.
	repeated phase = "repeated"
	// cutShort was running when its session ended.
	cutShort phase = "cut_short"
)

// Work is one reason to believe that the agent is busy: a step, or its own report.
type Work struct {
	Thread
	Phase phase     `json:"phase,omitempty"`
	Began time.Time `json:"began"`
	// Finished is zero until it has.
	Finished time.Time `json:"finished,omitzero"`
	// Said is the report, and nil for a step. A hook's lasts until the session's next request.
	Said *Said `json:"said,omitempty"`
}

// phaseAt also doubts work that has been alone for long.
func (w *Work) phaseAt(now time.Time) phase {
	if (w.Phase == running || w.Phase == unseen) && now.Sub(w.Began) >= doubtAloneAfter {
		return doubted
	}
	return w.Phase
}

func (w *Work) forgotten(now time.Time, repeatsAfter time.Duration) bool {
	age := now.Sub(w.Began)
	return age >= forgetAfter || w.Phase == repeated && age >= repeatsAfter
}

// work yields all that is unfinished.
func (s *State) work() iter.Seq[*Work] {
	return func(yield func(*Work) bool) {
		for _, step := range s.Open {
			if step.Finished.IsZero() && !yield(&step.Work) {
				return
			}
		}
		if s.Text != nil && s.Text.Finished.IsZero() && !yield(&s.Text.Work) {
			return
		}
		slices.Values(s.Marks)(yield)
	}
}

func (s *State) end(at time.Time, match func(*Work) bool) {
	for w := range s.work() {
		if match(w) {
			w.Finished = at
		}
	}
	s.Marks = slices.DeleteFunc(s.Marks, func(w *Work) bool { return !w.Finished.IsZero() })
	if s.storeless {
		s.Open = slices.DeleteFunc(s.Open, func(step *Step) bool { return !step.Finished.IsZero() })
	}
}

// oldest returns when the oldest work in one of the phases began, or zero.
func (s *State) oldest(now time.Time, phases ...phase) (began time.Time) {
	for w := range s.work() {
		if slices.Contains(phases, w.phaseAt(now)) && !w.forgotten(now, doubtAloneAfter) && (began.IsZero() || w.Began.Before(began)) {
			began = w.Began
		}
	}
	return began
}

func (s *State) anyWork(now time.Time, phases ...phase) bool {
	return !s.oldest(now, phases...).IsZero()
}

// busySince is zero unless a tool may be at work.
func (s *State) busySince(now time.Time) time.Time { return s.oldest(now, running, unseen, cutShort) }

// Activity reports whether the workspace holds still.
func (s *State) Activity(now time.Time) coordinator.AgentState {
	background := slices.ContainsFunc(s.Background, func(c Command) bool { return now.Sub(c.Since) < forgetAfter })
	switch {
	case s.anyWork(now, running, cutShort):
		return coordinator.AgentBusy
	case s.Unheard || background || s.anyWork(now, unseen, doubted):
		return coordinator.AgentUnknown
	case s.Done && !s.anyWork(now, waiting, repeated):
		return coordinator.AgentGone
	}
	return coordinator.AgentSafe
}

// Left reports whether the agent has ended, be it between two steps or in the middle of one.
func (s *State) Left(now time.Time) bool { return s.Done && !s.anyWork(now, running, waiting, unseen) }

func (s *State) requested(at time.Time, r *Request) {
	if s.UsesTools = s.UsesTools || r.Tools; s.UsesTools {
		s.Text = nil
	}
	// An agent with tools makes calls without them only on the side, as to judge a command.
	if r.Subagent == "" && (r.Tools || r.Results || !s.UsesTools) {
		s.Turns.requested(r)
	}
	s.Done, s.Unheard = false, false
	s.endText(at)
	s.Background = slices.DeleteFunc(s.Background, func(c Command) bool { return at.Sub(c.Since) >= forgetAfter })
	left := len(s.Open) + len(s.Marks)
	s.end(at, func(w *Work) bool {
		crowded := left > maxWork || left > maxDoubted && w.Phase == doubted
		if crowded {
			left--
		}
		hook := w.Said != nil && w.Said.Hook && (w.Session == r.Session || r.Session == "")
		return crowded || hook || w.Phase == cutShort || w.forgotten(at, doubtAfter)
	})
	for w := range s.work() {
		if at.Sub(w.Began) >= doubtAfter && (w.Phase == running || w.Phase == unseen) {
			w.Phase = doubted
		}
	}
	for _, step := range s.Open {
		switch {
		case !step.Finished.IsZero() || step.Session != r.Session:
		case !r.Results && step.Thread == r.Thread:
			step.Phase = repeated
		case r.Subagent != "" && step.Subagent != r.Subagent && step.Phase != repeated && step.delegates():
			step.Phase = waiting
		}
	}
}

func (s *State) heard(at time.Time, said Said) {
	switch {
	case said.State == agents.Busy:
		s.end(at, func(w *Work) bool { return w.Said != nil && w.Said.Hook == said.Hook && w.Session == said.Session })
		s.setPhase(said, running)
		s.Marks = append(s.Marks[max(len(s.Marks)+1-maxDoubted, 0):], &Work{Thread: Thread{Session: said.Session}, Began: at, Said: &said})
		if !said.Hook {
			s.OtherWork, s.OtherWorkLast = cmp.Or(s.OtherWork, at), at
		}
	case said.State == agents.Blocked && said.Hook:
		s.end(at, func(w *Work) bool { return w.Said != nil && said.covers(w) })
		s.setPhase(said, unseen) // no hook tells of the approval
	case said.State == agents.Blocked:
		s.end(at, func(w *Work) bool { return w.Said != nil && said.covers(w) })
		s.setPhase(said, waiting)
	case said.State == agents.Done && said.Hook && s.inTool(said):
		s.setPhase(said, cutShort)
	default:
		s.end(at, said.covers)
	}
	if s.Done, s.Unheard = said.State == agents.Done, false; s.Done {
		s.Background = slices.DeleteFunc(s.Background, func(c Command) bool { return said.covers(&Work{Thread: Thread{Session: c.Session}}) })
	}
}

func (said Said) covers(w *Work) bool {
	switch {
	case said.Session == "" && !said.Hook:
		return true
	case w.Session != said.Session:
		return false
	}
	// Subagents can outlast their parent's turn, though not its session.
	return w.Said != nil || w.Subagent == said.Subagent || said.State == agents.Done
}

// inTool reports whether a tool of the session has begun, with no hook to say that it finished.
func (s *State) inTool(said Said) bool {
	open := 0
	for w := range s.work() {
		switch {
		case !said.covers(w) || w.Phase == repeated || w.Phase == waiting:
		case w.Said == nil:
			open++
		case w.Said.InTool:
			return true
		default:
			open--
		}
	}
	return open > 0
}

func (s *State) setPhase(said Said, p phase) {
	for w := range s.work() {
		if said.covers(w) && w.Phase != repeated {
			w.Phase = p
		}
	}
}
