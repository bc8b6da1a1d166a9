package proxy_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

const (
	start     = "Totals round"
	sentence  = "Totals round twice, so cents drift."
	arguments = `{"path":"a.go","text":"é"}`
	write     = "write(" + arguments + ")"
)

// subject is a model protocol under the suite that all of them must pass.
type subject struct {
	fakeagent.Protocol
	// native marks a protocol that resumes by a request of its own, with no seam and no continuation message.
	native bool
	// tool is the name that the proxy reports for the fake model's calls, if the protocol has fixed names.
	tool string
}

func TestAnthropicConforms(t *testing.T) { conform(t, subject{Protocol: fakeagent.Anthropic()}) }

func TestChatConforms(t *testing.T) { conform(t, subject{Protocol: fakeagent.Chat()}) }

func conform(t *testing.T, s subject) {
	t.Parallel()
	s.unbroken(t)
	s.recovers(t)
	s.givesUp(t)
	s.keepsTime(t)
	s.signalsSteps(t)
	s.obeysTheGate(t)
	s.survivesEveryCut(t)
	if !s.native {
		s.continues(t)
		s.provesTheEnd(t)
		s.sharesABudget(t)
	}
}

// direct is raw with the line endings that the proxy always uses.
func (s subject) direct(turn fm.Turn) string {
	return strings.ReplaceAll(s.raw(turn), "\r\n\r\n", "\n\n")
}

// raw returns the stream that a turn makes with no proxy in the way.
func (s subject) raw(turn fm.Turn) string {
	w := httptest.NewRecorder()
	fm.Script(turn).ServeHTTP(w, httptest.NewRequest(http.MethodPost, s.Path, strings.NewReader(s.Request("Why is the invoice wrong?"))))
	return w.Body.String()
}

func (s subject) unbroken(t *testing.T) {
	story(t, "an unbroken stream is unchanged", func(t *testing.T) {
		turn := fm.Think("Look first.").Say(sentence).Call("write", arguments)
		got := newRig(t, fm.Script(turn)).ask(s.Protocol)
		whole(t, got, sentence, write)
		equal(t, "stream", got.body, s.direct(turn))
		equal(t, "outcome", got.result.Outcome, proxy.OutcomeComplete)
		equal(t, "protocol", string(got.request.Protocol), s.Name)
		equal(t, "trace header", got.header.Get(proxy.TraceHeader), "trace")
		equal(t, "provider's id", got.attempts[0].RequestID, "req_1")
		equal(t, "extra tokens", got.result.Extra, proxy.Usage{})
	})
	story(t, "text is not delayed, and a tool call waits for the end", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Say(start).Pause(time.Second).Call("write", arguments).Pause(time.Second)))
		seen := r.watch(s.Protocol)
		early, _ := s.Read(seen())
		equal(t, "text before any pause", early.Text, start)
		time.Sleep(1500 * time.Millisecond)
		early, _ = s.Read(seen())
		equal(t, "calls before the end", len(early.Calls), 0)
		time.Sleep(time.Second)
		late, err := s.Read(seen())
		equal(t, "calls at the end", len(late.Calls), 1)
		equal(t, "error", err, nil)
	})
	story(t, "what is kept of early events outlasts many later ones", func(t *testing.T) {
		long := "Start" + strings.Repeat(" and more", 300)
		got := newRig(t, fm.Script(fm.Say(long).Paced(time.Millisecond).Then(fm.Reset), fm.Say(long+" end").Paced(time.Millisecond).Resuming())).ask(s.Protocol)
		whole(t, got, long+" end")
		plain := newRig(t, fm.Script(fm.Say("Start"))).ask(s.Protocol).result
		equal(t, "record", []string{got.result.ResponseID, got.result.ResponseModel, got.result.FinishReason}, []string{plain.ResponseID, plain.ResponseModel, plain.FinishReason})
	})
	story(t, "a real ending at the output limit inside a call is passed on", func(t *testing.T) {
		turn := fm.Say(start).Call("write", `{"path":"a.go"}`).MaxTokens()
		got := newRig(t, fm.Script(turn)).ask(s.Protocol)
		equal(t, "stream", got.body, s.direct(turn))
		equal(t, "decisions", got.decided(), "")
	})
}

