package proxy

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/scrub"
	"agent-sidecar/recovery"
)

// Gate follows an agent from step to step, and can hold it between them.
// It sees model calls only, side requests included.
type Gate interface {
	// Enter is called before the first send, and must not block. An error
	// refuses the request; its text is shown to the agent and logged. The status is 503,
	// unless the error is or wraps a [recovery.Failure], which gives the status and cause.
	Enter(Arrival) (Step, error)
}

// Arrival is a model call that has just been read.
type Arrival struct {
	Request Request
	// Recorder is the one that the Observer gave for this request.
	Recorder Recorder
	// Mentions reports whether the request holds the given tool call id, as a
	// request that brings the call's result does. It is valid only during Enter.
	Mentions func(callID string) bool
	// Results returns the tool results that the request brings after the model's
	// last message. It is valid only during Enter.
	Results func() []ToolResult
	// Prompt takes the request apart. That reads all of it, so call it off the request's way. It stays valid.
	Prompt func() Prompt
	// Words returns the text that the agent was given. It is valid only during [Step.Done] and [Recorder.Ended].
	Words func() string
}

// Contents are what a person would read in one of a prompt's messages.
type Contents = dialect.Contents

// ReadMessage reads one of a prompt's messages, in any protocol.
func ReadMessage(json string) Contents { return dialect.ReadMessage(json) }

// Prompt is a request's tools, instructions and messages. It is empty where the request is not JSON.
type Prompt = dialect.Prompt

// ToolResult is what a tool call returned.
type ToolResult = dialect.ToolResult

// Step is one model call that a Gate let in.
type Step interface {
	// Release is called at most once, before the agent is given its first tool
	// call, and may block. An error ends the answer with the protocol's error
	// in place of the calls. If a limit forces an early release, calls may be incomplete.
	Release(ctx context.Context, calls []ToolCall) error
	// ReleaseText is called at most once, before the agent is given the end of an answer with no tool
	// call, if the request declares no tools and is not Side. Some agents act on such an answer's text.
	// It may block and refuse as Release does. Release still follows if a call comes after a finish reason.
	ReleaseText(ctx context.Context) error
	// Done is the last call. The agent's next request may come before it.
	Done(Result)
}

// step is a request's passage through the Gate, if there is one.
type step struct {
	*scope
	Step // nil without a Gate
	// released is whether the agent may have been given a tool call.
	released     bool
	textReleased bool
	waited       time.Duration
}

// enter asks whether the request may go ahead.
func (s *step) enter(words func() string) *failure {
	if s.opts.Gate == nil || s.in.passthrough() {
		return nil
	}
	entered, err := s.opts.Gate.Enter(Arrival{
		Request:  s.in.record,
		Recorder: s.recorder,
		Mentions: func(id string) bool { return id != "" && strings.Contains(s.in.request.JSON(), id) },
		Prompt:   s.in.prompt,
		Words:    words,
		Results: func() (results []ToolResult) {
			for _, result := range s.in.info.Results {
				result.ID, result.Name = scrub.Name(result.ID), scrub.Name(result.Name)
				results = append(results, result)
			}
			return results
		},
	})
	if err != nil {
		return refusedBy(err)
	}
	s.Step = entered
	return nil
}

// release waits until the agent may be given tool calls. A refusal ends the request.
func (s *step) release() *failure {
	if s.Step != nil && !s.released {
		if f := s.wait(func() error { return s.Release(s.ctx, toolCalls(s.call.Summary().Calls, true)) }); f != nil {
			return f
		}
	}
	s.released = true
	return nil
}

// gatesText reports whether the end of an answer with no tool call has yet to pass the gate.
func (s *step) gatesText() bool {
	return s.Step != nil && !s.released && !s.textReleased && !s.in.record.DeclaresTools && !s.in.record.Side
}

// releaseText waits until the agent may be given that end.
func (s *step) releaseText() *failure {
	s.textReleased = true
	return s.wait(func() error { return s.ReleaseText(s.ctx) })
}

func (s *step) wait(ask func() error) *failure {
	s.activity.enter("gated")
	start := s.clock.elapsed()
	err := ask()
	if s.waited += s.clock.exclude(start); err != nil {
		f := refusedBy(err)
		s.cancel(f)
		return f
	}
	return nil
}

func refusedBy(err error) *failure {
	if stated, ok := errors.AsType[recovery.Failure](err); ok {
		stated.Message = err.Error()
		return &failure{Fault: dialect.Fault{Failure: stated}, final: !stated.Recoverable}
	}
	return final(http.StatusServiceUnavailable, recovery.CauseUnavailable, "%v", err)
}

func toolCalls(calls []dialect.ToolCall, withArguments bool) (out []ToolCall) {
	const most = 256
	for i, call := range calls[:min(len(calls), most)] {
		out = append(out, ToolCall{ID: scrub.Name(call.ID), Name: scrub.Name(call.Name)})
		if withArguments {
			out[i].Arguments = string(call.Arguments)
		}
	}
	return out
}
