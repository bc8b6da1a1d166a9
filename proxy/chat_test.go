package proxy_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

// callPiece returns a chunk with a piece of the call at index 0. What is empty is left out.
func callPiece(id, name, arguments, finish string) string {
	piece := `"index":0,"id":"` + id + `","function":{"name":"` + name + `","arguments":` + strconv.Quote(arguments) + `}`
	return chunk(`"tool_calls":[{`+strings.NewReplacer(`"id":"",`, "", `"name":"",`, "").Replace(piece)+`}]`, finish)
}

// gated returns the calls that the gate is given for a stream, which must reach the agent as it is.
func gated(t *testing.T, stream string) (calls []string) {
	t.Helper()
	g := &gate{}
	got := newRig(t, fm.Script(fm.Raw(stream)), func(o *proxy.Options) { o.Gate = g }).ask(fakeagent.Chat())
	equal(t, "stream", got.body, stream)
	for _, call := range g.released {
		calls = append(calls, call.ID+" "+call.Name+call.Arguments)
	}
	return calls
}

func TestChatCallsAreToldApartByTheirShape(t *testing.T) {
	for name, c := range map[string]struct {
		pieces [][3]string
		want   []string
	}{
		"a new id on each piece":          {[][3]string{{"a", "write", ""}, {"b", "", `{"x":`}, {"c", "", "1}"}}, []string{`a write{"x":1}`}},
		"and the name again":              {[][3]string{{"a", "write", ""}, {"b", "write", `{"x":{}`}, {"c", "write", "}"}, {"d", "write", ""}}, []string{`a write{"x":{}}`}},
		"two calls at one index":          {[][3]string{{"a", "read", "{}"}, {"b", "read", ""}, {"", "", `{"x":1}`}}, []string{"a read{}", `b read{"x":1}`}},
		"two with no ids":                 {[][3]string{{"", "read", "{}"}, {"", "read", `{"x":1}`}}, []string{" read{}", ` read{"x":1}`}},
		"one with no arguments, and more": {[][3]string{{"a", "list", ""}, {"b", "read", "{"}, {"c", "", "}"}}, []string{"a list", "b read{}"}},
	} {
		story(t, name, func(t *testing.T) {
			var stream string
			for _, p := range c.pieces {
				stream += callPiece(p[0], p[1], p[2], "null")
			}
			equal(t, "calls", gated(t, stream+chunk("", `"tool_calls"`)+done), c.want)
		})
	}
}

func TestOnlyAChatChunksDeltaCounts(t *testing.T) {
	soFar := func(chunk, message string) string {
		return strings.Replace(chunk, `,"finish_reason"`, `,"message":{`+message+`},"finish_reason"`, 1)
	}
	story(t, "in a call", func(t *testing.T) {
		message := func(arguments string) string {
			return `"tool_calls":[{"id":"a","function":{"name":"write","arguments":"` + arguments + `"}}]`
		}
		stream := soFar(callPiece("a", "write", "{", "null"), message("{")) + soFar(callPiece("", "", "}", `"tool_calls"`), message("{}")) + done
		equal(t, "calls", gated(t, stream), []string{"a write{}"})
	})
	story(t, "in text that is cut", func(t *testing.T) {
		text := func(pieces ...string) (stream []string) {
			for i, piece := range pieces {
				stream = append(stream, soFar(says(piece, "null"), `"content":"`+strings.Join(pieces[:i+1], "")+`"`))
			}
			return stream
		}
		model := paced(time.Second, append(text("Totals", " round"), ""), append(text("Totals round", " twice.", marker), chunk("", `"stop"`), done))
		got := newRig(t, model).ask(fakeagent.Chat())
		equal(t, "decisions", got.decided(), "reset:resume")
		equal(t, "end", strings.SplitAfterN(withoutKeepAlives(got.body), "\n\n", 3)[2], chunk(`"content":" twice."`, "null")+chunk(`"content":""`, "null")+chunk("", `"stop"`)+done)
	})
	story(t, "but a whole answer's message does", func(t *testing.T) {
		answer := `{"choices":[{"message":{"tool_calls":[{"id":"a","function":{"name":"write"}}]},"delta":{"content":""},"finish_reason":"tool_calls"}]}`
		got := newRig(t, fm.Script(fm.Raw(answer).Header("Content-Type", "application/json"))).do(http.MethodPost, fakeagent.Chat().Path, "{}")
		equal(t, "calls", got.result.ToolCalls, []proxy.ToolCall{{ID: "a", Name: "write"}})
	})
}
