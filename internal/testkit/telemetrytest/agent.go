package telemetrytest

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/proxy"
)

// Agent works through turns in the Anthropic protocol, as a coding agent does.
type Agent struct {
	URL, Model   string
	Conversation string // sent as Claude Code sends its session's id
	// RunTool is optional, and Result what every tool gives back if it is not "done".
	RunTool func(fakeagent.Call)
	Result  string
}

// Turn sends the prompt, and runs tools until an answer has none. It returns
// the trace id of the last request. Its strings must be plain ASCII.
func (a Agent) Turn(prompt string) (traceID string, err error) {
	messages := fmt.Sprintf(`{"role":"user","content":%q}`, prompt)
	for {
		var answer fakeagent.Answer
		if answer, traceID, err = a.ask(messages); err != nil || len(answer.Calls) == 0 {
			return traceID, err
		}
		var uses, results []string
		for _, call := range answer.Calls {
			if a.RunTool != nil {
				a.RunTool(call)
			}
			uses = append(uses, fmt.Sprintf(`{"type":"tool_use","id":%q,"name":%q,"input":%s}`, call.ID, call.Name, call.Arguments))
			results = append(results, fmt.Sprintf(`{"type":"tool_result","tool_use_id":%q,"content":%q}`, call.ID, cmp.Or(a.Result, "done")))
		}
		messages += fmt.Sprintf(`,{"role":"assistant","content":[%s]},{"role":"user","content":[%s]}`, strings.Join(uses, ","), strings.Join(results, ","))
	}
}

func (a Agent) ask(messages string) (answer fakeagent.Answer, traceID string, err error) {
	body := fmt.Sprintf(`{"model":%q,"max_tokens":4096,"stream":true,"tools":[{"name":"Bash","input_schema":{"type":"object"}}],"messages":[%s]}`, a.Model, messages)
	req, err := http.NewRequest(http.MethodPost, a.URL+"/v1/messages", strings.NewReader(body))
	if err != nil {
		return answer, "", err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("X-Claude-Code-Session-Id", a.Conversation)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return answer, "", err
	}
	defer resp.Body.Close()
	traceID = resp.Header.Get(proxy.TraceHeader)
	stream, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return answer, traceID, err
	case resp.StatusCode != http.StatusOK:
		return answer, traceID, fmt.Errorf("%s: %s", resp.Status, stream)
	}
	answer, err = fakeagent.Anthropic().Read(string(stream))
	return answer, traceID, err
}
