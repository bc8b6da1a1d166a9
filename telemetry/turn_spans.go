package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/proxy"
)

// TimeSplit divides the time of requests among those who took it.
type TimeSplit struct {
	Model    time.Duration `json:"model_ns,omitempty"`
	Recovery time.Duration `json:"recovery_ns,omitempty"`
	Sidecar  time.Duration `json:"sidecar_ns,omitempty"`
	// Reading is time in which the agent was slow to accept the answer.
	Reading time.Duration `json:"reading_ns,omitempty"`
}

// SplitTime splits a request's duration. What nobody else accounts for is the model's.
func SplitTime(start time.Time, res *proxy.Result) TimeSplit {
	s := TimeSplit{Recovery: res.Recovering, Sidecar: res.Overhead + res.Gated, Reading: res.Blocked}
	s.Model = max(res.End.Sub(start)-s.Total(), 0)
	return s
}

// Total returns all the time.
func (s TimeSplit) Total() time.Duration { return s.Model + s.Recovery + s.Sidecar + s.Reading }

// Plus returns the sum.
func (s TimeSplit) Plus(t TimeSplit) TimeSplit {
	return TimeSplit{s.Model + t.Model, s.Recovery + t.Recovery, s.Sidecar + t.Sidecar, s.Reading + t.Reading}
}

func (s TimeSplit) attributes() []attribute.KeyValue {
	return fields{
		slog.Duration("model", s.Model), slog.Duration("recovery", s.Recovery), slog.Duration("sidecar", s.Sidecar), slog.Duration("agent_reading", s.Reading),
	}.attributes(attrPrefix + "time.")
}

// TurnOutcome says how a turn or a subagent ended.
type TurnOutcome string

// The outcomes.
const (
	TurnComplete   TurnOutcome = "complete"
	TurnRecovered  TurnOutcome = "recovered"  // complete, thanks to at least one recovery
	TurnFailed     TurnOutcome = "failed"     // its last request failed, or its agent or its pod did
	TurnUnfinished TurnOutcome = "unfinished" // the agent fell silent, was asked something else, or was stopped
	TurnContinued  TurnOutcome = "continued"  // in the next trace; not counted
)

// An Invocation is a turn, or a subagent within one. A run's summary stores it while it lasts.
type Invocation struct {
	Place
	// Joined is whether the agent sent a trace of its own. The invocation is then counted, and the agent is left to draw it.
	Joined bool `json:"joined,omitempty"`
	// Follows is the trace of the turn that it carries on from, if any.
	Follows  string    `json:"follows,omitempty"`
	Turn     int       `json:"turn,omitempty"`
	Session  string    `json:"session,omitempty"`
	Subagent string    `json:"subagent,omitempty"`
	Provider string    `json:"provider,omitempty"`
	Began    time.Time `json:"began"`
	Last     time.Time `json:"last"`

	// A turn's counts include its subagents', and its times do not.
	Calls      int           `json:"calls,omitempty"`
	Recoveries int           `json:"recoveries,omitempty"`
	Recovered  bool          `json:"recovered,omitempty"`
	Injected   bool          `json:"injected,omitempty"`
	Spent      TimeSplit     `json:"spent,omitzero"`
	InTools    time.Duration `json:"tools_ns,omitempty"`

	// Outcome is empty until it ends. Cause is set while it is failing, and Cut if its agent or its pod ended in it.
	Outcome TurnOutcome `json:"-"`
	Cause   string      `json:"cause,omitempty"`
	Reason  string      `json:"reason,omitempty"`
	Cut     bool        `json:"-"`
	Content Content     `json:"-"`
}

// IsTurn is false for a subagent.
func (in *Invocation) IsTurn() bool { return in.Key == "" }

func (in *Invocation) attributes(operation string) []attribute.KeyValue {
	return fields{
		slog.String("gen_ai.operation.name", operation),
		slog.String("gen_ai.provider.name", in.Provider),
		slog.String("gen_ai.conversation.id", in.Session),
		slog.String(attrPrefix+"subagent", in.Subagent),
	}.present().attributes("")
}