func (s subject) recovers(t *testing.T) {
	for cause, fault := range map[string]fm.Fault{"reset": fm.Reset, "truncated": fm.EOF, "stall": fm.Stall} {
		story(t, "text cut by "+cause+" is resumed", func(t *testing.T) {
			model := fm.Script(fm.Think("Look.").Say(start).Then(fault), fm.Say(sentence).Resuming())
			got := newRig(t, model).ask(s.Protocol)
			whole(t, got, sentence)
			equal(t, "decisions", got.decided(), cause+":resume")
			equal(t, "outcome", got.result.Outcome, proxy.OutcomeRecovered)
			if model.Requests()[0].Peer == model.Requests()[1].Peer {
				t.Error("the recovery did not use a fresh connection")
			}
		})
	}
	story(t, "refusals and a cut before any content are identical retries", func(t *testing.T) {
		model := fm.Script(fm.Refuse(503), fm.Drop(), fm.Fail(fm.Reset), fm.Say(sentence))
		got := newRig(t, model).ask(s.Protocol)
		whole(t, got, sentence)
		equal(t, "decisions", got.decided(), "overloaded:retry, reset:retry, reset:retry")
		equal(t, "last body", model.Requests()[3].Body, model.Requests()[0].Body)
	})
	story(t, "a turn of reasoning and a cut call is an identical retry", func(t *testing.T) {
		model := fm.Script(fm.Think("Look.").Call("write", `{"path":"b.go"}`).Then(fm.Reset), fm.Think("Look again.").Call("write", arguments))
		got := newRig(t, model).ask(s.Protocol)
		whole(t, got, "", write)
		equal(t, "decisions", got.decided(), "reset:retry")
		equal(t, "reasoning", got.Reasoning, "Look again.")
	})
	story(t, "retry, resume and a retry of that resume share one budget", func(t *testing.T) {
		model := fm.Script(fm.Refuse(500), fm.Say(start).Then(fm.Reset), fm.Refuse(429), fm.Say(sentence).Call("write", arguments).Resuming())
		got := newRig(t, model).ask(s.Protocol)
		whole(t, got, sentence, write)
		equal(t, "decisions", got.decided(), "server_error:retry, reset:resume, rate_limited:retry")
		equal(t, "failed request", got.decisions[2].FailedRequest(), "resume")
		equal(t, "counts", []int{got.result.Retries, got.result.Resumes}, []int{2, 1})
	})
	story(t, "no part of a cut call is delivered", func(t *testing.T) {
		model := fm.Script(fm.Say(start).Call("write", `{"path":"lost"}`).Then(fm.Reset), fm.Say(start).Call("write", arguments).Resuming())
		whole(t, newRig(t, model).ask(s.Protocol), start, write)
	})
	story(t, "with a long hold every cut is an identical retry", func(t *testing.T) {
		model := fm.Script(fm.Say("Something else").Then(fm.Reset), fm.Say(sentence))
		got := newRig(t, model, func(o *proxy.Options) { o.Hold = time.Hour }).ask(s.Protocol)
		whole(t, got, sentence)
		equal(t, "decisions", got.decided(), "reset:retry")
	})
	story(t, "a drill's cut is recovered and marked", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(sentence).Resuming()), func(o *proxy.Options) { o.DrillShare = 1 }).ask(s.Protocol)
		whole(t, got, sentence)
		equal(t, "injected", []bool{got.decisions[0].Failed.Injected, got.result.Injected, got.attempts[1].Injected}, []bool{true, true, false})
	})
}

