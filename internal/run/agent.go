package run

import (
	"cmp"
	"slices"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/recovery"
)

// Patience bounds what is done for an agent that is looked after. Zero turns each off.
type Patience struct {
	Wait     time.Duration `json:"max_wait_ns,omitempty"`
	Restarts int           `json:"max_restarts,omitempty"`
	Idle     time.Duration `json:"max_idle_ns,omitempty"`
	Time     time.Duration `json:"max_run_time_ns,omitempty"`
}

// Launch says that run or wrap is about to start the agent.
type Launch struct {
	// ID tells one supervisor from another.
	ID string `json:"id,omitempty"`
	// Agent is empty for a program that is not known.
	Agent string `json:"agent,omitempty"`
	// Supervised is set for a headless agent that can be resumed, and Interactive for one that a person uses.
	Supervised  bool `json:"supervised,omitempty"`
	Interactive bool `json:"interactive,omitempty"`
	// Task is the same for commands that ask the same. It is empty where the command does not say what is asked.
	Task string `json:"task,omitempty"`
	Patience
}

// Exit is the end of the agent's process.
type Exit struct {
	// Code is as a shell gives it.
	Code int `json:"code"`
	// For is why it was ended, if we or the user did that.
	For Cause `json:"for,omitempty"`
	// Meant is whether the agent's own record says that it chose to end there.
	Meant bool `json:"meant,omitempty"`
}

// Wait is the pause before the agent is started again.
type Wait struct {
	Cause Cause     `json:"cause"`
	Until time.Time `json:"until"`
}

// Restart says that the agent is started again, beside its files.
type Restart struct {
	Cause Cause `json:"cause"`
}

// A progress is how far the traffic shows the agent's own work to have come.
type progress string

const (
	silent   progress = ""
	resumed  progress = "resumed"
	asking   progress = "asking"
	inStep   progress = "step"
	empty    progress = "empty"
	cutOff   progress = "cut_short"
	answered progress = "answered"
)

// An Agent is what is known of the agent in the newest pod, from its process and from its traffic.
type Agent struct {
	// Launch is nil beside a plain serve. Exit is set while the process is gone, and Wait if it will be back.
	Launch *Launch `json:"launch,omitempty"`
	Exit   *Exit   `json:"exit,omitempty"`
	Wait   *Wait   `json:"wait,omitempty"`
	// Cut are the steps that the ended process may not remember.
	Cut []Step `json:"cut,omitempty"`
	// Repeats is whether the task had been finished before this launch.
	Repeats bool `json:"repeats,omitempty"`

	// Lead is the conversation that the process began with, and Call the latest of its own work, in Conversation.
	Lead         string   `json:"lead,omitempty"`
	Conversation string   `json:"conversation,omitempty"`
	Call         int      `json:"call,omitempty"`
	Progress     progress `json:"progress,omitempty"`
	// Concluded is whether its latest step called a tool that is its way to end.
	Concluded bool `json:"concluded,omitempty"`
	// Refusal is the latest failure, until a call goes well.
	Refusal *Refusal `json:"refusal,omitempty"`

	// These start again with each step that finishes. Outage is when a call was first given up.
	Outage   time.Time `json:"outage,omitzero"`
	Waits    int       `json:"waits,omitempty"`
	Restarts int       `json:"restarts,omitempty"`
	// LastTool is the hash of its latest call, and Stuck that of one at which it gave up. Making that
	// again is no progress: some agents leave a loop with exit code 0, and would be resumed without end.
	LastTool string `json:"last_tool,omitempty"`
	Stuck    string `json:"stuck,omitempty"`
}

// A Refusal is a model call that failed.
type Refusal struct {
	Time  time.Time      `json:"time"`
	Cause recovery.Cause `json:"cause"`
	// Resets is when the provider says that it will serve again, or zero.
	Resets time.Time `json:"resets,omitzero"`
	// Own is whether the call was the agent's own work, and was given up.
	Own  bool `json:"own,omitempty"`
	Call int  `json:"call,omitempty"`
}

// passes reports whether time alone may mend it.
func (r *Refusal) passes() bool {
	return r != nil && (r.Cause.Transient() || r.Cause == recovery.CauseQuota && !r.Resets.IsZero())
}

func (a *Agent) launch() Launch { return *cmp.Or(a.Launch, new(Launch)) }

// done reports whether the traffic shows nothing left to do.
func (a *Agent) done() bool {
	return a.Progress == answered || a.Concluded && (a.Progress == inStep || a.Progress == empty)
}