// InvocationEnded draws and counts a turn or a subagent.
func (t *Telemetry) InvocationEnded(in Invocation) {
	if in.IsTurn() && in.Outcome != TurnContinued {
		t.metrics.turnEnded(t.spanParents.find(in.TraceID), in.Outcome, in.Injected)
	}
	if in.Joined {
		return
	}
	name, options := "subagent", []trace.SpanStartOption{trace.WithTimestamp(in.Began), trace.WithAttributes(in.attributes("invoke_agent")...)}
	if in.IsTurn() {
		name = t.stamp.agent()
	}
	if in.Follows != "" {
		options = append(options, trace.WithLinks(trace.LinkFromContext(t.spanParents.find(in.Follows))))
	}
	span := t.spanParents.start(in.Place, strings.TrimSpace("invoke_agent "+name), options...)
	span.SetAttributes(fields{
		slog.String("outcome", string(in.Outcome)),
		slog.String("detail", in.Reason),
		when(in.IsTurn() && in.Turn > 0, slog.Int("turn", in.Turn)),
		slog.String("follows", in.Follows), // Phoenix drops links
		slog.Int("model_calls", in.Calls),
		slog.Int("recoveries", in.Recoveries),
		slog.Duration("time.tools", in.InTools),
		when(in.Injected, slog.Bool("injected", true)),
		when(in.IsTurn(), slog.String("report", t.run.report)),
	}.present().attributes(attrPrefix)...)
	span.SetAttributes(in.Spent.attributes()...)
	span.SetAttributes(in.Content.attributes("stop")...)
	// Phoenix's list of traces shows only these two.
	span.SetAttributes(fields{slog.String("input.value", textOf(in.Content.Input)), slog.String("output.value", textOf(in.Content.Output))}.present().attributes("")...)
	switch in.Outcome {
	case TurnFailed:
		fail(span, in.Cause, in.Reason)
	case TurnComplete, TurnRecovered:
		span.SetStatus(codes.Ok, "")
	case TurnUnfinished, TurnContinued:
	}
	span.End(trace.WithTimestamp(in.Last))
	t.hurrySpans()
}

// A StepRun is the time from the release of an answer's tool calls to their results, if it is Finished.
type StepRun struct {
	By         Invocation
	Step       int
	Start, End time.Time
	Finished   bool
	Calls      []ToolRun
}

// A ToolRun is one call of a step. Key is as in a [Place]. Arguments and Result are content.
type ToolRun struct {
	Key, ID, Name     string
	Failed            bool
	Arguments, Result string
}

// StepEnded draws a span for each call. They all last as long as the step: the
// sidecar sees when the agent comes back, and not how it divided the time.
func (t *Telemetry) StepEnded(s StepRun) {
	s.End = s.Start.Add(max(s.End.Sub(s.Start), 0))
	if s.Finished {
		t.metrics.toolsRan(t.spanParents.find(s.By.TraceID), s.End.Sub(s.Start))
	}
	if s.By.Joined {
		return
	}
	for i, call := range s.Calls {
		// Viewers sort by start, to the microsecond.
		start := s.Start.Add(time.Duration(i) * time.Microsecond)
		span := t.spanParents.start(s.By.Child(call.Key), "execute_tool "+call.Name, trace.WithTimestamp(start), trace.WithAttributes(s.By.attributes("execute_tool")...))
		span.SetAttributes(fields{
			slog.String("gen_ai.tool.name", call.Name),
			slog.String("gen_ai.tool.call.id", call.ID),
			slog.String("gen_ai.tool.call.arguments", strings.ToValidUTF8(call.Arguments, "")),
			slog.String("gen_ai.tool.call.result", strings.ToValidUTF8(call.Result, "")),
			slog.Int(attrPrefix+"step", s.Step),
			slog.Int(attrPrefix+"tool.calls", len(s.Calls)),
			slog.Bool(attrPrefix+"tool.finished", s.Finished),
		}.present().attributes("")...)
		if call.Failed {
			fail(span, "tool_error", "the agent reported that the tool failed")
		} else if !s.Finished && s.By.Cut {
			fail(span, "interrupted", "the call was interrupted, and may have run")
		}
		span.End(trace.WithTimestamp(start.Add(max(s.End.Sub(start), 0))))
	}
}

// A LostCall is a model call that a sidecar died in, as far as the journal tells of it.
type LostCall struct {
	By         Invocation
	Key, Model string
	Start      time.Time
	// Usage is the whole bill.
	Usage proxy.Usage
}

// CallLost draws the span that the dead sidecar never ended.
func (t *Telemetry) CallLost(c LostCall) {
	if c.By.Joined {
		return
	}
	span := t.spanParents.start(c.By.Child(c.Key), "chat "+c.Model, trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(c.Start), trace.WithAttributes(c.By.attributes("chat")...))
	span.SetAttributes(attribute.String("gen_ai.request.model", c.Model), attribute.Bool(attrPrefix+"tokens_estimated", c.Usage.Estimated))
	span.SetAttributes(billAttributes(c.Usage)...)
	fail(span, "interrupted", "the sidecar died during the call")
	span.End(trace.WithTimestamp(c.Start.Add(max(c.By.Last.Sub(c.Start), 0))))
}

// keep ends a span of the run as a whole, or of its checkpoints, and returns its context. It goes with the
// turn that has the trace id, or else with the latest, so that a list of traces shows only turns.
func (t *Telemetry) keep(traceID, name string, start, end time.Time, attrs []attribute.KeyValue, cause, message string) context.Context {
	ctx, span := t.tracer.Start(t.spanParents.lodge(traceID), name, trace.WithTimestamp(start), trace.WithAttributes(attrs...))
	if message != "" {
		fail(span, cmp.Or(cause, "_OTHER"), message)
		span.End(trace.WithTimestamp(end))
	} else {
		t.endOnceIntroduced(span, end)
	}
	return ctx
}
