package agents

import (
	"net/http"
	"testing"
)

func TestRecognise(t *testing.T) {
	codex := Recognise(http.Header{"Originator": {"Codex_exec"}}).Quirks
	if !codex.NeedsKeepAliveEvents {
		t.Fatalf("Codex is not known by its originator: %+v", codex)
	}
	for name, c := range map[string]struct {
		header http.Header
		want   Request
	}{
		"an SDK":          {http.Header{"User-Agent": {"OpenAI/Go"}}, Request{}},
		"a common header": {http.Header{"X-Session-Id": {"s"}, "X-Conversation-Id": {"c"}}, Request{Conversation: "s"}},
		"our own header wins": {
			http.Header{"X-Sidecar-Conversation": {"mine"}, "Session-Id": {"s"}}, Request{Conversation: "mine"},
		},
		"a subagent of Claude Code asks for a summary": {
			http.Header{"X-Claude-Code-Session-Id": {"s"}, "X-Claude-Code-Agent-Id": {"a"}, "X-Claude-Code-Request-Class": {"auxiliary"}},
			Request{Conversation: "s", Subagent: "a", Side: true, Quirks: Quirks{PrefersStreamError: true, RetriesErrorsLonger: true}},
		},
		"Codex's main thread": {
			http.Header{"Session-Id": {"s"}, "Thread-Id": {"s"}, "X-Codex-Turn-Metadata": {`{"thread_source":"user"}`}},
			Request{Conversation: "s", Quirks: codex},
		},
		"Codex asks for a title": {
			http.Header{"Session-Id": {"s"}, "Thread-Id": {"t"}, "X-Codex-Turn-Metadata": {`{"thread_source":"thread_title"}`}},
			Request{Conversation: "s", Subagent: "t", Side: true, Quirks: codex},
		},
	} {
		if got := Recognise(c.header); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
		if n := testing.AllocsPerRun(10, func() { Recognise(c.header) }); n > 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}
