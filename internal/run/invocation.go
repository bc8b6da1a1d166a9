package run

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/telemetry"
)

const (
	// A longer turn goes on in a new trace, since viewers and back ends limit a trace's size.
	maxTraceCalls = 500
	// How long a silent invocation stays open: for the agent's own retry, or for a tool.
	idleTimeout, toolTimeout = 2 * time.Minute, 2 * time.Hour
)

// Invocations are the turns and the subagents that are under way, as traces show them. They are part
// of the state so that a new pod can close those that its predecessor died in.
type Invocations struct {
	// Open are oldest first.
	Open []*Invocation `json:"open,omitempty"`
	// Latest is the newest turn, for what comes after its end.
	Latest turnRef `json:"latest,omitzero"`
	// Cut are the turns that were broken off, until another carries on from them.
	Cut []turnRef `json:"cut,omitempty"`
}

// Tracing is what a request brings to the invocations.
type Tracing struct {
	// Next is the trace of the turn that it begins, if it does begin one. Joined means that this is the agent's own.
	Next     string    `json:"next"`
	Joined   bool      `json:"joined,omitempty"`
	Provider string    `json:"provider"`
	Start    time.Time `json:"start"`
}

type turnRef struct {
	TraceID string `json:"trace_id,omitempty"`
	Session string `json:"session,omitempty"`
	Joined  bool   `json:"joined,omitempty"`
}

// An Invocation is a turn's own agent at work, or one of its subagents.
type Invocation struct {
	telemetry.Invocation
	Conversation string `json:"conversation"`
	Opening      string `json:"opening,omitempty"`
	// Tools is whether its requests have declared any.
	Tools bool `json:"tools,omitempty"`
	// Call is its latest model call, and Asking are those that have not ended. Steps has those of its steps that may be running.
	Call   int         `json:"call,omitempty"`
	Asking []*openCall `json:"asking,omitempty"`
	Steps  []int       `json:"steps,omitempty"`
	// Released is when the last of them was.
	Released time.Time `json:"released,omitzero"`
	// StartedBy is the step whose end is that of a subagent which has no id.
	StartedBy int `json:"started_by,omitempty"`
	// Due is set from a step's results until the request that brought them.
	Due bool `json:"due,omitempty"`
	// Answered is whether the model has had its last word, and Overtaken whether a new prompt came first.
	Answered  bool `json:"answered,omitempty"`
	Overtaken bool `json:"overtaken,omitempty"`

	// arguments has each step's, if spans hold content. The fold does not touch it.
	arguments map[int][]string
}

// An openCall has what it takes to show a model call that its pod dies in.
type openCall struct {
	Number int       `json:"call"`
	Began  time.Time `json:"began"`
	Model  string    `json:"model,omitempty"`
	Bill   Bill      `json:"bill,omitzero"`
	// Released is whether its tool calls went out.
	Released bool `json:"released,omitempty"`
}

// valid is false for a summary that is damaged.
func (v *Invocations) valid() bool {
	return !slices.ContainsFunc(v.Open, func(in *Invocation) bool { return in == nil || slices.Contains(in.Asking, nil) })
}

func newest(open []*Invocation, match func(*Invocation) bool) *Invocation {
	for _, in := range slices.Backward(open) {
		if in.Outcome == "" && match(in) {
			return in
		}
	}
	return nil
}

// asking returns the invocation that made a call which has not ended, or nil.
func (v *Invocations) asking(number int) (*Invocation, *openCall) {
	for _, in := range v.Open {
		if i := slices.IndexFunc(in.Asking, func(c *openCall) bool { return c.Number == number }); i >= 0 {
			return in, in.Asking[i]
		}
	}
	return nil, nil
}

func (v *Invocations) ofStep(number int) *Invocation {
	return newest(v.Open, func(in *Invocation) bool { return slices.Contains(in.Steps, number) })
}

