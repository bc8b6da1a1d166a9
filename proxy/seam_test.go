package proxy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

const (
	marker    = "<answer_complete/>"
	firstStep = "Run the migration on the primary first."
	bothSteps = firstStep + " Then run it on the replica."
)

func seams(got reply) (all []proxy.Seam) {
	for _, a := range got.attempts[1:] {
		all = append(all, a.Seam)
	}
	return all
}

// inPieces says a text in events of so many bytes, with a pause after each.
func inPieces(text string, size int) (turn fm.Turn) {
	for ; text != ""; text = text[min(size, len(text)):] {
		turn = turn.Say(text[:min(size, len(text))]).Pause(time.Millisecond)
	}
	return turn
}

// provesTheEnd holds for the protocols that resume by a continuation message.
func (s subject) provesTheEnd(t *testing.T) {
	cut := fm.Say(firstStep).Then(fm.Reset)
	for _, lazy := range []string{firstStep, firstStep + ".", firstStep + "\n\n"} {
		story(t, fmt.Sprintf("the continuation %q adds nothing, and is asked for again", lazy), func(t *testing.T) {
			got := newRig(t, fm.Script(cut, fm.Say(lazy), fm.Say(bothSteps))).ask(s.Protocol)
			whole(t, got, bothSteps)
			equal(t, "seams", seams(got), []proxy.Seam{"unfinished", "anchored"})
			explicit(t, newRig(t, fm.Script(cut, fm.Say(lazy))).ask(s.Protocol), firstStep)
		})
	}
	for text, want := range map[string]string{
		marker:                           firstStep,
		firstStep + marker:               firstStep,
		firstStep + "\n\n" + marker:      firstStep,
		firstStep + ".." + marker:        firstStep + "..",
		bothSteps + "\n" + marker + "\n": bothSteps,
	} {
		story(t, fmt.Sprintf("the agent never sees the marker in %q, however it is split", text), func(t *testing.T) {
			for size := 1; size <= len(marker)+2; size++ {
				for _, turn := range []fm.Turn{inPieces(text, size), inPieces(text, size).Call("write", arguments)} {
					model := fm.Script(cut, turn)
					got := newRig(t, model).ask(s.Protocol)
					equal(t, "answer", []any{got.Text, got.TextBlocks, got.err}, []any{want, 1, nil})
					if strings.Contains(got.body, "answer_") || !strings.Contains(model.Requests()[1].Messages[2].Text, marker) {
						t.Fatalf("in pieces of %d, asked %s\nand got %s", size, model.Requests()[1].Body, got.body)
					}
				}
			}
		})
	}
	story(t, "a cut inside the marker leaves none of it", func(t *testing.T) {
		model := fm.Script(cut, inPieces(bothSteps+" <answer_com", 3).Then(fm.Reset), fm.Say(bothSteps).Resuming())
		whole(t, newRig(t, model).ask(s.Protocol), bothSteps)
	})
	story(t, "text that only begins like the marker is delivered", func(t *testing.T) {
		text := bothSteps + " <answer> if a < b. Please"
		whole(t, newRig(t, fm.Script(cut, inPieces(text, 2))).ask(s.Protocol), text)
	})
	story(t, "a continuation's text is not kept waiting for the marker", func(t *testing.T) {
		seen := newRig(t, fm.Script(cut, fm.Say(bothSteps).Then(fm.Stall))).watch(s.Protocol)
		time.Sleep(time.Second)
		early, _ := s.Read(seen())
		equal(t, "text", early.Text, bothSteps)
	})
	story(t, "a tool call is an addition after a sentence, but not inside one", func(t *testing.T) {
		got := newRig(t, fm.Script(cut, fm.Say(firstStep).Call("write", arguments))).ask(s.Protocol)
		whole(t, got, firstStep, write)
		model := fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(start).Call("write", arguments), fm.Say(sentence).Call("write", arguments))
		whole(t, newRig(t, model).ask(s.Protocol), sentence, write)
	})
	story(t, "the marker does not stand in for a call that was lost", func(t *testing.T) {
		model := fm.Script(fm.Say(firstStep).Call("write", arguments).Then(fm.Reset), fm.Say(firstStep+marker), fm.Say(firstStep).Call("write", arguments))
		whole(t, newRig(t, model).ask(s.Protocol), firstStep, write)
	})
	story(t, "a model that goes on with our own message is asked again", func(t *testing.T) {
		got := newRig(t, fm.Script(cut, fm.Say(bothSteps+" Please finish it. Your reply must begin with"), fm.Say(bothSteps).Resuming())).ask(s.Protocol)
		whole(t, got, bothSteps)
		equal(t, "seams", seams(got), []proxy.Seam{"parroted", "nothing_added"})
	})
}

func TestAPrefillThatAddsNothingIsFollowedByAMessage(t *testing.T) {
	for _, p := range []fakeagent.Protocol{fakeagent.Anthropic(), fakeagent.Chat(), fakeagent.Invoke(), fakeagent.Converse()} {
		for name, lazy := range map[string]fm.Turn{"nothing": {}, "a full stop": fm.Say(".")} {
			story(t, p.Name+" adds "+name, func(t *testing.T) {
				model := fm.Script(fm.Say(firstStep).Then(fm.Reset), lazy, fm.Say(bothSteps).Resuming())
				got := newRig(t, model, func(o *proxy.Options) { o.Routes[0].Prefill = proxy.PrefillAlways }).ask(p)
				whole(t, got, bothSteps)
				equal(t, "methods", []proxy.Method{got.attempts[1].Method, got.result.Method}, []proxy.Method{proxy.MethodPrefill, proxy.MethodContinuation})
			})
		}
	}
}