// continues holds for the protocols that resume by showing the model its own text.
func (s subject) continues(t *testing.T) {
	story(t, "after a splice there is one answer, with the first attempt's id and input", func(t *testing.T) {
		model := fm.Script(fm.Think("Look.").Say(start).Then(fm.Reset), fm.Think("Signed for another prompt.").Say(sentence).Resuming())
		got := newRig(t, model).ask(s.Protocol)
		whole(t, got, sentence)
		first, _ := s.Read(s.direct(fm.Say(start)))
		equal(t, "id", got.ID, first.ID)
		equal(t, "text blocks", got.TextBlocks, 1)
		equal(t, "reasoning", got.Reasoning, "Look.")
		equal(t, "seam", got.result.Seam, proxy.SeamAnchored)
		if off := got.InputTokens - first.InputTokens; off < -1 || off > 1 { // some protocols leave it to be worked out
			t.Errorf("input tokens = %d, want %d", got.InputTokens, first.InputTokens)
		}
		if got.result.Extra.Input < first.InputTokens {
			t.Errorf("billed twice: %+v, want at least the prompt's %d", got.result.Extra, first.InputTokens)
		}
	})
	story(t, "a word cut in two is read once", func(t *testing.T) {
		whole(t, newRig(t, fm.Script(fm.Say("Hello wor").Then(fm.Reset), fm.Say("Hello world"))).ask(s.Protocol), "Hello world")
	})
	story(t, "a continuation that proves nothing is asked for again", func(t *testing.T) {
		model := fm.Script(fm.Say("[0, 0, ").Then(fm.Reset), fm.Say("0, 0]"), fm.Say("[0, 0, 0, 0]").Resuming())
		got := newRig(t, model).ask(s.Protocol)
		whole(t, got, "[0, 0, 0, 0]")
		equal(t, "seams", []proxy.Seam{got.attempts[1].Seam, got.result.Seam}, []proxy.Seam{"unanchored", proxy.SeamAnchored})
	})
	story(t, "when none fits, the agent has none of them, and is told the remedy", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say("rm -rf /srv/app/").Then(fm.Reset), fm.Say("Sorry about that."))).ask(s.Protocol)
		explicit(t, got, "rm -rf /srv/app/")
		contains(t, "the error", got.err.Error(), "--hold 10m")
	})
	story(t, "a continuation that is stopped where a call was due passes its reason on", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Call("write", "{").Then(fm.Reset), fm.Turn{}.MaxTokens())).ask(s.Protocol)
		whole(t, got, start)
		want, _ := s.Read(s.direct(fm.Say(start).MaxTokens()))
		equal(t, "ending", got.Finish, want.Finish)
		equal(t, "decisions", got.decided(), "reset:resume")
	})
	story(t, "a reworded restart is a failed attempt", func(t *testing.T) {
		model := fm.Script(
			fm.Say("Totals round twice, so cents").Then(fm.Reset),
			fm.Say("Sure! The totals round twice, and so the cents drift."),
			fm.Say(sentence).Resuming())
		got := newRig(t, model).ask(s.Protocol)
		whole(t, got, sentence)
		equal(t, "decisions", got.decided(), "reset:resume, bad_continuation:retry")
	})
	story(t, "prose where a call was due is a failed attempt", func(t *testing.T) {
		model := fm.Script(
			fm.Say(start).Call("write", arguments).Then(fm.Reset),
			fm.Say(start+" and I have written it.").Resuming(),
			fm.Say(start).Call("write", arguments).Resuming())
		got := newRig(t, model).ask(s.Protocol)
		whole(t, got, start, write)
		equal(t, "decisions", got.decided(), "reset:resume, bad_continuation:retry")
		contains(t, "the continuation", string(model.Requests()[2].Body), "tool call (write)")
	})
	story(t, "only a discarded call is named", func(t *testing.T) {
		model := fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(sentence).Resuming())
		newRig(t, model).ask(s.Protocol)
		if body := string(model.Requests()[1].Body); strings.Contains(body, "tool") {
			t.Errorf("the continuation speaks of a tool: %s", body)
		}
	})
	story(t, "an in-stream overload is recovered before and after text", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Fail(fm.Overload), fm.Say(start).Then(fm.Overload), fm.Say(sentence).Resuming())).ask(s.Protocol)
		whole(t, got, sentence)
		equal(t, "decisions", got.decided(), "overloaded:retry, overloaded:resume")
	})
	story(t, "an error after the opening on every attempt is a real HTTP error", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Fail(fm.Overload))).ask(s.Protocol)
		equal(t, "status class", got.status/100, 5)
		contains(t, "body", got.body, `"message"`)
	})
	story(t, "a spent budget relays the upstream's own answer", func(t *testing.T) {
		turn := fm.Refuse(503).Header("X-Why", "busy")
		got := newRig(t, fm.Script(turn)).ask(s.Protocol)
		equal(t, "reply", []any{got.status, got.body, got.header.Get("X-Why")}, []any{503, s.direct(turn), "busy"})
		equal(t, "x-should-retry", got.header.Get("X-Should-Retry"), "")
	})
	story(t, "a refused continuation reports the original failure", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Then(fm.Reset), fm.Refuse(400))).ask(s.Protocol)
		equal(t, "decisions", got.decided(), "reset:resume, reset:none/not_recoverable/resume_refused")
		contains(t, "the agent's error", got.err.Error(), "connection closed")
	})
	story(t, "a route can switch continuations off", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Then(fm.Reset)), func(o *proxy.Options) { o.Routes[0].NoContinuation = true }).ask(s.Protocol)
		equal(t, "decisions", got.decided(), "reset:none/resume_not_allowed/continuation_off")
	})
}