// withTurn returns in, and the turn that it is a subagent of if that is still open.
func (v *Invocations) withTurn(in *Invocation) []*Invocation {
	if !in.IsTurn() {
		if turn := newest(v.Open, func(o *Invocation) bool { return o.IsTurn() && o.TraceID == in.TraceID }); turn != nil {
			return []*Invocation{in, turn}
		}
	}
	return []*Invocation{in}
}

func (v *Invocations) touch(in *Invocation, at time.Time) {
	for _, in := range v.withTurn(in) {
		if at.After(in.Last) {
			in.Last = at
		}
	}
}

// running returns those of an invocation's steps that have not finished.
func (s *State) running(in *Invocation) (steps []*Step) {
	for _, number := range in.Steps {
		if step := s.open(number); step != nil && step.Finished.IsZero() {
			steps = append(steps, step)
		}
	}
	return steps
}

// invoke folds in what an event means for the invocations, after the rest of the state has.
func (s *State) invoke(e Event) {
	v := &s.Invocations
	switch answer := cmp.Or(e.Answer, e.Refused); {
	case e.Request != nil && e.Request.Trace != nil && s.Pod.Stop == nil:
		s.asked(e.Request.Trace.Start, e.Request)
	case e.Attempt != nil:
		v.bill(e.Attempt)
	case e.Release != nil:
		if in, call := v.asking(e.Release.Call); in != nil {
			in.Steps = slices.DeleteFunc(in.Steps, func(n int) bool { return s.open(n) == nil || !s.open(n).Finished.IsZero() })
			in.Steps, in.Released, call.Released = append(in.Steps, e.Release.Step), e.Time, true
			v.touch(in, e.Time)
		}
	case e.Finish != nil && e.Finish.Step != 0 && !e.Finish.Retracted:
		v.resultsCame(e.Time, e.Finish.Step)
	case answer != nil:
		s.callEnded(answer)
	case e.Exit != nil, e.Stop != nil:
		s.agentEnded(e.Time)
	case e.Lapse:
		for _, in := range v.Open {
			if s.lapsed(in, e.Time) {
				in.end()
			}
		}
	}
	v.Open = slices.DeleteFunc(v.Open, func(in *Invocation) bool { return in.Outcome != "" })
}

func (v *Invocations) bill(a *Attempt) {
	if _, call := v.asking(a.Call); call != nil {
		call.Model = a.Model
		call.Bill.Add(a)
	}
}

func (s *State) asked(at time.Time, r *Request) {
	v := &s.Invocations
	if r.Subagent == "" && !r.Tools && !r.Results && s.UsesTools {
		return // it is on the side, as to judge a command
	}
	var turn int
	if i := s.Turns.find(r.Conversation); i >= 0 {
		turn = s.Turns.Open[i].Number
	}
	in := cmp.Or(
		newest(v.Open, func(in *Invocation) bool { return r.Results && in.Due }),
		newest(v.Open, func(in *Invocation) bool { return in.Conversation == r.Conversation && in.Opening == r.Opening }))
	if in == nil && r.Subagent == "" && !r.Results {
		in = s.beginSubagent(at, r)
	}
	in = cmp.Or(in, newest(v.Open, func(in *Invocation) bool {
		return in.Conversation == r.Conversation && in.StartedBy == 0 || s.isPrelude(in) && in.Session == r.Session && r.Tools && r.Subagent == ""
	}))
	switch {
	case in == nil && r.Subagent != "":
		in = s.beginSubagent(at, r)
	case in == nil || !in.IsTurn():
	case in.Overtaken:
		in = nil
	// The first request with tools takes over what came before it.
	case in.Turn != turn && !r.Results && (in.Tools || !r.Tools):
		if in.Overtaken = true; len(in.Asking) == 0 {
			in.end()
		}
		in = nil
	case in.Calls >= maxTraceCalls:
		before := in
		if before.Overtaken = true; len(before.Asking) == 0 {
			before.Outcome, before.Last = telemetry.TurnContinued, at
		}
		in = v.beginTurn(at, r)
		in.Follows, in.Recovered = before.TraceID, before.Recovered
	}
	if in == nil {
		in = v.beginTurn(at, r)
	}
	in.Conversation, in.Session, in.Opening, in.Turn, in.Tools = r.Conversation, r.Session, r.Opening, turn, in.Tools || r.Tools
	in.Call, in.Asking, in.Due, in.Answered = r.Call, append(in.Asking, &openCall{Number: r.Call, Began: at}), false, false
	for _, in := range v.withTurn(in) {
		in.Calls++
	}
	v.touch(in, at)
}

