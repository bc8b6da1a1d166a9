package run

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"time"

	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// Traces is told of turns, subagents and tools as they end. [*telemetry.Telemetry] is one.
type Traces interface {
	Introduce(agent string, labels map[string]string)
	NextTrace(traceparent string) (traceID string, joined bool)
	TurnBegan(traceID string)
	InvocationEnded(telemetry.Invocation)
	StepEnded(telemetry.StepRun)
	CallLost(telemetry.LostCall)
	KeepsContent() bool
}

// A callSpan is a [proxy.Recorder] that can be told where its span belongs, before it is asked for its trace, and what was said in it.
type callSpan interface {
	Place(at telemetry.Place, joined bool)
	Show(telemetry.Content)
}

// lapseEvery is how often open invocations are checked for silence.
const lapseEvery = 15 * time.Second

// underWay lists what has a span to come. The fold leaves its mark on each, so
// that a list made before an event tells what the event has ended.
type underWay struct {
	invocations []*Invocation
	steps       []*Step
	calls       map[*Invocation][]*openCall
}

func (s *State) underWay(e Event) (u underWay) {
	u.invocations = slices.Clone(s.Invocations.Open)
	for _, step := range s.Open {
		if step.Finished.IsZero() {
			u.steps = append(u.steps, step)
		}
	}
	if e.Start != nil {
		u.calls = map[*Invocation][]*openCall{}
		for _, in := range u.invocations {
			u.calls[in] = in.Asking
		}
	}
	return u
}

// draw gives the traces what an event has begun and ended. It needs the lock.
func (r *Recorder) draw(before underWay, e Event) {
	t, v := r.opts.Traces, &r.state.Invocations
	if t == nil {
		return
	}
	if e.Launch != nil {
		r.introduce(e.Launch, nil)
	}
	if e.Request != nil && v.Latest.TraceID == e.Request.Trace.Next {
		t.TurnBegan(v.Latest.TraceID)
	}
	for _, step := range before.steps {
		if step.Finished.IsZero() {
			continue
		}
		if i := slices.IndexFunc(before.invocations, func(in *Invocation) bool { return slices.Contains(in.Steps, step.Number) }); i >= 0 {
			r.drawStep(before.invocations[i], step, e.Finish)
		}
	}
	for _, in := range before.invocations {
		for _, call := range before.calls[in] {
			r.drawLost(in, call)
		}
		if in.Outcome == "" {
			continue
		}
		for _, step := range before.steps {
			if step.Finished.IsZero() && slices.Contains(in.Steps, step.Number) {
				r.drawStep(in, step, nil)
			}
		}
		t.InvocationEnded(in.Invocation)
	}
	r.watchLapses()
}

func (r *Recorder) watchLapses() {
	if r.lapses == nil && len(r.state.Invocations.Open) > 0 {
		r.lapses = time.AfterFunc(lapseEvery, r.checkLapses)
	}
}

func (r *Recorder) checkLapses() {
	r.with(func(s *State) []Event {
		if r.lapses = nil; slices.ContainsFunc(s.Invocations.Open, func(in *Invocation) bool { return s.lapsed(in, time.Now()) }) {
			return []Event{{Lapse: true}}
		}
		r.watchLapses()
		return nil
	})
}

// introduce names the agent: a known one, or else the program that the sidecar starts.
func (r *Recorder) introduce(launch *Launch, labels map[string]string) {
	if r.opts.Traces == nil {
		return
	}
	name := cmp.Or(launch, new(Launch)).Agent
	if name == "" && len(r.opts.Command) > 0 {
		name = filepath.Base(r.opts.Command[0])
	}
	r.opts.Traces.Introduce(name, labels)
}

// drawStep takes a nil finish, or another step's, if the results never came.
func (r *Recorder) drawStep(in *Invocation, step *Step, finish *Finish) {
	ran := telemetry.StepRun{By: in.Invocation, Step: step.Number, Start: step.Began, End: cmp.Or(step.Finished, in.Last)}
	if ran.Finished = finish != nil && finish.Step == step.Number; !ran.Finished {
		finish = new(Finish)
	}
	for i, call := range step.Tools {
		ran.Calls = append(ran.Calls, telemetry.ToolRun{
			Key: toolKey(step.Number, i), ID: call.ID, Name: call.Name, Failed: i < len(finish.Results) && finish.Results[i].Failed,
		})
	}
	if !r.opts.Traces.KeepsContent() {
		r.opts.Traces.StepEnded(ran)
		return
	}
	arguments, tools, secrets := in.arguments[step.Number], step.Tools, r.opts.Secrets
	delete(in.arguments, step.Number)
	// Masking is too slow for the lock, and has to wait for the secrets that the step itself wrote.
	r.drawing.Go(func() {
		secrets.Wait(context.Background())
		for i := range ran.Calls {
			if i < len(arguments) {
				ran.Calls[i].Arguments = secrets.Values(arguments[i])
			} else { // an earlier pod released it
				ran.Calls[i].Arguments = tools[i].Shown(&secrets.Set).Arguments
			}
			if i < len(finish.brought) && finish.brought[i] != nil {
				ran.Calls[i].Result = resultText(finish.brought[i].Content, &secrets.Set)
			}
		}
		r.opts.Traces.StepEnded(ran)
	})
}

func (r *Recorder) drawLost(in *Invocation, call *openCall) {
	if call.Model == "" || call.Released {
		return // nothing was sent, or its span has ended
	}
	used := call.Bill.Tokens
	r.opts.Traces.CallLost(telemetry.LostCall{
		By: in.Invocation, Key: callKey(call.Number, call.Began), Start: call.Began, Model: call.Model,
		Usage: proxy.Usage{
			Input: used.Input, CacheRead: used.CacheRead, CacheWrite: used.CacheWrite, Output: used.Output,
			Estimated: call.Bill.Estimated, CostUSD: call.Bill.Priced, Priced: call.Bill.Cost() != nil,
		},
	})
}

func (c *Call) tracing() *Tracing {
	if c.run.opts.Traces == nil {
		return nil
	}
	next, joined := c.run.opts.Traces.NextTrace(c.request.Traceparent)
	return &Tracing{Next: next, Joined: joined, Provider: telemetry.ProviderOf(&c.request), Start: c.request.Start.UTC()}
}

// TraceID settles the call's place, which is known once it has passed the gate or been refused.
func (c *Call) TraceID() string {
	if c.span != nil && !c.placed {
		c.placed = true
		c.place()
	}
	return c.Recorder.TraceID()
}

// place says where the call's span belongs. What is no part of the agent's work goes with the
// turn of its session, or the latest turn where that can only be the same agent's.
func (c *Call) place() {
	c.run.mu.Lock()
	defer c.run.mu.Unlock()
	s, v, req := &c.run.state, &c.run.state.Invocations, &c.request
	if in, call := v.asking(c.number); in != nil {
		c.span.Place(in.Child(callKey(call.Number, call.Began)), in.Joined)
	} else if in := newest(v.Open, func(in *Invocation) bool {
		return req.Conversation != "" && in.Session == req.Conversation && (in.IsTurn() || in.Subagent == req.Subagent)
	}); in != nil {
		c.span.Place(in.Child(""), in.Joined)
	} else if s.Agent.Launch != nil || req.Conversation == "" && len(v.Open) > 0 || req.Conversation != "" && (v.Latest == turnRef{} || v.Latest.Session == req.Conversation) {
		c.span.Place(telemetry.Place{}, false)
	}
}
