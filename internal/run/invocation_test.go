package run

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry"
)

// drawing keeps a line for each span that a run's pods end. Its traces are named A, B, C...
type drawing struct {
	mu     sync.Mutex
	traces int
	lines  []string
	ended  []telemetry.Invocation
}

func (d *drawing) Introduce(string, map[string]string) {}
func (d *drawing) KeepsContent() bool                  { return false }
func (d *drawing) TurnBegan(string)                    { d.traces++ }

func (d *drawing) NextTrace(string) (string, bool) { return string(rune('A' + d.traces)), false }

func (d *drawing) add(place telemetry.Place, words ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lines = append(d.lines, strings.Join(strings.Fields(place.TraceID+" "+strings.Join(words, " ")), " "))
}

func only(when bool, word string) string {
	if when {
		return word
	}
	return ""
}

func (d *drawing) InvocationEnded(in telemetry.Invocation) {
	d.ended = append(d.ended, in)
	under, _, _ := strings.Cut(cmp.Or(in.Parent, "turn"), " of ")
	d.add(in.Place, only(in.IsTurn(), "turn"), only(!in.IsTurn(), "subagent "+in.Subagent+" under "+under), string(in.Outcome), in.Cause, only(in.Follows != "", "after "+in.Follows))
}

func (d *drawing) StepEnded(s telemetry.StepRun) {
	for _, c := range s.Calls {
		d.add(s.By.Child(c.Key), only(!s.By.IsTurn(), "subagent's"), c.Name, s.End.Sub(s.Start).Truncate(time.Second).String(),
			only(c.Failed, "failed"), only(!s.Finished, "unfinished"), only(!s.Finished && s.By.Cut, "interrupted"))
	}
}

func (d *drawing) CallLost(c telemetry.LostCall) {
	d.add(c.By.Child(c.Key), fmt.Sprint("lost call of ", c.Usage.Input, " tokens"))
}

// A tracedRun is a run whose spans are kept.
type tracedRun struct {
	*pod
	spans   *drawing
	options Options
	main    *talk
}

func tell(t *testing.T, name string, play func(*tracedRun), want ...string) {
	t.Run(name, func(t *testing.T) {
		d := new(drawing)
		options := Options{Traces: d}
		inBubble(t, options, func(p *pod) {
			play(&tracedRun{p, d, options, newTalk("session", "", "Do it.")})
			p.with(func(*State) []Event {
				if !slices.Equal(d.lines, want) {
					t.Errorf("the spans are\n  %s\nwant\n  %s", strings.Join(d.lines, "\n  "), strings.Join(want, "\n  "))
				}
				return nil
			})
		})
	})
}

func (s *tracedRun) call(c *talk, result string, names ...string) {
	s.must(s.ask(c))
	c.last.Attempted(proxy.Attempt{End: time.Now()})
	var calls []proxy.ToolCall
	for i, name := range names {
		calls = append(calls, proxy.ToolCall{ID: fmt.Sprint("call_", time.Now().UnixNano(), "_", i), Name: name, Arguments: "{}"})
	}
	s.must(s.answer(c, result, calls...))
}

func (s *tracedRun) finish(c *talk) {
	s.must(s.ask(c))
	s.must(s.say(c))
}

func (s *tracedRun) fail(c *talk, cause recovery.Cause) {
	s.must(s.ask(c))
	c.last.Attempted(proxy.Attempt{End: time.Now(), Failure: &recovery.Failure{Cause: cause}})
	c.last.Ended(proxy.Result{End: time.Now(), Outcome: proxy.OutcomeFailed, Failure: &recovery.Failure{Cause: cause}})
}

