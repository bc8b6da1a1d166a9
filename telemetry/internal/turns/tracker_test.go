package turns

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

type rig struct {
	*Tracker
	spans *tracetest.SpanRecorder
	told  []string
}

func story(t *testing.T, name string, tell func(*testing.T, *rig), want ...string) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := &rig{spans: tracetest.NewSpanRecorder()}
			r.Tracker = NewTracker(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans)).Tracer(""), "", Sink{
				ToolsRan:  func(_ context.Context, d time.Duration) { r.told = append(r.told, "tools "+d.String()) },
				TurnEnded: func(_ context.Context, o Outcome, _ bool) { r.told = append(r.told, string(o)) },
			})
			defer r.Close()
			tell(t, r)
			r.mu.Lock()
			defer r.mu.Unlock()
			if !slices.Equal(r.told, want) {
				t.Errorf("measured %q, want %q", r.told, want)
			}
		})
	})
}

func (r *rig) ask(thread string) Call {
	return r.join(proxy.Request{Conversation: "c", Thread: thread})
}

func (r *rig) join(req proxy.Request) Call {
	req.Start, req.Operation = time.Now(), "chat"
	return r.Join(context.Background(), &req, "anthropic")
}

func (c Call) answer(tools ...string) Call {
	res := proxy.Result{End: time.Now(), Outcome: proxy.OutcomeComplete, TurnOver: len(tools) == 0}
	for _, name := range tools {
		res.ToolCalls = append(res.ToolCalls, proxy.ToolCall{Name: name})
	}
	c.End(&res, TimeSplit{})
	return c
}

func (c Call) fail() Call {
	c.End(&proxy.Result{End: time.Now(), Outcome: proxy.OutcomeFailed, Failure: &recovery.Failure{}}, TimeSplit{})
	return c
}

func sameTrace(a, b Call) bool {
	return trace.SpanContextFromContext(a.Parent).TraceID() == trace.SpanContextFromContext(b.Parent).TraceID()
}

func TestTurns(t *testing.T) {
	story(t, "a subagent ends neither its parent's tool nor the turn", func(t *testing.T, r *rig) {
		parent := r.ask("main").answer("Task")
		r.ask("sub").answer("Read")
		time.Sleep(time.Second)
		if !sameTrace(parent, r.ask("sub").answer()) {
			t.Error("the subagent has a trace of its own")
		}
		time.Sleep(time.Second)
		r.ask("main").answer()
	}, "tools 1s", "tools 2s", "complete")

	story(t, "a title request is drawn in the turn and changes nothing", func(t *testing.T, r *rig) {
		main := r.ask("main").answer("Bash")
		if !sameTrace(main, r.join(proxy.Request{Conversation: "c", Thread: "main", Side: true}).answer()) {
			t.Error("the side request has a trace of its own")
		}
		time.Sleep(time.Hour)
		r.ask("main").answer()
	}, "tools 1h0m0s", "complete")

	story(t, "a request without an opening message goes on from the last", func(_ *testing.T, r *rig) {
		r.ask("main").answer("Bash")
		r.ask("").answer()
	}, "tools 0s", "complete")

	story(t, "an abandoned subagent does not keep the turn open", func(_ *testing.T, r *rig) {
		r.ask("main").answer("Task")
		r.ask("sub").answer("Bash")
		r.ask("main").answer()
	}, "tools 0s", "complete")

	story(t, "the turn ends with its last request in flight", func(_ *testing.T, r *rig) {
		main, background := r.ask("main"), r.ask("sub")
		main.answer()
		background.answer()
	}, "complete")

	story(t, "the next request overtakes the report of the last", func(_ *testing.T, r *rig) {
		first, second := r.ask("main"), r.ask("main")
		time.Sleep(time.Millisecond)
		first.answer("Bash")
		second.answer()
	}, "tools 0s", "complete")

	story(t, "the agent's own retry stays in the turn", func(t *testing.T, r *rig) {
		failed := r.ask("main").fail()
		time.Sleep(time.Minute)
		if !sameTrace(failed, r.ask("main").answer()) {
			t.Error("the retry has a trace of its own")
		}
	}, "complete")

	story(t, "a failure that nothing follows ends the turn", func(_ *testing.T, r *rig) {
		r.ask("main").fail()
		time.Sleep(idleTimeout + sweepEvery + time.Second)
	}, "failed")

	story(t, "an agent that never comes back is forgotten", func(_ *testing.T, r *rig) {
		r.ask("main").answer("Bash")
		time.Sleep(toolTimeout + sweepEvery + time.Second)
	}, "unfinished")

	story(t, "a slow model call is not", func(_ *testing.T, r *rig) {
		slow := r.ask("main")
		time.Sleep(3 * time.Hour)
		slow.answer()
	}, "complete")

	story(t, "a very long turn goes on in a linked trace", func(t *testing.T, r *rig) {
		first := r.ask("main").fail()
		for range maxCalls - 1 {
			r.ask("main").fail()
		}
		next := r.ask("main")
		spans := r.spans.Ended()
		if root := spans[len(spans)-1]; sameTrace(first, next) || len(root.Links()) != 1 {
			t.Errorf("want a new root with a link, got %s with %d", root.Name(), len(root.Links()))
		}
		next.answer()
	}, "complete")

	story(t, "memory is bounded", func(t *testing.T, r *rig) {
		oldest := r.join(proxy.Request{Thread: "oldest"})
		for i := range maxOpenTurns - 1 {
			r.join(proxy.Request{Thread: fmt.Sprint(i)})
		}
		for i := range 2 * maxStrands {
			r.ask(fmt.Sprint(i))
		}
		oldest.answer()
		if turns, strands := len(r.open), len(r.open["conversation c"].strands); turns != maxOpenTurns || strands != maxStrands {
			t.Errorf("%d turns and %d strands are kept", turns, strands)
		}
	}, "unfinished")
}