// follow folds in what an event says of the agent, after the rest of the state has.
func (s *State) follow(e Event) {
	a := &s.Agent
	switch {
	case e.Start != nil && !s.Unheard:
		*a = Agent{}
	case e.Start != nil:
		a.Call = 0 // the sidecar has restarted alone, and counts calls anew
	case e.Launch != nil:
		// Within one pod, a command that is given again is meant again.
		*a = Agent{Launch: e.Launch, Repeats: a.Launch == nil && e.Launch.Task != "" && e.Launch.Task == s.Completed}
		s.Pod.Ending, s.Pod.Stored = nil, false
	case e.Stored:
		s.Pod.Stored = true
	case e.Request != nil:
		s.Completed = ""
		a.requested(e.Request, s.UsesTools)
	case e.Release != nil:
		a.released(e.Release)
	case e.Finish != nil && !e.Finish.Retracted && e.Finish.Step != 0:
		if a.Outage, a.Waits = (time.Time{}), 0; a.Stuck == "" || a.Stuck != a.LastTool {
			a.Restarts, a.Stuck = 0, ""
		}
	case e.Attempt != nil && e.Attempt.Call == a.Call && e.Attempt.Cause != "":
		// An agent may lose patience before the call is given up.
		a.Refusal = &Refusal{Time: e.Time, Cause: recovery.Cause(e.Attempt.Cause)}
	case e.Answer != nil && !e.Answer.Side:
		a.answered(e.Time, e.Answer)
	case e.Exit != nil:
		if a.Exit == nil {
			a.Cut = s.cutAt(e.Time)
		}
		if a.Exit = e.Exit; a.Refusal.passes() {
			a.Outage = cmp.Or(a.Outage, e.Time)
		}
	case e.Wait != nil:
		a.Wait = e.Wait
	case e.Restart != nil:
		s.restarted(e.Time)
	case e.Stop != nil && a.Exit == nil && e.Stop.AgentCode != nil:
		a.Exit = &Exit{Code: *e.Stop.AgentCode} // as earlier releases tell of it
	}
	if e.Launch != nil || e.Exit != nil || e.Stop != nil && s.Pod.Ending == nil {
		s.Pod.Ending, a.Wait = s.judge(e.Time), nil
	}
	if (e.Stored || e.Stop != nil && e.Stop.Code == 0) && s.Pod.Ending != nil && s.Pod.Ending.State == Finished {
		s.Completed = a.launch().Task
	}
}

func (a *Agent) requested(r *Request, usesTools bool) {
	switch {
	case r.Subagent != "", usesTools && !r.Tools && !r.Results:
	case a.launch().Supervised && a.done() && a.Conversation == a.Lead && r.Conversation != a.Lead:
		// What an agent asks elsewhere after its answer, as for its memory, is not the task.
	default:
		if a.Conversation, a.Call, a.Progress = r.Conversation, r.Call, asking; r.Tools {
			a.Lead = cmp.Or(a.Lead, r.Conversation)
		}
	}
}

func (a *Agent) released(r *Release) {
	// Earlier releases wrote no requests.
	if r.Call == a.Call || a.Conversation == "" {
		a.Call, a.Progress, a.Refusal = r.Call, inStep, nil
		for _, c := range r.Tools {
			a.LastTool = c.Hash
		}
		a.Concluded = slices.ContainsFunc(r.Tools, func(c ToolCall) bool { return agents.EndsTask(a.launch().Agent, c.Name) })
	}
}

func (a *Agent) answered(at time.Time, answer *Answer) {
	if a.Conversation == "" && answer.Call != a.Call {
		a.Call, a.Progress = answer.Call, asking
	}
	own := answer.Call == a.Call
	switch refusal := (&Refusal{Time: at, Cause: recovery.Cause(answer.Cause), Resets: answer.Resets, Own: own, Call: answer.Call}); {
	case answer.Cause != "" && refusal.passes() && (own || a.Refusal == nil || !a.Refusal.Own):
		a.Refusal, a.Outage = refusal, cmp.Or(a.Outage, at)
	case answer.Cause != "" && own:
		a.Refusal = refusal
	case answer.Cause != "", answer.Outcome == "cancelled":
	case !own && a.Refusal != nil && a.Refusal.Own:
	case !own || a.Progress == inStep:
		a.Refusal = nil
	case answer.Empty:
		a.Progress, a.Refusal = empty, nil
	case answer.CutShort:
		a.Progress, a.Refusal = cutOff, nil
	default:
		a.Progress, a.Refusal = answered, nil
	}
}

// cutAt returns the steps that were running when the agent ended, or had so recently finished that its transcript may lack them.
func (s *State) cutAt(end time.Time) (cut []Step) {
	const recent = time.Second
	for _, step := range s.Open {
		if step.Finished.IsZero() || step.Sent && end.Sub(step.Finished) < recent {
			cut = append(cut, Step{Number: step.Number, Tools: step.Tools, Sent: step.Sent, Interrupted: Partial})
		}
	}
	return cut[max(len(cut)-maxNoted-1, 0):]
}

// restarted ends all that the last process was doing. The files stay, so a tool that was running may have done part of its work.
func (s *State) restarted(at time.Time) {
	a := &s.Agent
	if a.Wait != nil && a.Wait.Cause.isOutage() {
		a.Waits++
	} else {
		a.Restarts++
	}
	if a.Wait != nil && a.Wait.Cause == CauseUnfinished {
		a.Stuck = cmp.Or(a.LastTool, a.Stuck)
	}
	*a = Agent{Launch: a.Launch, Progress: resumed, Outage: a.Outage, Waits: a.Waits, Restarts: a.Restarts, Stuck: a.Stuck}
	s.Totals.Restarts++
	for _, step := range s.Open {
		step.Cut = step.Cut || step.Finished.IsZero()
	}
	s.end(at, func(*Work) bool { return true })
	s.Background, s.Done = nil, false
}
