package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakemodel"
)

func (p *pod) conversation(query string) string {
	text, _ := os.ReadFile(filepath.Join(p.state, "agent/conversation.json"))
	return gjson.GetBytes(text, query).Raw
}

func TestAForkGetsTheConversationUpToItsStep(t *testing.T) {
	job := newPodJob(t)
	p := job.ready("--journal-conversation")
	p.steps(3)
	p.wantExit(p.Stop(), 0)
	for want, args := range map[string][]string{`[2,5]`: {"--run-id", "fork", "--from", "job@2"}, `[3,7]`: nil} {
		if got := job.ready(append(args, "--journal-conversation")...).conversation("[step,messages.#]"); got != want {
			t.Errorf("%v: the step and the count of messages are %s, want %s", args, got, want)
		}
	}
}

func TestAConversationThatTheProviderKeeps(t *testing.T) {
	job := newPodJob(t, fakemodel.Say("Looking.").Call("work", "{}"), fakemodel.Say("It is fine."))
	p := job.ready("--journal-conversation")
	ask := func(members string) gjson.Result {
		_, body, _ := podPost(t.Context(), p.URL+"/v1/responses", `{"model":"m","tools":[{"type":"function","name":"work"}],`+members+`}`)
		return gjson.Parse(body)
	}
	first := ask(`"input":"Is it fine?"`)
	ask(fmt.Sprintf(`"previous_response_id":%s,"input":[{"type":"function_call_output","call_id":%s,"output":"all well"}]`, first.Get("id").Raw, first.Get(`output.#(type=="function_call").call_id`).Raw))
	p.wantExit(p.Stop(), 0)
	journalWant(t, job.read("report")+job.read("report", "--step", "1"), "Task        Is it fine?\nAnswer      It is fine.", "Looking.", "=> all well")
	if got := job.ready("--journal-conversation").conversation("[previous_response_id,messages.#.output]"); got != "["+first.Get("id").Raw+`,["all well"]]` {
		t.Errorf("the next pod gets %s", got)
	}
}

func TestTheReportSaysWhyEachModelCallFailed(t *testing.T) {
	job := newPodJob(t, fakemodel.Refuse(400), fakemodel.Refuse(401), fakemodel.Refuse(529).Header("X-Should-Retry", "false"))
	p := job.ready()
	for range 3 {
		if _, err := p.ask(t.Context()); err == nil {
			t.Fatal("the call did not fail")
		}
	}
	p.Stop()
	got := gjson.Get(job.read("report", "--json"), "failed_calls.#.[conversation,status,cause,request_id]|@ugly").Raw
	if want := `[["thread 1",400,"rejected","req_1"],["thread 1",401,"key_refused","req_2"],["thread 1",529,"overloaded","req_3"]]`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestIgnoredFilesDoNotCountAsChanged(t *testing.T) {
	l := newLaptop(t)
	l.finish(l.command("mkdir __pycache__; echo '*.log' | tee __pycache__/m a.log > .gitignore"), 0, "1 file changed")
}
