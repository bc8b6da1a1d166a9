package e2e_test

import (
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

func TestANewPodKnowsAJoinedResponse(t *testing.T) {
	const said, whole = "Totals are rounded twice, ", "Totals are rounded twice, so cents drift."
	model := fm.Script(fm.Say(said).Then(fm.Reset), fm.Say(whole).Resuming(), fm.Say("Done."))
	job := newPodJob(t)
	job.model = sidecartest.Upstream(t, model).URL
	respond := func(p *pod, fields, want string) {
		t.Helper()
		_, body, err := podPost(t.Context(), p.URL+"/v1/responses", `{"model":"gpt-5","stream":true,"input":"Go on."`+fields+"}")
		if err != nil {
			t.Fatal(err)
		}
		if answer, err := fakeagent.Responses().Read(body); err != nil || answer.Text != want {
			t.Fatalf("got %q, %v; want %q", answer.Text, err, want)
		}
	}

	first := job.ready()
	respond(first, "", whole)
	first.Kill()

	// The agent knows the answer as resp_1, but the provider has stored only the second generation.
	respond(job.ready(), `,"previous_response_id":"resp_1"`, "Done.")
	if got := gjson.GetBytes(model.Requests()[2].Body, "previous_response_id").Str; got != "resp_2" {
		t.Errorf("the provider was asked to build on %q", got)
	}
}
