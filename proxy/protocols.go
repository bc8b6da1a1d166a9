package proxy

import (
	"cmp"
	"net/http"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/dialect/anthropic"
	"agent-sidecar/proxy/internal/dialect/chat"
	"agent-sidecar/proxy/internal/dialect/converse"
	"agent-sidecar/proxy/internal/dialect/eventsource"
	"agent-sidecar/proxy/internal/dialect/gemini"
	"agent-sidecar/proxy/internal/dialect/invoke"
	"agent-sidecar/proxy/internal/dialect/multiagent"
	"agent-sidecar/proxy/internal/dialect/responses"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/proxy/internal/framing/sse"
	"agent-sidecar/proxy/internal/upstream"
)

type dialects []dialect.Dialect

// modelDialects lists the model protocols. A new one needs a folder and a line here.
func modelDialects() dialects {
	return dialects{
		anthropic.Dialect(),
		chat.Dialect(),
		responses.Dialect(),
		gemini.Dialect(),
		multiagent.Dialect(),
		invoke.Dialect(),
		converse.Dialect(),
	}
}

// Protocols returns every value that a [Route] may have as its Protocol.
func Protocols() (names []Protocol) {
	for _, d := range modelDialects() {
		names = append(names, Protocol(d.Name))
	}
	return append(names, ProtocolSSE, ProtocolHTTP)
}

// recognise returns the dialect and operation of a request. What is not a model call has no operation.
func (all dialects) recognise(named Protocol, req upstream.Request) (dialect.Dialect, string) {
	if req.Method == http.MethodPost {
		for _, d := range all {
			op := d.Match(req)
			if d.Name == string(named) {
				op = cmp.Or(op, d.Operation)
			}
			if op != "" && (named == "" || d.Name == string(named)) {
				return withDefaults(d), op
			}
		}
	}
	return passThrough(), ""
}

func passThrough() dialect.Dialect { return withDefaults(eventsource.Dialect()) }

func withDefaults(d dialect.Dialect) dialect.Dialect {
	d.Framing, d.KeyHeader = cmp.Or[framing.Framing](d.Framing, sse.Framing{}), cmp.Or(d.KeyHeader, "Authorization")
	if d.ErrorBody == nil {
		d.ErrorBody = dialect.OpenAIError
	}
	return d
}