func (v *Invocations) begin(at time.Time, r *Request, place telemetry.Place, joined bool) *Invocation {
	if len(v.Open) >= maxOpenTurns {
		v.Open[0].end()
	}
	in := &Invocation{Invocation: telemetry.Invocation{Place: place, Joined: joined, Subagent: r.Subagent, Provider: r.Trace.Provider, Began: at}}
	v.Open = append(v.Open, in)
	return in
}

// beginTurn links the turn to the one that was cut short in its session, or else to the last that was, since a resumed agent may take a new id.
func (v *Invocations) beginTurn(at time.Time, r *Request) *Invocation {
	in := v.begin(at, r, telemetry.Place{TraceID: r.Trace.Next}, r.Trace.Joined)
	v.Latest = turnRef{in.TraceID, r.Session, in.Joined}
	i := slices.IndexFunc(v.Cut, func(cut turnRef) bool { return cut.Session == r.Session })
	if i < 0 {
		i = len(v.Cut) - 1
	}
	if i >= 0 {
		in.Follows = v.Cut[i].TraceID
		v.Cut = slices.Delete(v.Cut, i, i+1)
	}
	return in
}

// beginSubagent returns nil unless the request is a subagent's: by its own word, or because it opens a thread
// while a tool of its session is starting one. No request says which call that was, so of several, none is its parent.
func (s *State) beginSubagent(at time.Time, r *Request) *Invocation {
	v := &s.Invocations
	place, joined, startedBy := telemetry.Place{}, false, 0
	for _, step := range s.Open {
		starts := func(c ToolCall) bool { return agents.MayStartSubagent(c.Name) }
		first := slices.IndexFunc(step.Tools, starts)
		if first < 0 || !step.Finished.IsZero() || step.Session != r.Session {
			continue
		}
		if parent := v.ofStep(step.Number); parent != nil {
			place, joined, startedBy = parent.Place, parent.Joined, step.Number
			if !slices.ContainsFunc(step.Tools[first+1:], starts) {
				place = place.Child(toolKey(step.Number, first))
			}
		}
	}
	if r.Subagent != "" && startedBy == 0 {
		// One that works in the background may begin after its call has returned, and even after the turn.
		if turn := newest(v.Open, func(in *Invocation) bool { return in.IsTurn() && in.Session == r.Session }); turn != nil {
			place, joined = turn.Place, turn.Joined
		} else if v.Latest.Session == r.Session {
			place.TraceID, joined = v.Latest.TraceID, v.Latest.Joined
		}
	}
	if place.TraceID == "" {
		return nil
	}
	in := v.begin(at, r, place.Child("subagent of "+callKey(r.Call, at)), joined)
	if r.Subagent == "" {
		in.StartedBy = startedBy
	}
	return in
}

func toolKey(step, call int) string { return fmt.Sprintf("step %d.%d", step, call) }

// callKey has the time, since a sidecar that restarts counts its calls anew.
func callKey(number int, began time.Time) string {
	return fmt.Sprintf("call %d at %d", number, began.UnixNano())
}

func (v *Invocations) resultsCame(at time.Time, step int) {
	owner := v.ofStep(step)
	if owner != nil {
		owner.InTools += max(at.Sub(owner.Released), 0)
		v.touch(owner, at)
	}
	for _, in := range v.Open {
		if in.Due = in == owner; in.StartedBy == step {
			in.Answered = in.Cause == "" // some end by a tool of their own
			in.end()
		}
	}
}