func TestTurnsAsTracesShowThem(t *testing.T) {
	tell(t, "each call of a step has a span", func(s *tracedRun) {
		s.call(s.main, `"denied"`, "Write", "Bash")
		time.Sleep(3 * time.Second)
		s.finish(s.main)
		s.finish(s.main)
	}, "A Write 3s failed", "A Bash 3s failed", "A turn complete", "B turn complete")

	tell(t, "the agent's own retry stays in the turn", func(s *tracedRun) {
		s.fail(s.main, recovery.CauseOverloaded)
		time.Sleep(time.Minute)
		s.finish(s.main)
	}, "A turn complete")

	tell(t, "a failure that nothing follows ends the turn", func(s *tracedRun) {
		s.fail(s.main, recovery.CauseKeyRefused)
		time.Sleep(idleTimeout + lapseEvery + time.Second)
	}, "A turn failed key_refused")

	tell(t, "so does a refusal of the sidecar's own", func(s *tracedRun) {
		s.must(s.ask(s.main))
		s.main.last.Ended(proxy.Result{End: time.Now(), Outcome: proxy.OutcomeRefused, Failure: &recovery.Failure{Cause: recovery.CauseUnavailable}})
		time.Sleep(idleTimeout + lapseEvery + time.Second)
	}, "A turn failed unavailable")

	tell(t, "an agent that never comes back from a tool is given up", func(s *tracedRun) {
		s.call(s.main, "ok", "Bash")
		if time.Sleep(toolTimeout - time.Minute); len(s.spans.lines) > 0 {
			s.t.Error("the turn was closed while its tool may run")
		}
		time.Sleep(2 * time.Minute)
	}, "A Bash 0s unfinished", "A turn unfinished")

	tell(t, "a slow model call is not", func(s *tracedRun) {
		s.must(s.ask(s.main))
		time.Sleep(3 * time.Hour)
		s.must(s.say(s.main))
	}, "A turn complete")

	tell(t, "the next prompt overtakes the record of the answer", func(s *tracedRun) {
		s.must(s.ask(s.main))
		first := s.main.last
		s.main.history += " answer, prompt"
		s.must(s.ask(s.main))
		first.Attempted(proxy.Attempt{End: time.Now()})
		first.Ended(proxy.Result{End: time.Now(), TurnOver: true})
		s.must(s.say(s.main))
	}, "A turn complete", "B turn complete")

	tell(t, "a request for a title is no turn of its own", func(s *tracedRun) {
		title := newTalk("session", "", "Name it.")
		title.request.DeclaresTools = false
		s.must(s.ask(title))
		s.call(s.main, "ok", "Bash")
		s.must(s.say(title))
		s.finish(title)
		s.finish(s.main)
	}, "A Bash 0s", "A turn complete")

	tell(t, "nor is one that a known agent makes first, in a thread of its own", func(s *tracedRun) {
		s.Tell(News{Launch: Launch{Agent: "gemini"}, First: true})
		routing := newTalk("", "", "Choose a model.")
		routing.request.DeclaresTools = false
		s.finish(routing)
		s.finish(newTalk("", "", "Do it."))
	}, "A turn complete")

	tell(t, "a very long turn goes on in a linked trace", func(s *tracedRun) {
		for range maxTraceCalls {
			s.fail(s.main, recovery.CauseOverloaded)
		}
		s.finish(s.main)
	}, "A turn continued overloaded", "B turn complete after A")

	tell(t, "even if one of its calls is always in flight", func(s *tracedRun) {
		s.must(s.ask(s.main))
		slow := *s.main
		for range maxTraceCalls - 1 {
			s.fail(s.main, recovery.CauseOverloaded)
		}
		s.finish(s.main)
		s.must(s.say(&slow))
	}, "B turn complete after A", "A turn failed overloaded")

	tell(t, "a limit is why its turn failed", func(s *tracedRun) {
		s.options.Limits.Steps = 1
		s.pod = s.next(s.options)
		s.call(s.main, "ok", "Bash")
		if s.ask(s.main) == nil {
			s.t.Error("a call beyond the limit was let through")
		}
		s.Tell(News{Exit: &Exit{Code: 1}})
	}, "A Bash 0s", "A turn failed max_run_steps")
}

