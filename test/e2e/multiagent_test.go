package e2e_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/fakewarp"
)

func TestWarpFinishesATaskThroughCuts(t *testing.T) {
	t.Parallel()
	const fix, summary = "Totals round twice, so I will fix it.", "It rounds once now."
	step := fm.Think("Look first.").Say(fix).Call("sed", "-i s/a/b/ totals.go").Resuming()
	model := fm.Script(
		fm.Say("Totals round").Then(fm.Reset), fm.Say(fix).Call("sed", "-i s/a/").Resuming().Then(fm.Reset), step,
		fm.Refuse(503), fm.Say(summary))
	sidecar := binary.ServeRoute(t, "warp", model)

	var client fakewarp.Warp
	turn := func(body string) string {
		t.Helper()
		resp, err := http.Post(sidecar.URL+"/warp/ai/multi-agent", "application/x-protobuf", strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		stream, broken := io.ReadAll(resp.Body)
		answer, err := client.Read(string(stream))
		if broken != nil || err != nil || resp.Header.Get("Content-Type") != "text/event-stream" {
			t.Fatalf("%v, %v, %v\n%s", broken, err, resp.Header, stream)
		}
		return answer.Text
	}
	if first, second := turn(client.Query("Fix the invoice.")), turn(client.Results()); first != fix || second != summary {
		t.Errorf("the client read %q and %q", first, second)
	}
	if len(client.Executed) != 1 || client.Executed[0].Arguments != "-i s/a/b/ totals.go" {
		t.Errorf("the client ran %v", client.Executed)
	}

	if line := sidecar.WaitLog("recovery=resume attempt=2/3 wait=after_stream_finished+"); !strings.Contains(line, "failed_request=resume") {
		t.Errorf("the second cut was logged as %s", line)
	}
	sidecar.Stop()
	for _, private := range []string{fakewarp.WarpKey, "invoice", "Totals"} {
		if strings.Contains(sidecar.Log(), private) {
			t.Errorf("the log holds %q", private)
		}
	}
}
