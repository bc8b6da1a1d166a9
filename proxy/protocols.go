package proxy

import (
	"cmp"
	"net/http"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/dialect/anthropic"
	"agent-sidecar/proxy/internal/dialect/chat"
	"agent-sidecar/proxy/internal/dialect/eventsource"
	"agent-sidecar/proxy/internal/dialect/gemini"
	"agent-sidecar/proxy/internal/dialect/multiagent"
	"agent-sidecar/proxy/internal/dialect/responses"
)

// modelDialects lists the model protocols. A new one needs a folder and a line here.
func modelDialects() []dialect.Dialect {
	return []dialect.Dialect{
		anthropic.Dialect(),
		chat.Dialect(),
		responses.Dialect(),
		gemini.Dialect(),
		multiagent.Dialect(),
	}
}

// recognise returns the dialect and operation of a request. What is not a model call has no operation.
func (p *Proxy) recognise(named Protocol, method, path, query string) (dialect.Dialect, string) {
	if method == http.MethodPost {
		for _, d := range p.dialects {
			op := d.Match(path, query)
			if d.Name == string(named) {
				op = cmp.Or(op, d.Operation)
			}
			if op != "" && (named == "" || d.Name == string(named)) {
				return d, op
			}
		}
	}
	return eventsource.Dialect(), ""
}