// isPrelude reports whether a turn may so far have only asked for a title or the like: its agent is known to use tools, and has declared none.
func (s *State) isPrelude(in *Invocation) bool {
	return in.IsTurn() && !in.Tools && s.Agent.launch().Agent != ""
}

func (s *State) callEnded(a *Answer) {
	v := &s.Invocations
	in, call := v.asking(a.Call)
	if in == nil {
		return
	}
	in.Asking = slices.DeleteFunc(in.Asking, func(c *openCall) bool { return c == call })
	in.Spent = in.Spent.Plus(a.Spent)
	for _, in := range v.withTurn(in) {
		in.Recoveries, in.Recovered, in.Injected = in.Recoveries+a.Recoveries, in.Recovered || a.Outcome == "recovered", in.Injected || a.Injected
	}
	v.touch(in, a.Start.Add(a.Spent.Total()))
	if a.Call == in.Call {
		in.Cause, in.Reason, in.Answered = a.Cause, "", a.TurnOver
	}
	if a.Call == in.Call && a.Cause != "" {
		// A list of traces has room for only the first words.
		in.Reason = fmt.Sprintf("%s: %s", a.Cause, cmp.Or(a.Error, "the last model call failed"))
	}
	if (in.Answered && !s.isPrelude(in) || in.Overtaken) && len(in.Asking) == 0 {
		in.end()
	}
}

// end gives an invocation the outcome of as far as it has got.
func (in *Invocation) end() {
	switch {
	case in.Outcome != "":
	case in.Cause != "":
		in.Outcome = telemetry.TurnFailed
	case !in.Answered:
		in.Outcome = telemetry.TurnUnfinished
	case in.Recovered:
		in.Outcome = telemetry.TurnRecovered
	default:
		in.Outcome = telemetry.TurnComplete
	}
}

// cutOff ends an invocation because its agent or its pod has ended, with this verdict.
func (v *Invocations) cutOff(in *Invocation, at time.Time, verdict Verdict, failed bool) {
	switch {
	case verdict.State == Finished:
		in.Answered = in.IsTurn() && in.Cause == ""
	case failed && string(verdict.Cause) != in.Cause:
		in.Cause, in.Reason = string(verdict.Cause), verdict.Reason
	case !failed:
		in.Reason = cmp.Or(in.Reason, verdict.Reason)
	}
	if in.Cut = verdict.State != Finished; in.Cut && in.IsTurn() {
		v.Cut = append(v.Cut[max(len(v.Cut)+1-maxOpenTurns, 0):], turnRef{TraceID: in.TraceID, Session: in.Session})
	}
	if in.Cut && at.After(in.Last) {
		in.Last = at
	}
	in.end()
}

func (s *State) agentEnded(at time.Time) {
	if len(s.Invocations.Open) == 0 {
		return
	}
	verdict := *cmp.Or(s.Pod.Ending, new(s.Agent.trouble()))
	for _, in := range s.Invocations.Open {
		s.Invocations.cutOff(in, at, verdict, verdict.State == Failed || s.Pod.Halt != nil)
	}
}

// podLost folds in a new pod's start. last is when the one before it was last heard from.
// Beside a sidecar that has restarted alone the agent lives on, and only the calls in flight are over.
func (v *Invocations) podLost(last time.Time, agentLives bool) {
	for _, in := range v.Open {
		if in.Asking = nil; !agentLives {
			v.cutOff(in, last, Verdict{State: Died, Cause: CauseSilent, Reason: "the pod died, and the next one closed this from the journal"}, true)
		}
	}
}

// lapsed reports whether an agent has been silent for so long that it is taken not to come back.
func (s *State) lapsed(in *Invocation, now time.Time) bool {
	silence := now.Sub(in.Last)
	return len(in.Asking) == 0 && silence > idleTimeout && (silence > toolTimeout || len(s.running(in)) == 0)
}