func (s subject) givesUp(t *testing.T) {
	story(t, "a spent budget after text ends in the protocol's error", func(t *testing.T) {
		model := fm.Script(fm.Say(start).Then(fm.Reset), fm.Refuse(503))
		got := newRig(t, model).ask(s.Protocol)
		if _, ok := errors.AsType[*fakeagent.Failure](got.err); !ok || got.broken != nil {
			t.Errorf("the agent got %v, %v\n%s", got.err, got.broken, got.body)
		}
		equal(t, "decisions", got.decided(), "reset:resume, overloaded:retry, overloaded:retry, overloaded:none/budget_exhausted")
		equal(t, "sends", len(model.Requests()), 4)
	})
	story(t, "the agent's own mistake is relayed at once", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Refuse(400))).ask(s.Protocol)
		equal(t, "status", got.status, 400)
		equal(t, "decisions", got.decided(), "rejected:none/not_recoverable")
	})
	story(t, "a request marked never to resume is retried but not resumed", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Refuse(503), fm.Say(start).Then(fm.EOF))).ask(s.Protocol, "X-Sidecar-Resume", "never")
		equal(t, "decisions", got.decided(), "overloaded:retry, truncated:none/resume_not_allowed/passive_request")
		if got.err == nil {
			t.Errorf("an ending was invented:\n%s", got.body)
		}
	})
	story(t, "when the agent hangs up nothing more is sent", func(t *testing.T) {
		model := fm.Script(fm.Say(start).Then(fm.Stall))
		r := newRig(t, model)
		ctx, hangUp := context.WithTimeout(t.Context(), time.Second)
		defer hangUp()
		if resp, err := r.open(ctx, http.MethodPost, s.Path, s.Request("hi")); err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
		}
		equal(t, "outcome", r.last().result.Outcome, proxy.OutcomeCancelled)
		time.Sleep(time.Hour)
		equal(t, "sends and decisions", []int{len(model.Requests()), len(r.last().decisions)}, []int{1, 0})
	})
}

func (s subject) keepsTime(t *testing.T) {
	story(t, "a long gap is no failure, and is recorded", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Pause(70*time.Second).Say(" twice."))).ask(s.Protocol)
		whole(t, got, start+" twice.")
		equal(t, "decisions", got.decided(), "")
		equal(t, "longest gap", got.result.LongestGap, 70*time.Second)
	})
	story(t, "minutes of pings are no failure, but they do not keep a dead answer open", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Then(fm.Pings), fm.Say(sentence).Resuming())).ask(s.Protocol)
		whole(t, got, sentence)
		equal(t, "decisions", got.decided(), "stall:resume")
		equal(t, "the first attempt's length", got.attempts[0].End.Sub(got.attempts[0].Start).Round(time.Second), time.Hour)
	})
	story(t, "pings do not keep a finished answer open", func(t *testing.T) {
		turn := fm.Say(sentence)
		got := newRig(t, fm.Script(turn.CutAt(len(s.raw(turn)), fm.Pings))).ask(s.Protocol)
		whole(t, got, sentence)
		if took := got.result.End.Sub(got.request.Start); took > 10*time.Second {
			t.Errorf("took %v", took)
		}
	})
	story(t, "minutes of held reasoning send keep-alives, and can still be retried", func(t *testing.T) {
		// Gemini's 200 comes with the first word, so five minutes of an open stream take six.
		model := fm.Script(fm.Think("One two three four five six").Paced(time.Minute).Then(fm.Reset), fm.Think("Quick.").Say(sentence))
		got := newRig(t, model).ask(s.Protocol)
		whole(t, got, sentence)
		equal(t, "decisions", got.decided(), "reset:retry")
		equal(t, "reasoning", got.Reasoning, "Quick.")
		if got.KeepAlives < 9 || got.progress < 9 {
			t.Errorf("%d keep-alives and %d progress records in five minutes", got.KeepAlives, got.progress)
		}
	})
	story(t, "an agent that stops reading is not an upstream stall", func(t *testing.T) {
		long := strings.Repeat(" and then some more", 500)
		r := newRig(t, fm.Script(fm.Say(long).Paced(time.Millisecond)))
		resp, err := r.open(t.Context(), http.MethodPost, s.Path, s.Request("hi"))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		time.Sleep(6 * time.Minute)
		stream, _ := io.ReadAll(resp.Body)
		got, err := s.Read(string(stream))
		equal(t, "error", err, nil)
		equal(t, "text", got.Text, long)
		equal(t, "decisions", r.last().decided(), "")
		if res := r.last().result; res.Blocked < 5*time.Minute || res.LongestGap > time.Second {
			t.Errorf("blocked %v, longest gap %v", res.Blocked, res.LongestGap)
		}
	})
}

