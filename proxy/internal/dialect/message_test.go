package dialect

import (
	"fmt"
	"testing"
)

func TestReadMessage(t *testing.T) {
	for message, want := range map[string]string{
		`"Fix it."`:                           "true [Fix it.] []",
		`{"role":"system","content":"Rules"}`: "false [Rules] []",
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":[{"type":"text","text":"ok"},{"type":"image","source":{}}]},{"type":"text","text":"Go on"}]}`: "true [Go on] [{a  ok\n[image] false false}]",
		`{"role":"assistant","content":[{"type":"thinking","thinking":"Hm"},{"type":"text","text":"Yes"},{"type":"tool_use","id":"a","input":{"text":"no"}}]}`:                     "false [Yes] []",
		`{"role":"tool","tool_call_id":"a","content":"ok"}`:                                                  "false [] [{a  ok false false}]",
		`{"type":"message","role":"user","content":[{"type":"input_text","text":"Hi"}]}`:                     "true [Hi] []",
		`{"type":"custom_tool_call_output","call_id":"a","output":"ok"}`:                                     "false [] [{a  ok false false}]",
		`{"type":"shell_call_output","call_id":"a","output":[{"stdout":"ok"}]}`:                              `false [] [{a  [{"stdout":"ok"}] false false}]`,
		`{"type":"reasoning","content":[{"type":"reasoning_text","text":"Hm"}]}`:                             "false [] []",
		`{"parts":[{"text":"Hi"},{"inlineData":{"data":"AA"}}]}`:                                             "true [Hi [file]] []",
		`{"role":"user","parts":[{"functionResponse":{"name":"ls","response":{"output":"ok"}}}]}`:            "true [] [{ ls ok false false}]",
		`{"role":"user","content":[{"toolResult":{"toolUseId":"a","content":[{"json":{"n":1}}]}}]}`:          `true [] [{a  {"n":1} false false}]`,
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":null}],"parts":"junk"}`: "true [] [{a   false false}]",
	} {
		if m := ReadMessage(message); fmt.Sprint(m.User, m.Texts, m.Results) != want {
			t.Errorf("%s: got %v, want %s", message, m, want)
		}
	}
}

func TestAnswerText(t *testing.T) {
	for _, answer := range []string{
		`{"content":[{"type":"thinking","thinking":"Hm"},{"type":"text","text":"All "},{"type":"text","text":"done."}]}`,
		`{"choices":[{"message":{"role":"assistant","content":"All done.","reasoning":"Hm"}}]}`,
		`{"output":[{"type":"reasoning","content":[{"text":"Hm"}]},{"type":"message","role":"assistant","content":[{"type":"output_text","text":"All done."}]}]}`,
		`{"candidates":[{"content":{"role":"model","parts":[{"text":"Hm","thought":true},{"text":"All done."}]}}]}`,
		`{"output":{"message":{"role":"assistant","content":[{"reasoningContent":{}},{"text":"All done."}]}}}`,
	} {
		if got := AnswerText(answer); got != "All done." {
			t.Errorf("%s: got %q", answer, got)
		}
	}
}
