package proxy_test

import (
	"testing"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
)

func TestTheContinuationMessageNeverReachesTheAgent(t *testing.T) {
	story(t, "a model goes on with it after a good join", func(t *testing.T) {
		r := newRig(t, fm.Script(
			fm.Say("Totals round").Then(fm.Reset),
			fm.Say("Totals round twice. Please finish it. Your reply must begin with"),
			fm.Say("Totals round twice. Round once."),
		))
		got := r.ask(fakeagent.Anthropic())
		whole(t, got, "Totals round twice. Round once.")
		equal(t, "the second attempt's seam", string(got.attempts[1].Seam), "parroted")
	})
	story(t, "an answer may end in how it begins", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Say("Totals round").Then(fm.Reset), fm.Say("Totals round twice. Please")))
		whole(t, r.ask(fakeagent.Anthropic()), "Totals round twice. Please")
	})
}