func (s subject) signalsSteps(t *testing.T) {
	story(t, "tool calls wait for the gate, and are reported", func(t *testing.T) {
		g := &gate{delay: time.Second}
		r := newRig(t, fm.Script(fm.Say(start).Call("write", arguments), fm.Say(sentence)), func(o *proxy.Options) { o.Gate = g })
		got := r.ask(s.Protocol)
		whole(t, got, start, write)
		equal(t, "calls", got.result.ToolCalls, []proxy.ToolCall{{ID: got.Calls[0].ID, Name: cmp.Or(s.tool, "write")}})
		equal(t, "released", []string{g.released[0].ID, g.released[0].Name}, []string{got.result.ToolCalls[0].ID, got.result.ToolCalls[0].Name})
		if s.tool == "" {
			equal(t, "its arguments", g.released[0].Arguments, arguments)
		}
		equal(t, "gated", got.result.Gated, time.Second)
		equal(t, "turn over", []bool{got.result.TurnOver, r.ask(s.Protocol).result.TurnOver}, []bool{false, true})
		equal(t, "steps done", g.done, 2)
	})
	if s.native {
		return // its server always has tools
	}
	story(t, "with no tools declared, the text flows and its end waits for the gate", func(t *testing.T) {
		g := &gate{delay: time.Second}
		r := newRig(t, fm.Script(fm.Say(start).Pause(time.Millisecond).Say(" twice.")), func(o *proxy.Options) { o.Gate = g })
		seen := r.watch(s.Protocol)
		time.Sleep(g.delay / 2)
		early, _ := s.Read(seen())
		contains(t, "text", early.Text, start)
		equal(t, "finish reason", early.Finish, "")
		time.Sleep(g.delay)
		_, err := s.Read(seen())
		equal(t, "error and releases", []any{err, g.texts}, []any{nil, 1})

		g.closed = errors.New("a limit is reached")
		for _, turn := range []fm.Turn{fm.Say(sentence), fm.Say(sentence).Whole()} {
			got := newRig(t, fm.Script(turn), func(o *proxy.Options) { o.Gate = g }).ask(s.Protocol)
			contains(t, "the refusal", got.body, "a limit is reached")
			equal(t, "finish reason", got.Finish, "")
		}
	})
}

func (s subject) obeysTheGate(t *testing.T) {
	story(t, "a closed gate gives an error in place of the calls", func(t *testing.T) {
		g := &gate{closed: errors.New("the final checkpoint has begun")}
		got := newRig(t, fm.Script(fm.Say(start).Call("write", arguments)), func(o *proxy.Options) { o.Gate = g }).ask(s.Protocol)
		equal(t, "calls", len(got.Calls), 0)
		equal(t, "outcome", got.result.Outcome, proxy.OutcomeRefused)
		if got.err == nil {
			t.Error("the turn ended well without its call")
		}
	})
}
