package agents

import (
	"cmp"
	"net/http"
)

func claude() Agent {
	return Agent{
		Name:          "claude",
		Home:          ".claude",
		Secrets:       []string{".credentials.json"},
		SubagentTools: []string{"Task", "Agent"},
		read:          readClaude,
	}
}

func readClaude(h http.Header, r Request) Request {
	if session := h.Get("X-Claude-Code-Session-Id"); session != "" {
		r.Conversation = session
		// After an error in a stream it tries without streaming, which it never does after a 502.
		r.PrefersStreamError = true
	}
	r.Subagent = cmp.Or(h.Get("X-Claude-Code-Agent-Id"), r.Subagent)
	r.Side = r.Side || h.Get("X-Claude-Code-Request-Class") == "auxiliary"
	return r
}