func TestSubagentsAsTracesShowThem(t *testing.T) {
	tell(t, "one lies under the call that started it", func(s *tracedRun) {
		sub := newTalk("session", "a1", "Look.")
		s.call(s.main, "ok", "Read", "Agent")
		s.call(sub, "ok", "Grep")
		time.Sleep(time.Second)
		s.finish(sub)
		s.finish(s.main)
	}, "A subagent's Grep 1s", "A subagent a1 under step 1.1 complete", "A Read 1s", "A Agent 1s", "A turn complete")

	tell(t, "of two calls, neither is known to be the one", func(s *tracedRun) {
		s.call(s.main, "ok", "Agent", "Agent")
		s.finish(newTalk("session", "a1", "Look."))
	}, "A subagent a1 under turn complete")

	tell(t, "one in the background stays in the turn that it outlasts", func(s *tracedRun) {
		sub := newTalk("session", "a1", "Look.")
		s.call(s.main, "ok", "Agent")
		s.finish(s.main)
		s.call(sub, "ok", "Grep")
		s.finish(s.main)
		s.finish(sub)
	}, "A Agent 0s", "A turn complete", "B turn complete", "A subagent's Grep 0s", "A subagent a1 under turn complete")

	for _, session := range []string{"", "session"} {
		tell(t, "one without an id ends with its call, in session "+session, func(s *tracedRun) {
			main, sub := newTalk(session, "", "Do it."), newTalk(session, "", "Look.")
			s.call(main, "ok", "invoke_agent")
			s.call(sub, "ok", "grep")
			s.call(sub, "ok", "complete_task")
			s.finish(main)
		}, "A subagent's grep 0s", "A invoke_agent 0s", "A subagent's complete_task 0s unfinished", "A subagent under step 1.0 complete", "A turn complete")
	}

	tell(t, "another session is no subagent", func(s *tracedRun) {
		s.call(s.main, "ok", "Agent")
		s.finish(newTalk("other", "", "Look."))
	}, "B turn complete")
}

func TestTurnsThatAreCutShort(t *testing.T) {
	tell(t, "the next pod closes the turn that a pod died in", func(s *tracedRun) {
		s.call(s.main, "ok", "Read")
		s.call(s.main, "ok", "Bash")
		s.pod = s.next(s.options)
		s.finish(newTalk("new session", "", "Carry on."))
		s.pod = s.next(s.options)
		s.finish(s.main)
	}, "A Read 0s", "A Bash 0s unfinished interrupted", "A turn failed silent", "B turn complete after A", "C turn complete")

	tell(t, "with what its last model call is billed", func(s *tracedRun) {
		s.must(s.ask(s.main))
		s.main.last.Attempted(proxy.Attempt{End: time.Now(), Usage: proxy.Usage{Input: 100}, Failure: &recovery.Failure{Cause: recovery.CauseReset}})
		s.main.last.Sending(proxy.Attempt{Start: time.Now(), Usage: proxy.Usage{Input: 50, Estimated: true}})
		s.pod = s.next(s.options)
	}, "A lost call of 150 tokens", "A turn failed silent")

	tell(t, "a pod that is stopped closes its own", func(s *tracedRun) {
		s.call(s.main, "ok", "Bash")
		time.Sleep(5 * time.Second)
		s.stop()
		s.pod = s.next(s.options)
		s.finish(newTalk("session", "", "Carry on."))
	}, "A Bash 5s unfinished interrupted", "A turn unfinished", "B turn complete after A")

	tell(t, "a sidecar that restarts alone goes on in the same trace", func(s *tracedRun) {
		s.call(s.main, "ok", "Bash")
		s.pod = s.restart(s.options)
		s.finish(s.main)
	}, "A Bash 1s", "A turn complete")

	tell(t, "an agent that crashes is resumed in a linked turn", func(s *tracedRun) {
		launch := Launch{Supervised: true, Patience: Patience{Restarts: 1}}
		s.Tell(News{Launch: launch, First: true})
		s.call(s.main, "ok", "Bash")
		s.Tell(News{Launch: launch, Exit: &Exit{Code: 137}})
		s.Tell(News{Launch: launch, Restart: true})
		s.finish(s.main)
	}, "A Bash 0s unfinished interrupted", "A turn failed crash", "B turn complete after A")
}

func TestOpenInvocationsAreBounded(t *testing.T) {
	d := new(drawing)
	inBubble(t, Options{Traces: d}, func(p *pod) {
		for i := range maxOpenTurns + 2 {
			p.must(p.ask(newTalk(fmt.Sprint(i), "", "Do it.")))
		}
		if open := read(p.Recorder, func(s *State) int { return len(s.Invocations.Open) }); open != maxOpenTurns || len(d.ended) != 2 {
			t.Errorf("%d are open, and %d were ended", open, len(d.ended))
		}
	})
}
