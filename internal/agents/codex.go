package agents

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
)

func codex() Agent {
	return Agent{
		Name:    "codex",
		Home:    ".codex",
		Secrets: []string{"auth.json"},
		read:    readCodex,
	}
}

func readCodex(h http.Header, r Request) Request {
	session := h.Get("Session-Id")
	r.Conversation = cmp.Or(session, r.Conversation)
	if thread := h.Get("Thread-Id"); thread != "" && thread != session {
		r.Subagent = thread
	}
	if !fromCodex(h) {
		return r
	}
	// The body does not tell, since it lists the tools even when it asks for a title.
	r.Side = r.Side || gjson.Get(h.Get("X-Codex-Turn-Metadata"), "thread_source").Str == "thread_title"
	r.Quirks = Quirks{
		// In a stream it waits out a rate limit and compacts a full context, where a 429
		// or a 400 ends its turn. And it tries a broken stream 6 times, but a 502 30 times.
		PrefersStreamError:   true,
		WaitsWhileOffline:    true,
		NeedsKeepAliveEvents: true,
		GivesUpOnOverload:    true,
		VolatileField:        "client_metadata", // it shuffles the keys
	}
	return r
}

func fromCodex(h http.Header) bool {
	for name := range h {
		if strings.HasPrefix(name, "X-Codex-") {
			return true
		}
	}
	const name = "codex"
	originator := h.Get("Originator")
	return len(originator) >= len(name) && strings.EqualFold(originator[:len(name)], name)
}
