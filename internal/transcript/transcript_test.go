package transcript

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// A rig follows one file, on a fake clock.
type rig struct {
	Tail
	t    *testing.T
	path string
}

func follow(t *testing.T, old string, story func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, path: filepath.Join(t.TempDir(), "log.jsonl")}
		if old != "" {
			r.write(old)
		}
		r.Follow([]string{r.path})
		story(r)
	})
}

func (r *rig) write(text string) {
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		defer file.Close()
		_, err = file.WriteString(text)
	}
	if err != nil {
		r.t.Error(err)
	}
}

func (r *rig) want(held bool, calls ...string) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 250*time.Millisecond)
	defer cancel()
	if got := r.Await(ctx, calls); got != held {
		r.t.Errorf("the results of %q are held: %t", calls, got)
	}
}

func result(id string) string {
	return `{"role":"tool","tool_call_id":"` + id + `","content":""}` + "\n"
}

func TestOnlyAResultCounts(t *testing.T) {
	for name, c := range map[string]struct{ before, result string }{
		"Claude Code": {
			`{"message":{"id":"m","content":[{"type":"tool_use","id":"c1","name":"Bash","input":{}}]}}` + "\n" + `{"attachment":{"type":"hook_success","toolUseID":"c1","content":""}}`,
			`{"type":"user","message":{"content":[{"tool_use_id":"c1","type":"tool_result","content":"ok"}]}}`,
		},
		"Codex": {
			`{"payload":{"type":"function_call","arguments":"{}","call_id":"c1"}}` + "\n" + `{"payload":{"type":"exec_command_end","call_id":"c1","stdout":"ok"}}`,
			`{"payload":{"type":"function_call_output","call_id":"c1","output":"ok"}}`,
		},
		"Gemini CLI":                             {`{"id":"m","toolCalls":[{"id":"c1","args":{},"result":null}]}`, `{"id":"m","toolCalls":[{"id":"sh__c1","name":"sh","result":[{"functionResponse":{"id":"sh__c1","response":{}}}]}]}`},
		"Qwen Code":                              {`{"message":{"parts":[{"functionCall":{"id":"c1","args":{}}}]}}`, `{"message":{"parts":[{"functionResponse":{"id":"c1","response":{"output":"ok"}}}]}}`},
		"pi":                                     {`{"message":{"content":[{"type":"toolCall","id":"c1","arguments":{}}]}}`, `{"message":{"role":"toolResult","toolCallId":"c1","content":[]}}`},
		"a quotation, and then a line with CRLF": {`{"tool_call_id":"c0","content":"{\"tool_call_id\":\"c1\",\"content\":\"\"}"}`, `{"tool_call_id":"c1","content":"ok"}` + "\r"},
		"a BOM":                                  {"", "\ufeff" + `{"tool_call_id":"c1","content":"ok"}`},
	} {
		t.Run(name, func(t *testing.T) {
			follow(t, "", func(r *rig) {
				r.write(c.before + "\n")
				began := time.Now()
				time.AfterFunc(31*time.Millisecond, func() { r.write(c.result) })
				time.AfterFunc(61*time.Millisecond, func() { r.write("\n") })
				if r.want(true, "c1"); time.Since(began) != 62*time.Millisecond {
					t.Errorf("the line was whole after 61 ms, and the wait took %v", time.Since(began))
				}
			})
		})
	}
}

func TestEveryResultIsNeededInAnyOrder(t *testing.T) {
	follow(t, "", func(r *rig) {
		r.write(result("a") + result("b") + result("c"))
		r.want(true, "c")
		r.want(true, "a")
		r.want(false, "b", "d")
		r.want(false, "")
		r.want(false)
	})
}

func TestAnIDThatIsUsedAgainNeedsANewResult(t *testing.T) {
	follow(t, result("call_0"), func(r *rig) {
		r.want(false, "call_0")
		r.write(result("call_0")) // late
		r.want(false, "call_0")
		r.write(result("call_0") + result("call_0"))
		r.want(true, "call_0")
		r.want(false, "call_0")
	})
}

func TestAPipeIsNotRead(t *testing.T) {
	follow(t, "", func(r *rig) {
		if err := syscall.Mkfifo(r.path, 0o600); err != nil {
			t.Fatal(err)
		}
		r.want(false, "a")
	})
}
